// The subcommands' options and their help.
#pragma once

#include <CLI/CLI.hpp>

#include "cli/arguments.h"

namespace hr::cli {

/// Adds all subcommands and their options, which parsing writes to `arguments`.
void define_options(CLI::App& app, Arguments& arguments);

}  // namespace hr::cli
