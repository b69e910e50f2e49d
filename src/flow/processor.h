// What a stage does with its messages, apart from when and on which thread.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "flow/layout.h"
#include "flow/tag.h"

namespace hr::flow {

/// The rows that one replica takes at a time, and what it makes of them.
struct Work {
  Rows in, out;
  /// The rows of `out` that may be sent on while the work goes on. A processor that raises it must
  /// add no more rows than `in` has, so that `out` does not move.
  std::atomic<size_t> complete = 0;
  FlowStats::Node counts;
};

/// What a processor may ask of the flow that runs it.
class Context {
 public:
  virtual bool is_cancelled() const = 0;
  /// Adds a row to `work.out` and sends it on, waiting for room. Throws Error if the flow is cancelled.
  virtual void send_part(Work& work, Tag tag, std::span<Message> values) = 0;

 protected:
  ~Context() = default;
};

class Processor {
 public:
  virtual ~Processor() = default;
  /// Runs without the flow's lock. Errors go into tags.
  virtual void process(Work& work, Context& context) = 0;
  /// When it wants to be run again even without input.
  virtual Time deadline() const { return Time::max(); }
};

/// `object` is the replica's, if the function has one.
std::unique_ptr<Processor> make_call_processor(const StageLayout& stage, void* object);
std::unique_ptr<Processor> make_batch_processor(const StageLayout& stage, void* object);
std::unique_ptr<Processor> make_placed_processor(const StageLayout& stage, Worker& worker);
std::unique_ptr<Processor> make_window_processor(const StageLayout& stage);
std::unique_ptr<Processor> make_process_processor(const Process& process);
std::unique_ptr<Processor> make_gather_processor(const StageLayout& stage);

/// Inside a catch block: marks `tag` as failed at `stage` with the exception in hand.
void fail_tag(Tag& tag, const StageLayout& stage);

}  // namespace hr::flow
