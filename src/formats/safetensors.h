// The safetensors format.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "formats/stored_tensor.h"
#include "headrace/tensor.h"

namespace hr {

struct Safetensors {
  std::map<std::string, std::string> metadata;
  std::map<std::string, Tensor> tensors;
};

/// Copies tensors of float32 and float64. Throws FileError, or InputError if it is not such a file.
Safetensors read_safetensors(const std::filesystem::path& path);
/// Leaves a model's weights in their file. Throws FileError or ModelError.
StoredTensors map_safetensors(const std::filesystem::path& path);
/// Atomically. Names must be UTF-8.
void write_safetensors(const std::filesystem::path& path, const Safetensors& contents);

}  // namespace hr
