#pragma once

#include "profile/options.h"

namespace hr::profile {

/// Makes it if need be, and gives its absolute path. Throws InputError or FileError.
std::filesystem::path writable_folder(const std::filesystem::path& given);

/// Whether Ascend's PROFILING_MODE asks for a profile, and HEADRACE_PROFILE does not.
bool is_asked_by_mode();

/// The first call starts the profile that HEADRACE_PROFILE asks for, if any; it stops at exit. Throws
/// as a Profile does, at every call, if that cannot start.
void start_from_environment();

/// Starts a profile that, like the environment's, stands aside for any other and stops at exit. It
/// replaces such a one. Throws as a Profile does.
void start_in_background(Options options);
/// Writes its files. Throws FileError.
void stop_background();

}  // namespace hr::profile
