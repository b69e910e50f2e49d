// Loads the C++ functions of a workspace.
#pragma once

#include <filesystem>
#include <vector>

#include "cache/location.h"
#include "compat/workspaces/function_config.h"

namespace hr::compat {

struct FunctionLibrary {
  /// What the build released.
  std::filesystem::path folder;
  const std::vector<FlowFunc::Registration>* functions;
};

/// Builds the workspace, unless all that its last build read is unchanged, and runs its code. The build is
/// kept at `cache`, or else in the user's cache folder. Throws Error.
FunctionLibrary load_workspace(const FunctionWorkspace& workspace, const cache::Location& cache);

}  // namespace hr::compat
