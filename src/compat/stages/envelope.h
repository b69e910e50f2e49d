// DataFlow's messages as the flow's packets.
#pragma once

#include "compat/graphs/definition.h"
#include "flow/channels.h"

namespace hr::compat {

flow::Packet to_packet(Envelope envelope);
/// Nothing if its queue overwrote it.
std::optional<Envelope> from_packet(flow::Packet packet);

flow::Pairing pairing_of(const FlowSettings& settings);
/// With its gaps filled. Nothing if it is to be dropped.
std::optional<Envelopes> from_set(flow::Packets set, const FlowSettings& settings);

/// An empty message that says why `node` failed on one with `info`.
Envelope failure_of(const std::string& node, const ge::DataFlowInfo& info, int32_t code,
                    std::string_view cause);
/// From milliseconds, where -1 is none. Throws InputError on less.
Timeout timeout_from(int32_t milliseconds);

}  // namespace hr::compat
