#include "compat/functions/build_inputs.h"

#include <algorithm>
#include <utility>

#include "cache/folder.h"
#include "compat/common/options.h"

namespace hr::compat {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

// The names in a makefile's rule, where a backslash protects a space.
void add_dependencies(const std::string& rule, std::set<fs::path>& files) {
  std::string word;
  for (size_t i = 0; i <= rule.size(); ++i) {
    const bool is_protected =
        i + 1 < rule.size() &&
        ((rule[i] == '\\' && (rule[i + 1] == ' ' || rule[i + 1] == '#')) || rule.substr(i, 2) == "$$");
    if (is_protected) {
      word += rule[++i];
    } else if (i < rule.size() && rule[i] != ' ' && rule[i] != '\n') {
      word += rule[i];
    } else if (const std::string name = std::exchange(word, ""); name.starts_with('/')) {
      files.insert(name);
    }
  }
}

}  // namespace

std::set<fs::path> files_in(const fs::path& folder, const Words& endings) {
  std::set<fs::path> files;
  for (auto at = fs::recursive_directory_iterator(folder, fs::directory_options::skip_permission_denied);
       at != fs::recursive_directory_iterator(); ++at) {
    const std::string name = at->path().filename();
    std::error_code ignored;
    if (name.starts_with('.') || fs::exists(at->path() / "CMakeCache.txt", ignored) ||
        fs::exists(at->path() / "buildinfo", ignored))
      at.disable_recursion_pending();
    if (std::ranges::any_of(endings, [&](const std::string& ending) { return name.ends_with(ending); }))
      files.insert(at->path());
  }
  return files;
}

std::set<fs::path> files_read(const fs::path& source, const fs::path& build, const fs::path& scratch) {
  std::set<fs::path> files;
  for (const fs::path& rule : files_in(build, {".o.d"}))
    add_dependencies(cache::read_file(rule).value_or(""), files);
  // A CMake before 3.20 leaves no such rules.
  files.merge(
      files_in(source, files.empty() ? Words{""} : Words{"CMakeLists.txt", ".cmake", ".in", ".so", ".a"}));
  for (const std::string& line :
       split(cache::read_file(build / "CMakeFiles/Makefile.cmake").value_or(""), '\n')) {
    if (line.starts_with("\"/")) files.insert(line.substr(1, line.size() - 2));
  }
  // CMake keeps no record of what it only reads or copies, but its scripts name those.
  std::string scripts;
  for (const fs::path& script : files_in(source, {"CMakeLists.txt", ".cmake"}))
    scripts += cache::read_file(script).value_or("");
  for (const fs::path& copied : files_in(build / "release", {""}))
    scripts += " " + copied.filename().native();
  for (const fs::path& file : files_in(source, {""})) {
    if (!fs::is_directory(file) && scripts.find(file.filename()) != std::string::npos) files.insert(file);
  }
  for (const fs::path& rule : files_in(build, {".link.d", "build.make"}))
    add_dependencies(cache::read_file(rule).value_or(""), files);
  std::erase_if(files, [&](const fs::path& file) {
    const std::string name = file.lexically_normal();
    return name.starts_with(scratch.native()) || name.starts_with("/usr/include/") ||
           name.starts_with("/usr/lib/") || name.starts_with("/lib") || name.starts_with("/usr/bin/") ||
           !fs::is_regular_file(file) || name.starts_with("/usr/share/");
  });
  return files;
}

}  // namespace hr::compat
