// The messages that a program feeds and fetches: ge::FlowMsg and ge::RawData.
#pragma once

#include <span>

#include "compat/stages/envelope.h"

namespace hr::compat {

/// Both share the memory.
Envelope from_flow_message(ge::FlowMsg& message);
ge::FlowMsgPtr to_flow_message(const Envelope& envelope);

/// Copies the pieces, end to end.
Envelope from_raw_data(std::span<const ge::RawData> pieces);

}  // namespace hr::compat
