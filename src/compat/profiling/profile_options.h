// The Graph Engine's two ways to ask for a profile, as the options of Headrace's profiler.
#pragma once

#include <string>

#include "compat/common/options.h"
#include "ge/ge_prof.h"

namespace hr::compat {

/// Starts the profile that the global options or the environment ask for, and says whether they do.
bool start_profile_if_asked(const OptionSet& options);

/// The profiler's options, as JSON, for the arguments of aclgrphProfCreateConfig. Throws InputError.
std::string profile_options_from_switches(uint64_t switches, ge::ProfilingAicoreMetrics metrics);

}  // namespace hr::compat
