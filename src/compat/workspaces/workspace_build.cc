// A build root holds "buildinfo", which describes the last build, a "release-*" folder for each build, and a
// ".build-*" folder for each one in progress. Several processes may share it.
#include "compat/workspaces/workspace_build.h"

#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "base/cpu_budget.h"
#include "base/environment.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/trace.h"
#include "cache/fingerprint.h"
#include "cache/folder.h"
#include "compat/common/parsing.h"
#include "compat/workspaces/build_inputs.h"
#include "compat/workspaces/subprocess.h"
#include "formats/json.h"

namespace hr::compat {
namespace {

namespace fs = std::filesystem;

constexpr int kBuildInfoVersion = 1;
constexpr size_t kLogExcerptBytes = 4000;
constexpr std::string_view kScratchPrefix = ".build-";
constexpr std::string_view kReleasePrefix = "release-";

// CMake runs this at the workspace's project(). Without -fno-gnu-unique, g++ has all libraries of a process
// share the static variables of inline functions, so an edited function would run with its old ones.
constexpr std::string_view kPreamble =
    R"(add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-gnu-unique>)
if(CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 11)
  add_link_options(LINKER:--dependency-file=$<TARGET_PROPERTY:NAME>.link.d)
endif()
list(APPEND CMAKE_BUILD_RPATH $ORIGIN)
)";

/// The folder that has this library in lib/, and its headers in include/.
fs::path install_prefix() {
  Dl_info library = {};
  const int found = dladdr(reinterpret_cast<void*>(&install_prefix), &library);
  HR_ASSERT(found != 0);
  return fs::absolute(library.dli_fname).lexically_normal().parent_path().parent_path();
}

fs::path find_build_tool(const std::string& name) {
  if (const std::optional<fs::path> path = find_program(name)) return *path;
  fail<Error>("building a function needs ", quote(name),
              ", which was not found; on Debian, install g++, make and cmake");
}

fs::path find_compiler(const FunctionWorkspace& workspace) {
  const std::string chosen = workspace.compiler.empty() ? environment_variable("CXX") : workspace.compiler;
  return find_build_tool(chosen.empty() ? "g++" : chosen);
}

// Of all that a build depends on, apart from the contents of files. A glob would find a new source, so the
// sources' names count too.
std::string settings_digest(const FunctionWorkspace& workspace, const fs::path& compiler) {
  std::string text = join(cache::build_id(), compiler.native(), workspace.cmake_folder.native(),
                          workspace.library, environment_variable("CXXFLAGS"), " ",
                          environment_variable("CFLAGS"), " ", environment_variable("LDFLAGS"));
  for (const fs::path& file : find_files(workspace.folder, {".c", ".cc", ".cpp", ".cxx", ".h", ".hpp"}))
    text += "\n" + file.native();
  return to_hex(digest_of(text));
}

// From the line of the first error on.
std::string log_excerpt(const std::string& output) {
  const size_t first_error = std::min(output.find("error"), output.find("Error"));
  const size_t start = first_error == std::string::npos ? 0 : output.rfind('\n', first_error) + 1;
  std::string lines;
  for (const std::string& line : split(output.substr(start, kLogExcerptBytes), '\n'))
    lines += "\n" + printable(line);
  return lines;
}

/// "NAME=folders", with this process's value of that search path behind them.
std::string prepend_to_path(const char* name, const std::string& folders) {
  const std::string inherited = environment_variable(name);
  return join(name, "=", folders, inherited.empty() ? "" : ":", inherited);
}

void write_file(const fs::path& path, std::string_view text) {
  AtomicFile file(path);
  file.write(text);
  file.commit();
}

fs::path make_scratch_folder(const fs::path& build_root) {
  fs::create_directories(build_root);
  std::string pattern = build_root / join(kScratchPrefix, "XXXXXX");
  if (mkdtemp(pattern.data()) == nullptr) fail_on_file("write to", build_root);
  return pattern;
}

/// One build, in a scratch folder that it removes again.
class WorkspaceBuild {
 public:
  WorkspaceBuild(const FunctionWorkspace& workspace, const fs::path& build_root)
      : workspace_(workspace),
        root_(build_root),
        compiler_(find_compiler(workspace)),
        scratch_(make_scratch_folder(build_root)) {}
  ~WorkspaceBuild() {
    std::error_code ignored;
    fs::remove_all(scratch_, ignored);
  }

  fs::path run() const {
    const std::string settings = settings_digest(workspace_, compiler_);
    make_toolkit_folder();
    // By the file system's own clock.
    const fs::file_time_type started = fs::last_write_time(toolkit_);
    configure();
    run_cmake({"--build", build_, "--parallel", join(thread_budget())});
    const fs::path release = collect_release();

    Json info = Json::object();
    info["format_version"] = kBuildInfoVersion;
    info["setting"] = settings;
    info["library"] = file_digest(release / workspace_.library);
    info["files"] = input_digests(started);
    // Each release has a new name, because a process loads a path only once.
    const std::string name = join(kReleasePrefix, scratch_.filename().native().substr(kScratchPrefix.size()));
    info["release"] = name;

    remove_old_folders();
    fs::rename(release, root_ / name);
    write_file(root_ / "buildinfo", to_text(info));
    return root_ / name / workspace_.library;
  }

 private:
  // Workspaces name headers and libraries by their places in Ascend's toolkit.
  void make_toolkit_folder() const {
    const fs::path prefix = install_prefix();
    for (const char* folder : {"devlib", "devlib/linux/x86_64", "devlib/linux/aarch64", "lib64",
                               "lib64/stub/linux/x86_64", "lib64/stub/linux/aarch64", "lib64/stub/x86_64"}) {
      fs::create_directories(toolkit_ / folder);
      fs::create_symlink(prefix / "lib/libflow_func.so", toolkit_ / folder / "libflow_func.so");
    }
    fs::create_directory_symlink(prefix / "include", toolkit_ / "include");
    for (const char* name : {"latest", "x86_64-linux", "aarch64-linux"})
      fs::create_directory_symlink(".", toolkit_ / name);
  }

  void configure() const {
    const fs::path preamble = scratch_ / "preamble.cmake";
    write_file(preamble, kPreamble);
    run_cmake({"-S", workspace_.cmake_folder, "-B", build_, "-GUnix Makefiles", "--no-warn-unused-cli",
               "-DCMAKE_CXX_COMPILER=" + compiler_.native(), "-DCMAKE_PROJECT_INCLUDE=" + preamble.native(),
               // What the Graph Engine gives a workspace.
               "-DTOOLCHAIN=" + compiler_.native(), "-DRELEASE_DIR=release",
               join("-DRESOURCE_TYPE=", kResourceType), "-DUDF_TARGET_LIB=" + workspace_.target_name()});
  }

  void run_cmake(const std::vector<std::string>& arguments) const {
    const fs::path prefix = install_prefix();
    const std::string include = prefix / "include";
    const std::vector<std::string> variables = {
        "ASCEND_HOME_PATH=" + toolkit_.native(), "ASCEND_INSTALL_PATH=" + toolkit_.native(),
        prepend_to_path("CPATH", include + ":" + include + "/flow_func"),
        prepend_to_path("LIBRARY_PATH", prefix / "lib"), "MAKEFLAGS="};
    const fs::path output = scratch_ / "output";
    const bool has_succeeded = run_program(find_build_tool("cmake"), arguments, variables, output);
    if (!has_succeeded)
      fail<ModelError>("the workspace ", quote(workspace_.folder.native()),
                       " does not build:", log_excerpt(cache::read_file(output).value_or("")));
  }

  /// The folder RELEASE_DIR, with any library that the build made elsewhere.
  fs::path collect_release() const {
    fs::path release = build_ / "release";
    fs::create_directories(release);
    for (const fs::path& library : find_files(build_, {".so"})) {
      if (!fs::exists(release / library.filename())) fs::copy_file(library, release / library.filename());
    }
    if (!fs::exists(release / workspace_.library))
      fail<ModelError>("the workspace's build made no ", quote(workspace_.library),
                       "; name the library ${UDF_TARGET_LIB}");
    return release;
  }

  Json input_digests(fs::file_time_type started) const {
    Json digests = Json::object();
    for (const fs::path& file : build_inputs(workspace_.folder, build_, scratch_)) {
      // A file that was saved during the build may not be what the compiler saw.
      std::error_code ignored;
      const fs::file_time_type saved = fs::last_write_time(file, ignored);
      const bool was_saved_meanwhile = saved > started && saved <= fs::file_time_type::clock::now();
      digests[file.native()] = was_saved_meanwhile ? "changed" : file_digest(file);
    }
    return digests;
  }

  // A recent one may be what another process has just built, and is about to load.
  void remove_old_folders() const {
    constexpr auto kMaxAge = std::chrono::hours(24);
    std::error_code ignored;
    for (const fs::directory_entry& entry : fs::directory_iterator(root_)) {
      const std::string name = entry.path().filename();
      const bool is_from_a_build = name.starts_with(kReleasePrefix) || name.starts_with(kScratchPrefix);
      const auto age = fs::file_time_type::clock::now() - entry.last_write_time(ignored);
      if (is_from_a_build && entry.path() != scratch_ && age > kMaxAge) fs::remove_all(entry, ignored);
    }
  }

  const FunctionWorkspace& workspace_;
  const fs::path root_;
  const fs::path compiler_;
  const fs::path scratch_;
  const fs::path build_ = scratch_ / "build";
  const fs::path toolkit_ = scratch_ / "home";
};

}  // namespace

std::string file_digest(const fs::path& path) {
  const std::optional<std::string> bytes = cache::read_file(path);
  return bytes ? to_hex(digest_of(*bytes)) : "";
}

std::optional<fs::path> find_current_build(const FunctionWorkspace& workspace, const fs::path& build_root) {
  const fs::path compiler = find_compiler(workspace);
  try {
    const Json info = parse_json(cache::read_file(build_root / "buildinfo").value_or(""));
    if (info.at("format_version") != kBuildInfoVersion) return std::nullopt;
    if (info.at("setting") != settings_digest(workspace, compiler)) return std::nullopt;
    for (const auto& file : info.at("files").items()) {
      if (file.value() != file_digest(file.key())) return std::nullopt;
    }
    fs::path library = build_root / info.at("release").get<std::string>() / workspace.library;
    if (info.at("library") != file_digest(library)) return std::nullopt;
    return library;
  } catch (const std::exception&) {
    // A record that is missing or damaged only means another build.
    return std::nullopt;
  }
}

fs::path build_workspace(const FunctionWorkspace& workspace, const fs::path& build_root) {
  const trace::Span span(trace::kCalls, "FunctionPp.build");
  return WorkspaceBuild(workspace, build_root).run();
}

}  // namespace hr::compat
