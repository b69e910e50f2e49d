#include "compat/workspaces/build_inputs.h"

#include <algorithm>
#include <string_view>

#include "cache/folder.h"
#include "compat/common/parsing.h"

namespace hr::compat {
namespace {

namespace fs = std::filesystem;
using FileSet = std::set<fs::path>;

constexpr std::string_view kSystemPrefixes[] = {"/usr/include/", "/usr/lib/", "/usr/bin/", "/usr/share/",
                                                "/lib"};

std::string text_or_empty(const fs::path& file) { return cache::read_file(file).value_or(""); }

FileSet all_files(const fs::path& folder) { return find_files(folder, {""}); }

bool is_build_output(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / "CMakeCache.txt", ignored) || fs::exists(folder / "buildinfo", ignored);
}

// Adds the absolute paths that a makefile names.
void add_makefile_paths(const fs::path& makefile, FileSet& files) {
  const std::string text = text_or_empty(makefile) + "\n";
  std::string word;
  for (size_t i = 0; i < text.size(); ++i) {
    const std::string_view pair = std::string_view(text).substr(i, 2);
    const bool is_escape = pair == "\\ " || pair == "\\#" || pair == "$$";
    if (is_escape) {
      word += pair[1];
      ++i;
    } else if (text[i] != ' ' && text[i] != '\n') {
      word += text[i];
    } else {
      if (word.starts_with('/')) files.insert(word);
      word.clear();
    }
  }
}

// CMake lists the scripts that it has run, each in quotes on a line of its own.
void add_cmake_scripts(const fs::path& build, FileSet& files) {
  for (const std::string& line : split(text_or_empty(build / "CMakeFiles/Makefile.cmake"), '\n')) {
    if (line.starts_with("\"/")) files.insert(line.substr(1, line.size() - 2));
  }
}

// CMake keeps no record of what it only reads or copies, but its scripts name those, or the release has them.
void add_mentioned_files(const fs::path& source, const fs::path& build, FileSet& files) {
  std::string mentions;
  for (const fs::path& script : find_files(source, {"CMakeLists.txt", ".cmake"}))
    mentions += text_or_empty(script);
  for (const fs::path& released : all_files(build / "release"))
    mentions += " " + released.filename().native();
  for (const fs::path& file : all_files(source)) {
    if (!fs::is_directory(file) && mentions.find(file.filename()) != std::string::npos) files.insert(file);
  }
}

bool is_worth_watching(const fs::path& file, const fs::path& scratch) {
  const std::string name = file.lexically_normal();
  const auto is_under = [&](std::string_view prefix) { return name.starts_with(prefix); };
  return !is_under(scratch.native()) && std::ranges::none_of(kSystemPrefixes, is_under) &&
         fs::is_regular_file(file);
}

}  // namespace

FileSet find_files(const fs::path& folder, const std::vector<std::string>& endings) {
  FileSet files;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied);
  for (; entry != fs::recursive_directory_iterator(); ++entry) {
    const std::string name = entry->path().filename();
    if (name.starts_with('.') || is_build_output(entry->path())) entry.disable_recursion_pending();
    if (std::ranges::any_of(endings, [&](const std::string& ending) { return name.ends_with(ending); }))
      files.insert(entry->path());
  }
  return files;
}

FileSet build_inputs(const fs::path& source, const fs::path& build, const fs::path& scratch) {
  FileSet files;
  for (const fs::path& rules : find_files(build, {".o.d"})) add_makefile_paths(rules, files);
  if (files.empty()) {
    // A CMake before 3.20 leaves no such rules.
    files = all_files(source);
  } else {
    files.merge(find_files(source, {"CMakeLists.txt", ".cmake", ".in", ".so", ".a"}));
  }
  add_cmake_scripts(build, files);
  add_mentioned_files(source, build, files);
  for (const fs::path& rules : find_files(build, {".link.d", "build.make"})) add_makefile_paths(rules, files);
  std::erase_if(files, [&](const fs::path& file) { return !is_worth_watching(file, scratch); });
  return files;
}

}  // namespace hr::compat
