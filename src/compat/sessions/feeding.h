// Feeding and fetching envelopes. Exported for headrace.dataflow, and not public.
#pragma once

#include <vector>

#include "compat/stages/envelope.h"
#include "ge/ge_api.h"

namespace hr::compat {

/// The arguments are those of FeedDataFlowGraph.
HR_API ge::Status feed(ge::Session& session, uint32_t id, const std::vector<uint32_t>& indexes,
                       Envelopes inputs, int32_t timeout);
/// `outputs` is filled even if one of them has a code, which is then the status.
HR_API ge::Status fetch(ge::Session& session, uint32_t id, const std::vector<uint32_t>& indexes,
                        Envelopes& outputs, int32_t timeout);
/// Waits while the graph works off what it was fed, as the end of its session does.
HR_API ge::Status finish(ge::Session& session, uint32_t id);

}  // namespace hr::compat
