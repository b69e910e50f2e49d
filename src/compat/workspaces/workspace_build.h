// Builds a workspace with CMake and make, and remembers what the build read.
#pragma once

#include <filesystem>
#include <optional>

#include "compat/workspaces/function_config.h"

namespace hr::compat {

/// The library of the last build in `build_root`, if nothing that it was built from has changed.
std::optional<std::filesystem::path> find_current_build(const FunctionWorkspace& workspace,
                                                        const std::filesystem::path& build_root);

/// Gives the library, which is in a new folder inside `build_root`. Throws Error, with the build's first
/// errors.
std::filesystem::path build_workspace(const FunctionWorkspace& workspace,
                                      const std::filesystem::path& build_root);

/// Of the file's contents. Empty if it cannot be read.
std::string file_digest(const std::filesystem::path& path);

}  // namespace hr::compat
