// NumPy's .npy files, which hold one array, and its .npz files, which are zip archives of those.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "headrace/tensor.h"

namespace hr {

using NamedArrays = std::vector<std::pair<std::string, Tensor>>;

/// Reads either byte order, and C or Fortran order. With an `owner` of the bytes, it copies them only if
/// it must reorder them. Throws InputError.
Tensor decode_npy(std::string_view bytes, const std::shared_ptr<const void>& owner = {});
/// A .npy file is its header, and then the bytes of `elements`.
struct EncodedNpy {
  std::string header;
  Tensor elements;
};
EncodedNpy encode_npy(const Tensor& tensor);
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

/// Whether the bytes start as a .npy or .npz file does.
bool has_numpy_signature(std::string_view bytes);
/// Tells the two formats apart by content. The one array of a .npy file has an empty name.
NamedArrays decode_arrays(std::string_view bytes, const std::shared_ptr<const void>& owner = {});
/// The same for a file, whose path is in the errors.
NamedArrays read_arrays(const std::filesystem::path& path);
void write_npz(const std::filesystem::path& path, const NamedArrays& arrays);

}  // namespace hr
