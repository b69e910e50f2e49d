#include "compat/functions/workspace.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>

#include "base/cpu_budget.h"
#include "base/environment.h"
#include "base/file.h"
#include "base/log.h"
#include "base/trace.h"
#include "compat/functions/build_inputs.h"
#include "compat/functions/subprocess.h"
#include "formats/json.h"

namespace hr::compat {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr int kFormatVersion = 1;
constexpr size_t kLogExcerpt = 4000;

// Without -fno-gnu-unique, g++ has all libraries of a process share the static variables of inline functions,
// so an edited function would run with its old ones.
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

fs::path build_tool(const std::string& name) {
  if (const std::optional<fs::path> path = find_program(name)) return *path;
  fail<Error>("building a function needs ", quote(name),
              ", which was not found; on Debian, install g++, make and cmake");
}

fs::path compiler_for(const FunctionWorkspace& workspace) {
  const std::string chosen = workspace.compiler.empty() ? environment_variable("CXX") : workspace.compiler;
  return build_tool(chosen.empty() ? "g++" : chosen);
}

// From the line of the first error on.
std::string excerpt_of(const std::string& output) {
  const size_t first_error = std::min(output.find("error"), output.find("Error"));
  const size_t start = first_error == std::string::npos ? 0 : output.rfind('\n', first_error) + 1;
  std::string lines;
  for (const std::string& line : split(output.substr(start, kLogExcerpt), '\n'))
    lines += "\n" + printable(line);
  return lines;
}

class Build {
 public:
  Build(const FunctionWorkspace& workspace, fs::path place)
      : workspace_(workspace), place_(std::move(place)), compiler_(compiler_for(workspace)) {}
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
    run_cmake({"-S", workspace_.cmake_folder, "-B", build, "-GUnix Makefiles",
               "-DCMAKE_CXX_COMPILER=" + compiler_.native(), "-DTOOLCHAIN=" + compiler_.native(),
               "-DRELEASE_DIR=release", join("-DRESOURCE_TYPE=", kOwnResource), "-DUDF_TARGET_LIB=" + stem,
               "-DCMAKE_PROJECT_INCLUDE=" + (scratch_ / "preamble.cmake").native(), "--no-warn-unused-cli"});
    run_cmake({"--build", build, "--parallel", join(thread_budget())});

    const fs::path release = released_folder(build);
    Json info = {{"format_version", kFormatVersion},
                 {"setting", before},
                 {"library", digest_at(release / workspace_.library)},
                 {"files", Json::object()}};
    for (const fs::path& file : files_read(workspace_.folder, build, scratch_)) {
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
                            workspace_.library, environment_variable("CXXFLAGS"), " ",
                            environment_variable("CFLAGS"), " ", environment_variable("LDFLAGS"));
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

  void run_cmake(const Words& arguments) const {
    const std::string home = scratch_ / "home", include = installation() / "include";
    const auto in_front = [](const char* name, const std::string& value) {
      const std::string old = environment_variable(name);
      return join(name, "=", value, old.empty() ? "" : ":", old);
    };
    const Words variables = {"ASCEND_HOME_PATH=" + home, "ASCEND_INSTALL_PATH=" + home,
                             in_front("CPATH", include + ":" + include + "/flow_func"),
                             in_front("LIBRARY_PATH", installation() / "lib"), "MAKEFLAGS="};
    const fs::path output = scratch_ / "output";
    if (run_program(build_tool("cmake"), arguments, variables, output)) return;
    fail<ModelError>("the workspace ", quote(workspace_.folder.native()),
                     " does not build:", excerpt_of(cache::read_file(output).value_or("")));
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
