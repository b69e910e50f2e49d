#include "compat/workspace.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/cpu_budget.h"
#include "base/environment.h"
#include "base/log.h"
#include "base/trace.h"
#include "formats/json.h"
#include "headrace/interrupt.h"

namespace hr::compat {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr int kFormatVersion = 1;
constexpr size_t kLogExcerpt = 4000;

// Without the first, g++ has all libraries of a process share the static variables of inline functions, so an
// edited function would run with its old ones.
constexpr std::string_view kPreamble =
    R"(add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-gnu-unique>)
if(CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 11)
  add_link_options(LINKER:--dependency-file=$<TARGET_PROPERTY:NAME>.link.d)
endif()
list(APPEND CMAKE_BUILD_RPATH $ORIGIN)
)";

std::string digest_at(const fs::path& path) {
  const std::optional<std::string> bytes = cache::read_file(path);
  return bytes ? to_hex(digest_of(*bytes)) : "";
}

fs::path installation() {
  Dl_info self = {};
  HR_ASSERT(dladdr(reinterpret_cast<void*>(&installation), &self) != 0);
  return fs::absolute(self.dli_fname).lexically_normal().parent_path().parent_path();
}

fs::path program_called(const std::string& name) {
  for (const std::string& folder : split(environment_variable("PATH") + ":/usr/bin", ':')) {
    if (const fs::path path = fs::path(folder) / name; access(path.c_str(), X_OK) == 0)
      return fs::absolute(path);
  }
  fail<Error>("building a function needs ", quote(name),
              ", which was not found; on Debian, install g++, make and cmake");
}

// Leaves out hidden folders and the output of other builds.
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

class Build {
 public:
  Build(const FunctionWorkspace& workspace, fs::path place)
      : workspace_(workspace),
        place_(std::move(place)),
        compiler_(program_called(!workspace.compiler.empty()            ? workspace.compiler
                                 : !environment_variable("CXX").empty() ? environment_variable("CXX")
                                                                        : "g++")) {}
  ~Build() {
    std::error_code ignored;
    if (!scratch_.empty()) fs::remove_all(scratch_, ignored);
  }

  /// The released library of the last build, if that still holds.
  std::optional<fs::path> earlier() const {
    try {
      const Json info = parse_json(cache::read_file(place_ / "buildinfo").value_or(""));
      if (info.at("format_version") != kFormatVersion || info.at("setting") != setting()) return std::nullopt;
      for (const auto& file : info.at("files").items()) {
        if (file.value() != digest_at(file.key())) return std::nullopt;
      }
      const fs::path library = place_ / info.at("release").get<std::string>() / workspace_.library;
      return info.at("library") == digest_at(library) ? std::optional(library) : std::nullopt;
    } catch (const std::exception&) {
      return std::nullopt;
    }
  }

  fs::path make() {
    const trace::Span span(trace::kCalls, "FunctionPp.build");
    fs::create_directories(place_);
    std::string pattern = place_ / ".build-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) fail_on_file("write to", place_);
    scratch_ = pattern;
    const std::string before = setting(), stem = workspace_.library.substr(3, workspace_.library.size() - 6);
    const fs::path build = scratch_ / "build";
    const auto started = fs::last_write_time(make_home());
    AtomicFile preamble(scratch_ / "preamble.cmake");
    preamble.write(kPreamble), preamble.commit();
    run({"-S", workspace_.cmake_folder, "-B", build, "-GUnix Makefiles",
         "-DCMAKE_CXX_COMPILER=" + compiler_.native(), "-DTOOLCHAIN=" + compiler_.native(),
         "-DRELEASE_DIR=release", join("-DRESOURCE_TYPE=", kOwnResource), "-DUDF_TARGET_LIB=" + stem,
         "-DCMAKE_PROJECT_INCLUDE=" + (scratch_ / "preamble.cmake").native(), "--no-warn-unused-cli"});
    run({"--build", build, "--parallel", join(thread_budget())});

    const fs::path release = released_folder(build);
    Json info = {{"format_version", kFormatVersion},
                 {"setting", before},
                 {"library", digest_at(release / workspace_.library)},
                 {"files", Json::object()}};
    for (const fs::path& file : files_read(build)) {
      // One that was saved during the build may not be what the compiler saw.
      std::error_code ignored;
      const auto saved = fs::last_write_time(file, ignored);
      info["files"][file.native()] =
          saved > started && saved <= fs::file_time_type::clock::now() ? "changed" : digest_at(file);
    }
    return publish(release, std::move(info));
  }

 private:
  // A glob would find a new source, so the names count too.
  std::string setting() const {
    std::string text = join(cache::build_id(), compiler_.native(), workspace_.cmake_folder.native(),
                            workspace_.library, environment_variable("CXXFLAGS"));
    for (const fs::path& file : files_in(workspace_.folder, {".c", ".cc", ".cpp", ".cxx", ".h", ".hpp"}))
      text += "\n" + file.native();
    return to_hex(digest_of(text));
  }

  // Workspaces name headers and libraries by their places in Ascend's toolkit.
  fs::path make_home() const {
    fs::path home = scratch_ / "home";
    for (const char* folder : {"devlib", "devlib/linux/x86_64", "devlib/linux/aarch64", "lib64",
                               "lib64/stub/linux/x86_64", "lib64/stub/linux/aarch64", "lib64/stub/x86_64"}) {
      fs::create_directories(home / folder);
      fs::create_symlink(installation() / "lib/libflow_func.so", home / folder / "libflow_func.so");
    }
    fs::create_directory_symlink(installation() / "include", home / "include");
    for (const char* name : {"latest", "x86_64-linux", "aarch64-linux"})
      fs::create_directory_symlink(".", home / name);
    return home;
  }

  Words environment() const {
    const std::string home = scratch_ / "home", include = installation() / "include";
    const auto in_front = [](const std::string& name, const std::string& value) {
      const std::string old = environment_variable(name.c_str());
      return join(name, "=", value, old.empty() ? "" : ":", old);
    };
    Words all = {"ASCEND_HOME_PATH=" + home, "ASCEND_INSTALL_PATH=" + home,
                 in_front("CPATH", include + ":" + include + "/flow_func"),
                 in_front("LIBRARY_PATH", installation() / "lib"), "MAKEFLAGS="};
    const Words own = all;
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const auto has_name = [&](const std::string& set) {
        return std::string_view(*entry).starts_with(set.substr(0, set.find('=') + 1));
      };
      if (std::ranges::none_of(own, has_name)) all.emplace_back(*entry);
    }
    return all;
  }

  // Runs CMake, without a shell.
  void run(Words arguments) const {
    const fs::path output = scratch_ / "output";
    arguments.insert(arguments.begin(), program_called("cmake"));
    Words variables = environment();
    const auto pointers = [](Words& words) {
      std::vector<char*> list(words.size() + 1);
      std::ranges::transform(words, list.begin(), [](std::string& word) { return word.data(); });
      return list;
    };
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output.c_str(), O_WRONLY | O_CREAT | O_TRUNC,
                                     0600);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    pid_t child = 0;
    errno = posix_spawn(&child, arguments[0].c_str(), &actions, nullptr, pointers(arguments).data(),
                        pointers(variables).data());
    posix_spawn_file_actions_destroy(&actions);
    if (child == 0) fail_on_file("run", arguments[0]);
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    InterruptScope::poll();
    if (status == 0) return;
    const std::string text = cache::read_file(output).value_or("");
    const size_t first_error = std::min(text.find("error"), text.find("Error"));
    std::string lines;
    for (const std::string& line :
         split(text.substr(first_error == std::string::npos ? 0 : text.rfind('\n', first_error) + 1,
                           kLogExcerpt),
               '\n'))
      lines += "\n" + printable(line);
    fail<ModelError>("the workspace ", quote(workspace_.folder.native()), " does not build:", lines);
  }

  fs::path released_folder(const fs::path& build) const {
    fs::path release = build / "release";
    fs::create_directories(release);
    for (const fs::path& made : files_in(build, {".so"})) {
      if (!fs::exists(release / made.filename())) fs::copy_file(made, release / made.filename());
    }
    if (!fs::exists(release / workspace_.library))
      fail<ModelError>("the workspace's build made no ", quote(workspace_.library),
                       "; name the library ${UDF_TARGET_LIB}");
    return release;
  }

  std::set<fs::path> files_read(const fs::path& build) const {
    std::set<fs::path> files;
    for (const fs::path& rule : files_in(build, {".o.d"}))
      add_dependencies(cache::read_file(rule).value_or(""), files);
    // A CMake before 3.20 leaves no such rules.
    files.merge(files_in(workspace_.folder,
                         files.empty() ? Words{""} : Words{"CMakeLists.txt", ".cmake", ".in", ".so", ".a"}));
    for (const std::string& line :
         split(cache::read_file(build / "CMakeFiles/Makefile.cmake").value_or(""), '\n')) {
      if (line.starts_with("\"/")) files.insert(line.substr(1, line.size() - 2));
    }
    // CMake keeps no record of what it only reads or copies, but its scripts name those.
    std::string scripts;
    for (const fs::path& script : files_in(workspace_.folder, {"CMakeLists.txt", ".cmake"}))
      scripts += cache::read_file(script).value_or("");
    for (const fs::path& copied : files_in(build / "release", {""}))
      scripts += " " + copied.filename().native();
    for (const fs::path& file : files_in(workspace_.folder, {""})) {
      if (!fs::is_directory(file) && scripts.find(file.filename()) != std::string::npos) files.insert(file);
    }
    for (const fs::path& rule : files_in(build, {".link.d", "build.make"}))
      add_dependencies(cache::read_file(rule).value_or(""), files);
    std::erase_if(files, [&](const fs::path& file) {
      const std::string name = file.lexically_normal();
      return name.starts_with(scratch_.native()) || name.starts_with("/usr/include/") ||
             name.starts_with("/usr/lib/") || name.starts_with("/lib") || name.starts_with("/usr/bin/") ||
             !fs::is_regular_file(file) || name.starts_with("/usr/share/");
    });
    return files;
  }

  // Under a new name, because a process loads a path only once.
  fs::path publish(const fs::path& release, Json info) const {
    const std::string name = "release-" + scratch_.filename().native().substr(7);
    std::error_code ignored;
    // A recent one may be what another process has just built, and is about to load.
    for (const fs::directory_entry& old : fs::directory_iterator(place_)) {
      const std::string other = old.path().filename();
      const auto age = fs::file_time_type::clock::now() - old.last_write_time(ignored);
      if ((other.starts_with("release-") || other.starts_with(".build-")) && old != scratch_ &&
          age > std::chrono::hours(24))
        fs::remove_all(old, ignored);
    }
    fs::rename(release, place_ / name);
    info["release"] = name;
    AtomicFile file(place_ / "buildinfo");
    file.write(to_text(info));
    file.commit();
    return place_ / name / workspace_.library;
  }

  const FunctionWorkspace& workspace_;
  const fs::path place_, compiler_;
  fs::path scratch_;
};

fs::path place_for(const FunctionWorkspace& workspace, const cache::Location& cache) {
  const auto can_write = [](const fs::path& folder) {
    std::error_code ignored;
    return fs::create_directories(folder, ignored), access(folder.c_str(), W_OK) == 0;
  };
  if (fs::path own = cache.folder / cache.key / cache::key_like(cache.node);
      !cache.folder.empty() && (can_write(own) || Build(workspace, own).earlier()))
    return own;
  const std::string xdg = environment_variable("XDG_CACHE_HOME"), home = environment_variable("HOME");
  const fs::path base = !xdg.empty()    ? fs::path(xdg)
                        : !home.empty() ? fs::path(home) / ".cache"
                                        : workspace.folder / ".cache";
  return fs::absolute(base / "headrace/functions" /
                      to_hex(digest_of((workspace.cmake_folder / workspace.library).native())));
}

// The loader goes by name, and would give the library the helper that it already has.
void check_helpers(const fs::path& library) {
  for (const fs::path& helper : files_in(library.parent_path(), {".so"})) {
    void* handle = helper == library ? nullptr : dlopen(helper.filename().c_str(), RTLD_LAZY | RTLD_NOLOAD);
    link_map* loaded = nullptr;
    if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, &loaded) != 0 ||
        digest_at(loaded->l_name) == digest_at(helper))
      continue;
    fail<ModelError>("this process has loaded another ", quote(helper.filename().native()),
                     "; start it again, or link that helper statically");
  }
}

}  // namespace

Library load_workspace(const FunctionWorkspace& workspace, const cache::Location& cache) {
  Build build(workspace, place_for(workspace, cache));
  std::optional<fs::path> library = build.earlier();
  log(LogLevel::kInfo, join(library ? "reusing" : "building", " the functions of ", quote(cache.node),
                            " from ", quote(workspace.folder.native())));
  if (!library) library = build.make();
  check_helpers(*library);
  // Never closed: threads and messages that its code made may outlive the graph.
  void* handle = dlopen(library->c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail<ModelError>("cannot load what the workspace built: ", printable(dlerror()));
  const auto list =
      reinterpret_cast<decltype(&FlowFunc::hr_flow_functions_1)>(dlsym(handle, "hr_flow_functions_1"));
  if (list == nullptr)
    fail<ModelError>(
        quote(workspace.library),
        " registers no function; use REGISTER_FLOW_FUNC or FLOW_FUNC_REGISTRAR from Headrace's headers");
  return {library->parent_path(), static_cast<const std::vector<FlowFunc::Registration>*>(list())};
}

}  // namespace hr::compat
