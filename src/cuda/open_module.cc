#include "cuda/open_module.h"

#include <dlfcn.h>

#include <filesystem>

#include "base/environment.h"
#include "base/fail.h"
#include "base/paths.h"

namespace hr::cuda {

static std::filesystem::path module_path() {
  if (std::string chosen = environment_variable("HEADRACE_CUDA_MODULE"); !chosen.empty()) return chosen;
  return sibling_library("libheadrace_cuda.so");
}

static const Module& load_module() {
  std::error_code ignored;
  const std::filesystem::path path = std::filesystem::absolute(module_path(), ignored);
  if (!std::filesystem::exists(path, ignored))
    fail<Error>("Headrace's CUDA module ", quote(path.native()),
                " is missing; build Headrace where CUDA 13 and cuDNN 9 are installed");
  // Never closed, like the devices that it makes.
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr)
    fail<Error>("Headrace's CUDA module cannot be loaded: ", printable(dlerror()),
                "; `pip install 'headrace[cuda]'` brings CUDA's libraries");
  const auto* module = static_cast<const Module*>(dlsym(handle, "hr_cuda_module"));
  if (module == nullptr || module->version != Module::kVersion)
    fail<Error>(quote(path.native()), " is not this version's CUDA module; build it again");
  return *module;
}

const Module& open_module() {
  static const Module& module = load_module();
  return module;
}

}  // namespace hr::cuda
