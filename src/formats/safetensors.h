// The safetensors format, for float32 and float64.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "headrace/tensor.h"

namespace hr {

struct Safetensors {
  std::map<std::string, std::string> metadata;
  std::map<std::string, Tensor> tensors;
};

/// Throws FileError, or InputError if it is not such a file.
Safetensors read_safetensors(const std::filesystem::path& path);
/// Atomically. Names must be UTF-8.
void write_safetensors(const std::filesystem::path& path, const Safetensors& contents);

}  // namespace hr
