// Which files a build with CMake and make has read.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace hr::compat {

/// Those whose names have one of these endings, at any depth, but not inside hidden folders or the output of
/// other builds.
std::set<std::filesystem::path> find_files(const std::filesystem::path& folder,
                                           const std::vector<std::string>& endings);

/// Of the workspace `source`, which was built in `build`. Leaves out the system's files and those in
/// `scratch`.
std::set<std::filesystem::path> build_inputs(const std::filesystem::path& source,
                                             const std::filesystem::path& build,
                                             const std::filesystem::path& scratch);

}  // namespace hr::compat
