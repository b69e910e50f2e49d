#pragma once

#include <map>

#include "cuda/loaded_plan.h"
#include "plan/executor.h"

namespace hr::cuda {

/// Runs plans on one stream, in one arena. Inputs are copied into the arena and outputs out of it, so no
/// address changes, and from a plan's second run each stretch of GPU steps is replayed as one graph.
class Runner final : public DeviceRunner {
 public:
  explicit Runner(Driver& driver);

  void reserve(const Plan& plan) override;
  int64_t arena_bytes() const override { return arena_bytes_; }
  void run(const Run& run) override;

 private:
  void run_steps(const Run& run);
  void transfer(const Run& run, const Step& step);
  void launch(const Run& run, size_t first, size_t end);
  void replay(const Run& run, size_t first, size_t end, Handle& graph);
  /// Waits for the stream, and throws what its kernels reported.
  void settle(const Run& run);
  Fault* fault() const { return static_cast<Fault*>(fault_.get()); }

  Driver& driver_;
  const Handle fault_;
  Handle arena_;
  int64_t arena_bytes_ = 0;
  /// For runs that no stream makes.
  Handle own_queue_;
  Queue* queue_ = nullptr;
  /// Of the plans that have run here, by their stretches' first steps.
  std::map<std::weak_ptr<const DevicePlan>, std::map<size_t, Handle>, std::owner_less<>> graphs_;
  /// The steps that are on the stream, and when the first was put there.
  std::vector<int32_t> pending_;
  trace::Time pending_since_ = 0;
};

}  // namespace hr::cuda
