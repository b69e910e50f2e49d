#pragma once

#include <vector>

#include "base/trace_events.h"
#include "cache/compiled_stage.h"

namespace hr {

/// A stage's steps for the profiler, and last its host operator if it has one.
std::vector<trace::StepInfo> describe_steps(const CompiledStage& stage, const lower::Source& source,
                                            const Backend& backend);

}  // namespace hr
