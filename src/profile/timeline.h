// Events as bars on a timeline, for the trace and for the report.
#pragma once

#include "formats/json.h"
#include "profile/analysis.h"

namespace hr::profile {

/// The numbers are the trace's process ids.
enum Layer { kApplication = 1, kCalls, kKernels, kQueues, kCpu, kMemory, kCommunication };

/// Nothing if the event is not a bar.
std::optional<Layer> layer_of(const Event& event);
/// "kernel", "warm-up", "compile", "function", "model", "queue", "transfer", "range" or "api".
const char* category_of(const Analysis& analysis, const Event& event);
Json details_of(const Analysis& analysis, const Event& event);
/// The message that it is about, or 0.
int64_t message_of(const Event& event);

}  // namespace hr::profile
