#include "compat/workspaces/function_library.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/fail.h"
#include "base/hash.h"
#include "base/log.h"
#include "cache/index.h"
#include "compat/workspaces/build_inputs.h"
#include "compat/workspaces/workspace_build.h"

namespace hr::compat {
namespace {

namespace fs = std::filesystem;

/// Makes the folder if need be.
bool can_write_to(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  return access(folder.c_str(), W_OK) == 0;
}

fs::path user_cache_folder(const FunctionWorkspace& workspace) {
  fs::path xdg_folder = environment_variable("XDG_CACHE_HOME");
  if (!xdg_folder.empty()) return xdg_folder;
  const std::string home = environment_variable("HOME");
  return (home.empty() ? workspace.folder : fs::path(home)) / ".cache";
}

fs::path choose_build_root(const FunctionWorkspace& workspace, const cache::Location& cache) {
  if (!cache.folder.empty()) {
    fs::path root = cache.folder / cache.key / cache::key_like(cache.node);
    // A read-only cache still serves, if it has the build.
    if (can_write_to(root) || find_current_build(workspace, root)) return root;
  }
  const std::string name = to_hex(digest_of((workspace.cmake_folder / workspace.library).native()));
  return fs::absolute(user_cache_folder(workspace) / "headrace/functions" / name);
}

/// The file of the library with this name, if the process has loaded one.
std::optional<fs::path> loaded_library(const fs::path& name) {
  void* handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  link_map* entry = nullptr;
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, &entry) != 0) return std::nullopt;
  return entry->l_name;
}

// The loader finds a library's dependencies by name, and would use one that it already has in place of the
// new one.
void check_helper_libraries(const fs::path& library) {
  for (const fs::path& helper : find_files(library.parent_path(), {".so"})) {
    if (helper == library) continue;
    const std::optional<fs::path> loaded = loaded_library(helper.filename());
    if (loaded && file_digest(*loaded) != file_digest(helper))
      fail<ModelError>("this process has loaded another ", quote(helper.filename().native()),
                       "; start it again, or link that helper statically");
  }
}

}  // namespace

FunctionLibrary load_workspace(const FunctionWorkspace& workspace, const cache::Location& cache) {
  const fs::path build_root = choose_build_root(workspace, cache);
  const std::optional<fs::path> current = find_current_build(workspace, build_root);
  log(LogLevel::kInfo, join(current ? "reusing" : "building", " the functions of ", quote(cache.node),
                            " from ", quote(workspace.folder.native())));
  const fs::path library = current ? *current : build_workspace(workspace, build_root);
  check_helper_libraries(library);

  // Never closed: threads and messages that its code made may outlive the graph.
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail<ModelError>("cannot load what the workspace built: ", printable(dlerror()));
  using ListFunctions = decltype(&FlowFunc::hr_flow_functions_1);
  const auto list_functions = reinterpret_cast<ListFunctions>(dlsym(handle, "hr_flow_functions_1"));
  if (list_functions == nullptr)
    fail<ModelError>(
        quote(workspace.library),
        " registers no function; use REGISTER_FLOW_FUNC or FLOW_FUNC_REGISTRAR from Headrace's headers");
  return {library.parent_path(), static_cast<const std::vector<FlowFunc::Registration>*>(list_functions())};
}

}  // namespace hr::compat
