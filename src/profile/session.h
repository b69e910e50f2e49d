// The background profile: one that the environment or a program's options ask for. It runs until the process
// exits, and pauses while an hr::Profile runs.
#pragma once

#include <filesystem>

#include "profile/options.h"

namespace hr::profile {

/// Makes the folder if need be, and gives its absolute path. Throws InputError or FileError.
std::filesystem::path writable_folder(const std::filesystem::path& given);

/// Whether Ascend's PROFILING_MODE asks for a profile, and HEADRACE_PROFILE does not.
bool is_asked_by_mode();

/// The first call starts the profile that HEADRACE_PROFILE asks for, if any; it stops at exit. Throws
/// as a Profile does, at every call, if that cannot start.
void start_from_environment();

/// Starts the background profile, in place of any that is running. Throws as a Profile does.
void start_in_background(Options options);
/// Stops it, and writes its files. Throws FileError.
void stop_background();

}  // namespace hr::profile
