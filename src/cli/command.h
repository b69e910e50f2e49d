// The entry point of the `headrace` command.
#pragma once

#include <string>
#include <vector>

#include "serve/host.h"

namespace hr::cli {

/// The `headrace` command; gives its exit status. Exported for its two launchers, and not public API.
HR_API int run_command(std::vector<std::string> arguments, const Host& host);

}  // namespace hr::cli
