// Events as bars on a timeline, for the trace and for the report.
#pragma once

#include <optional>

#include "formats/json.h"
#include "profile/analysis.h"

namespace hr::profile {

/// The groups of rows on the timeline. Chrome's format shows each as a process, with this number as its id.
enum Layer { kApplication = 1, kCalls, kKernels, kQueues, kCpu, kMemory, kCommunication };

/// Nothing if the event is not a bar.
std::optional<Layer> layer_of(const Event& event);
/// "kernel", "warm-up", "compile", "function", "model", "queue", "transfer", "range" or "api".
const char* category_of(const Analysis& analysis, const Event& event);
/// What a viewer shows when the bar is selected.
Json details_of(const Analysis& analysis, const Event& event);

}  // namespace hr::profile
