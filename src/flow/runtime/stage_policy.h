// All that the scheduler knows of a stage. A StagePolicy says when the stage can run and on how many rows,
// and each replica has a Processor that does the work. A new kind of stage is one of each.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "flow/layout/layout.h"
#include "flow/runtime/queue.h"
#include "flow/runtime/tag.h"
#include "headrace/interrupt.h"

namespace hr::flow {

/// The rows of one lane that a replica takes at one time, and what it makes of them.
struct Work {
  /// The request that the rows belong to, or null in the ordered lane.
  const Caller* request = nullptr;
  Rows in;
  Rows out;
  /// How many rows of `out` may be sent on while the work goes on. A processor that raises it must
  /// add no more rows than `in` has, so that `out` does not move.
  std::atomic<size_t> complete = 0;
  FlowStats::Node counts;
  /// Time that was spent waiting for an interpreter's lock, which says nothing about the stage's cost.
  Clock::duration lock_wait{};
  /// When the processor wants to run for this lane again, even without input.
  Time wake_at = Time::max();
};

/// What a processor may ask of the flow that runs it.
class Context {
 public:
  virtual bool is_cancelled() const = 0;
  /// Adds a row to `work.out` and sends it on, waiting for room. Throws Error if the flow is cancelled.
  virtual void send_part(Work& work, Tag tag, std::span<Message> values) = 0;
  /// Sends the complete rows on at once, as far as there is room.
  virtual void send_complete_rows(Work& work) = 0;
  /// Runs `calls` inside `take_lock`, which takes an interpreter's lock.
  virtual void run_in_interpreter(Work& work, const InterruptScope::Wrapper& take_lock,
                                  const InterruptScope::Action& calls) = 0;

 protected:
  ~Context() = default;
};

/// One replica of a stage. It runs without the flow's lock, and puts errors into tags.
class Processor {
 public:
  virtual ~Processor() = default;
  virtual void process(Work& work, Context& context) = 0;
  /// The work of several lanes. Only for a stage whose traits ask for it.
  virtual void process_together(std::span<Work* const> works, Context& context) {
    for (Work* work : works) process(*work, context);
  }
};

struct StageTraits {
  /// Rows of all lanes are collected until there are `size` values, or for `timeout` after the first.
  struct Batching {
    int64_t size;
    Milliseconds timeout;
    /// How many values a replica takes if more than `size` are waiting.
    int64_t look_ahead;
  };
  /// Each replica gets a thread of its own, which makes an object for it, runs it and destroys it.
  struct ObjectFactory {
    std::function<std::shared_ptr<void>()> make;
    /// Stages that give the same key, other than null, share one object and its thread.
    const void* sharing_key = nullptr;
  };

  /// It makes one call for each row that has a value, and passes the other rows on as they are.
  bool calls_per_value = false;
  /// It may wait for a queue in the middle of its work, so its thread is never expected back soon.
  bool waits_for_queues = false;
  /// Its work goes through Context::run_in_interpreter, so more threads may only make it wait longer.
  bool needs_interpreter = false;
  /// How many requests a replica may take together, if that many are waiting.
  int64_t max_requests = 1;
  std::optional<Batching> batching = {};
  std::optional<ObjectFactory> object = {};
};

/// The flow's lock is held in `ready_at` and `begin_task`.
class StagePolicy {
 public:
  explicit StagePolicy(StageTraits traits) : traits(std::move(traits)) {}
  virtual ~StagePolicy() = default;

  /// Called once, while the flow starts.
  virtual void prepare() {}
  /// `object` is what the ObjectFactory made for this replica, if there is one.
  virtual std::unique_ptr<Processor> make_processor(void* object) const = 0;
  /// When one lane's `inputs` will give it something to do, if no more messages come.
  virtual Time ready_at(const Join& inputs) const { return inputs.ready() ? Time::min() : Time::max(); }
  /// A replica is about to run. Gives the most rows that it should take from `inputs`, which is 0 for a stage
  /// that reads its queues itself. `row_cost` is what one row has cost lately. A stage that batches is not
  /// asked.
  virtual int64_t begin_task(const Join& inputs, Clock::duration row_cost) = 0;

  const StageTraits traits;
};

/// The policy for a stage's task.
std::shared_ptr<StagePolicy> make_policy(const StageLayout& stage);

}  // namespace hr::flow
