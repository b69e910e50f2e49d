// GGUF, llama.cpp's format: metadata, and tensors that may be quantised.
#pragma once

#include <filesystem>

#include "formats/settings.h"
#include "formats/stored_tensor.h"

namespace hr {

struct Gguf {
  Settings metadata;
  StoredTensors tensors;
};

/// A model that is split, as NAME-00001-of-00003.gguf, is read whole from any of its files. Throws FileError
/// or ModelError.
Gguf read_gguf(const std::filesystem::path& path);

}  // namespace hr
