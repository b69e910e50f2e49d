#pragma once

namespace hr::profile {

/// The first call starts the profile that HEADRACE_PROFILE asks for, if any; it stops at exit. Throws
/// as a Profile does, at every call, if that cannot start.
void start_from_environment();

}  // namespace hr::profile
