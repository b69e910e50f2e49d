#pragma once

#include <filesystem>
#include <span>

#include "engine/compiler.h"

namespace hr {

/// The model's first stage for these inputs, which is the whole model unless a shape depends on data. Shapes
/// that do not fit are an InputError if the caller chose any size, and otherwise a ModelError about `path`.
StagePointer first_stage_for(Compiler& compiler, std::span<const Datum> inputs,
                             const std::filesystem::path& path);

}  // namespace hr
