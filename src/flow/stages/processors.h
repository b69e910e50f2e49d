// The processors of the built-in kinds of stage. policies.cc chooses among them.
#pragma once

#include <memory>

#include "flow/runtime/stage_policy.h"

namespace hr::flow {

/// `object` is the replica's, if the function has one. For a batch that is placed, it is the Worker.
std::unique_ptr<Processor> make_call_processor(const StageLayout& stage, void* object);
std::unique_ptr<Processor> make_batch_processor(const StageLayout& stage, void* object);
std::unique_ptr<Processor> make_placed_processor(const StageLayout& stage, Worker& worker);
std::unique_ptr<Processor> make_window_processor(const StageLayout& stage);
std::unique_ptr<Processor> make_gather_processor(const StageLayout& stage);

/// Inside a catch block: marks `tag` as failed at `stage` with the exception in hand.
void fail_tag(Tag& tag, const StageLayout& stage);

}  // namespace hr::flow
