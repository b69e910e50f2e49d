// The calls of a node whose replicas are workers. The messages that a replica takes cross together.
#include <algorithm>
#include <vector>

#include "base/fail.h"
#include "flow/stages/node_call.h"
#include "flow/stages/processors.h"
#include "flow/workers/workers.h"

namespace hr::flow {
namespace {

WorkerInput worker_input(const Tag& tag, std::span<const Message> values) {
  WorkerInput input = {.id = tag.id, .values = Messages(values.begin(), values.end())};
  if (tag.shared) input.header = tag.details().header;
  return input;
}

// Matches a worker's answers with the rows that were sent to it, which it answers in order.
class AnswerReader {
 public:
  AnswerReader(const StageLayout& stage, std::span<Work* const> works, Context& context)
      : stage_(stage), depth_(stage.input_depth()), works_(works), context_(context) {}

  bool is_done() const { return works_.empty(); }

  // Moves to the next row that was sent. Those without a value are passed on as they are.
  void find_next_row() {
    while (!is_done()) {
      if (row_ == work().in.size()) {
        if (works_.size() > 1) context_.send_complete_rows(work());
        works_ = works_.subspan(1);
        row_ = 0;
        continue;
      }
      Tag& tag = work().in.tags[row_];
      if (tag.has_value_at(depth_)) return;
      if (tag.is_message_at(depth_)) ++work().counts.skipped;
      ++row_;
      send(std::move(tag), {});
    }
  }

  bool is_current_row_unwanted() const { return !is_done() && work().in.tags[row_].is_unwanted(); }

  void read(WorkerAnswer answer) {
    HR_ASSERT(!is_done());
    Tag& input = work().in.tags[row_];
    Tag tag = input;
    if (answer.header) tag.edit().header = std::move(*answer.header);
    if (answer.error)
      tag.set_error(NodeError(answer.node.empty() ? stage_.name : answer.node, tag.id, answer.error));
    const bool has_values = answer.is_part || (!answer.error && !stage_.generates());
    answer.values.resize(has_values ? stage_.outputs : 0);
    if (answer.is_part) {
      input.had_parts = true;
      ++tag.depth;
      tag.had_parts = false;
      tag.edit().path.push_back(parts_);
      ++parts_;
      send(std::move(tag), answer.values);
      return;
    }
    if (answer.error && stage_.generates() && tag.is_unwanted()) {
      ++work().counts.skipped;
    } else if (answer.error) {
      ++work().counts.failed;
    } else {
      ++work().counts.processed;
    }
    ++row_;
    parts_ = 0;
    send(std::move(tag), answer.values);
    find_next_row();
  }

 private:
  Work& work() const { return *works_.front(); }

  void send(Tag tag, std::span<Message> values) const {
    if (stage_.generates()) {
      context_.send_part(work(), std::move(tag), values);
      return;
    }
    std::ranges::move(values, work().out.add(std::move(tag)).begin());
    work().complete.store(work().out.size(), std::memory_order_release);
  }

  const StageLayout& stage_;
  const int depth_;
  /// Those that still have a row without an answer.
  std::span<Work* const> works_;
  Context& context_;
  /// The first such row, and how many parts it has had.
  size_t row_ = 0;
  int64_t parts_ = 0;
};

class PlacedProcessor final : public Processor {
 public:
  PlacedProcessor(const StageLayout& stage, Worker& worker) : stage_(stage), worker_(worker) {}

  void process(Work& work, Context& context) override {
    Work* const only = &work;
    process_together({&only, 1}, context);
  }

  void process_together(std::span<Work* const> works, Context& context) override {
    const std::vector<WorkerInput> inputs = wanted_inputs(works);
    AnswerReader reader(stage_, works, context);
    try {
      reader.find_next_row();
      if (inputs.empty()) return;
      worker_.run(inputs, [&](WorkerAnswer answer) {
        if (answer.is_part && reader.is_current_row_unwanted()) {
          worker_.abandon();
        } else {
          reader.read(std::move(answer));
        }
      });
    } catch (const std::exception&) {
      fail_the_rest(reader, context);
    }
  }

 private:
  std::vector<WorkerInput> wanted_inputs(std::span<Work* const> works) const {
    const int depth = stage_.input_depth();
    std::vector<WorkerInput> inputs;
    for (Work* work : works) {
      for (size_t row = 0; row < work->in.size(); ++row) {
        Tag& tag = work->in.tags[row];
        tag.skip_if_unwanted(depth);
        if (tag.has_value_at(depth)) inputs.push_back(worker_input(tag, work->in.at(row)));
      }
    }
    return inputs;
  }

  // Inside a catch block. A fault in what carries the messages must not leave them unanswered.
  static void fail_the_rest(AnswerReader& reader, const Context& context) {
    const std::exception_ptr fault = std::current_exception();
    try {
      while (!reader.is_done() && !context.is_cancelled()) reader.read({.error = fault});
    } catch (const Error&) {
      HR_ASSERT(context.is_cancelled());
    }
  }

  const StageLayout& stage_;
  Worker& worker_;
};

}  // namespace

void NodeCall::run_on(Worker& worker) {
  WorkerAnswer answer;
  worker.run({worker_input(tag_, inputs_)}, [&](WorkerAnswer given) { answer = std::move(given); });
  if (answer.error) std::rethrow_exception(answer.error);
  if (answer.header) set_header(std::move(*answer.header));
  std::ranges::move(answer.values, outputs_.begin());
}

std::unique_ptr<Processor> make_placed_processor(const StageLayout& stage, Worker& worker) {
  return std::make_unique<PlacedProcessor>(stage, worker);
}

}  // namespace hr::flow
