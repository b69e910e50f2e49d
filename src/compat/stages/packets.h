// Converts DataFlow's messages to and from what a flow's queues hold.
#pragma once

#include <optional>

#include "compat/graphs/graph_state.h"
#include "compat/stages/channels.h"
#include "compat/stages/envelope.h"

namespace hr::compat {

Packet to_packet(Envelope envelope);
/// Nothing if its queue overwrote it.
std::optional<Envelope> from_packet(Packet packet);
/// One message for each port, with an empty one in each gap. Nothing if the set is to be dropped.
std::optional<Envelopes> from_packet_set(PacketSet set, const FlowSettings& settings);

Pairing pairing_of(const FlowSettings& settings);
/// The API's timeouts are milliseconds, or -1 for none. Throws InputError on less.
Timeout timeout_from_ms(int32_t milliseconds);

}  // namespace hr::compat
