#pragma once

#include <map>
#include <memory>
#include <vector>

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
  /// By the first step of their stretch.
  using Graphs = std::map<size_t, Handle>;

  void run_steps(const Run& run);
  /// Puts the step `first` on the stream, and any that are replayed with it. Returns the next step.
  size_t enqueue_from(const Run& run, size_t first, Graphs& graphs, bool is_first_run);
  void transfer(const Run& run, const Step& step);
  void launch(const Run& run, size_t first, size_t end);
  void replay(const Run& run, size_t first, size_t end, Handle& graph);
  /// Waits for the stream, and throws what its kernels reported.
  void synchronise(const Run& run);
  void record_step_times(const Run& run);
  KernelError* error() const { return static_cast<KernelError*>(error_.get()); }

  Driver& driver_;
  const Handle error_;
  Handle arena_;
  int64_t arena_bytes_ = 0;
  /// For runs that are not made through an hr::Stream.
  Handle own_queue_;
  Queue* queue_ = nullptr;
  /// Of the plans that have run here.
  std::map<std::weak_ptr<const DevicePlan>, Graphs, std::owner_less<>> graphs_;
  /// The steps that are on the stream, and when the first was put there.
  std::vector<int32_t> pending_;
  trace::Time pending_since_ = 0;
};

}  // namespace hr::cuda
