#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "base/trace.h"
#include "plan/plan.h"

namespace hr {

/// How a run's steps are recorded.
struct Tracing {
  trace::Subject plan = 0;
  bool is_first_run = false;
  bool is_on = false;
  /// If given, each step's time goes here by its index, and not to the profiler.
  std::span<trace::Time> times = {};

  void record(const trace::Event& ended) const {
    if (times.empty()) {
      trace::record(ended);
    } else {
      times[ended.index] = ended.duration();
    }
  }
  trace::Event event(int32_t step) const {
    return {trace::Kind::kKernel, step, "", plan, is_first_run ? 1 : 0};
  }
};

/// A stream's own queue on each device that it has used.
using DeviceQueues = std::map<const void*, std::shared_ptr<void>>;
/// Null unless this thread serves a stream.
inline thread_local DeviceQueues* queues_of_stream = nullptr;

/// A device's part of an Executor.
class DeviceRunner {
 public:
  struct Run {
    const Plan& plan;
    /// The address of a value that is not in the device's arena.
    std::function<const void*(ir::Value)> address_of;
    std::function<void(size_t step)> run_on_host;
    const Labels& labels;
    const Tracing& tracing;
    bool has_device_tensors;
    bool is_interruptible;
  };
  virtual ~DeviceRunner() = default;
  virtual void reserve(const Plan& plan) = 0;
  virtual int64_t arena_bytes() const = 0;
  /// No work is still running on the device when it returns or throws.
  virtual void run(const Run& run) = 0;
};

/// A plan's inputs and outputs.
struct Addresses {
  std::span<const void* const> inputs;
  std::span<void* const> outputs;
  /// Whether any of them is in a device's memory, which only a plan for that device allows.
  bool has_device_tensors = false;
};

/// Runs plans step by step. It holds the working memory of one run at a time, and keeps it for the next.
class Executor {
 public:
  /// Called on the caller's thread once a step has run on the host, with the weight that it updated, if any.
  std::function<void(const void* updated)> after_each_step;

  /// With inputs and outputs on the host.
  std::vector<Tensor> run(const Plan& plan, const Backend& backend, Threads threads,
                          std::span<const void* const> inputs, const Labels& labels,
                          const Tracing& tracing = {});
  /// Into memory of the right sizes. After `reserve` it allocates nothing itself.
  void run_into(const Plan& plan, const Backend& backend, Threads threads, const Addresses& addresses,
                const Labels& labels, const Tracing& tracing = {});

  /// Takes now what running `plan` needs.
  void reserve(const Plan& plan);
  /// Makes the system supply the arena's pages.
  void touch_arena();
  /// Works in `memory`, which the caller keeps alive, and refuses plans that need more.
  void use_arena(std::span<std::byte> memory);
  /// For plans that change their inputs from this step on, and then must not stop halfway.
  void ignore_interruptions(size_t from_step = 0) { first_uninterrupted_ = from_step; }
  int64_t arena_bytes() const { return arena_bytes_ + (device_ ? device_->arena_bytes() : 0); }

 private:
  class Run;

  std::shared_ptr<std::byte> arena_;
  int64_t arena_bytes_ = 0;
  bool is_borrowed_ = false;
  size_t first_uninterrupted_ = SIZE_MAX;
  /// Room for one step's operands, for each thread.
  std::vector<ir::Operand> operands_;
  std::unique_ptr<DeviceRunner> device_;
};

/// Compiles and runs one node on its own, into `output`.
void run_node(const ir::Program& program, const ir::Node& node, std::span<const ir::Operand> inputs,
              void* output, const Backend& backend, Threads threads);

}  // namespace hr
