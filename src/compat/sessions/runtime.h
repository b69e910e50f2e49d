// What lasts from GEInitialize to GEFinalize.
#pragma once

#include <memory>

#include "compat/sessions/session_state.h"

namespace hr::compat {

/// GEFinalize closes it. If it cannot be made, this warns and gives one that is closed with the cause.
std::shared_ptr<SessionState> open_session(const OptionMap& options);

}  // namespace hr::compat
