// NumPy's .npy and .npz files.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "headrace/tensor.h"

namespace hr {

using NamedArrays = std::vector<std::pair<std::string, Tensor>>;

/// Either byte order, and C or Fortran order. Throws InputError.
Tensor decode_npy(std::string_view bytes);
std::string encode_npy(const Tensor& tensor);

/// Tells the two formats apart by content. The one array of a .npy file has an empty name.
NamedArrays read_arrays(const std::filesystem::path& path);
void write_npy(const std::filesystem::path& path, const Tensor& tensor);
void write_npz(const std::filesystem::path& path, const NamedArrays& arrays);

}  // namespace hr
