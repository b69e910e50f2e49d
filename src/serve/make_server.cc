// The part of the server that is in libheadrace.so: it loads the rest.
#include <dlfcn.h>

#include "base/fail.h"
#include "base/paths.h"
#include "profile/session.h"
#include "serve/server.h"

namespace hr::serve {

std::unique_ptr<Server> make_server(const std::vector<Entry>& entries, const Settings& settings,
                                    const Host& host) {
  profile::start_from_environment();
  // Never closed, since a flow may outlive its server with that library's messages inside.
  void* library = dlopen(sibling_library("libheadrace_serve.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = library != nullptr ? dlsym(library, "hr_make_server") : nullptr;
  if (function == nullptr)
    fail<Error>("Headrace's server cannot be loaded: ", printable(dlerror()),
                "; install all of Headrace, with `pip install .` or `make build`");
  return std::unique_ptr<Server>(
      reinterpret_cast<decltype(&hr_make_server)>(function)(entries, settings, host));
}

}  // namespace hr::serve
