#pragma once

#include "compat/functions/compile_config.h"

namespace hr::compat {

struct Library {
  /// What the build released.
  std::filesystem::path folder;
  const std::vector<FlowFunc::Registration>* functions;
};

/// Builds it with CMake, unless all that its last build read is unchanged, and runs its code. The build is
/// kept at `cache`, or else in the user's cache folder. Throws Error, with the build's first errors.
Library load_workspace(const FunctionWorkspace& workspace, const cache::Location& cache);

}  // namespace hr::compat
