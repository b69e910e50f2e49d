// The profiles of ge/ge_prof.h. A round lasts from aclgrphProfStart to aclgrphProfStop.
#pragma once

#include <cstdint>

namespace hr::compat {

/// What aclgrphProfInit does. `folder` has `length` characters.
void begin_profile_rounds(const char* folder, uint32_t length);
/// Undoes that, if it was done, and stops a round that is still running.
void end_profile_rounds();

}  // namespace hr::compat
