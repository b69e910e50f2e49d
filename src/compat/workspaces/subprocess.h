// Running other programs, without a shell.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace hr::compat {

/// On PATH, or in /usr/bin.
std::optional<std::filesystem::path> find_program(const std::string& name);

/// Waits for it, and says whether it succeeded. `variables`, each like "NAME=value", go on top of this
/// process's. All that it prints goes to the file `output`. Throws FileError if it cannot start.
bool run_program(const std::filesystem::path& program, std::vector<std::string> arguments,
                 const std::vector<std::string>& variables, const std::filesystem::path& output);

}  // namespace hr::compat
