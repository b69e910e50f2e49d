// DataFlow's kind of stage, for the flow's scheduler: it is called when its queues have a set to take, and it
// takes and puts its messages itself.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "compat/stages/pairing.h"
#include "flow/runtime/stage_policy.h"

namespace hr::compat {

class StepPolicy final : public flow::StagePolicy {
 public:
  /// Several replicas may call `step` at once.
  StepPolicy(std::function<void()> step, Pairing pairing)
      : StagePolicy({.waits_for_queues = true}), step_(std::move(step)), pairing_(pairing) {}

  /// Has it take a step even without input. Needs the flow's lock.
  void request_step() { is_step_requested_ = true; }

  std::unique_ptr<flow::Processor> make_processor(void* object) const override;
  flow::Time ready_at(const flow::Join& inputs) const override;
  int64_t begin_task(const flow::Join& inputs, flow::Clock::duration row_cost) override;

 private:
  const std::function<void()> step_;
  const Pairing pairing_;
  bool is_step_requested_ = false;
};

}  // namespace hr::compat
