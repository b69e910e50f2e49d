// The calls of a node whose replicas are workers. A turn's messages cross together.
#include "base/fail.h"
#include "flow/call.h"
#include "flow/workers.h"

namespace hr::flow {
namespace {

Request request_for(const Tag& tag, std::span<const Message> values) {
  return {tag.id,
          tag.shared ? std::optional(tag.details().header) : std::nullopt,
          {values.begin(), values.end()}};
}

class PlacedProcessor final : public Processor {
 public:
  PlacedProcessor(const StageLayout& stage, Worker& worker)
      : stage_(stage), worker_(worker), depth_(stage.input_depth()) {}

  void process(Work& work, Context& context) override {
    std::vector<Request> requests;
    for (size_t row = 0; row < work.in.size(); ++row) {
      work.in.tags[row].skip_if_unwanted(depth_);
      if (work.in.tags[row].has_value_at(depth_))
        requests.push_back(request_for(work.in.tags[row], work.in.at(row)));
    }
    row_ = 0, parts_ = 0;
    try {
      pass_on_valueless(work, context);
      if (!requests.empty()) worker_.run(requests, [&](Answer answer) { take(answer, work, context); });
    } catch (const std::exception&) {
      // A fault in what carries the messages must not leave them unanswered.
      while (row_ < work.in.size() && !context.is_cancelled()) {
        Answer failure = {.error = std::current_exception()};
        take_unless_cancelled(failure, work, context);
      }
    }
  }

 private:
  void send(Tag tag, std::span<Message> values, Work& work, Context& context) const {
    if (stage_.generates()) return context.send_part(work, std::move(tag), values);
    std::ranges::move(values, work.out.add(std::move(tag)).begin());
    work.complete.store(work.out.size(), std::memory_order_release);
  }

  void pass_on_valueless(Work& work, Context& context) {
    for (; row_ < work.in.size() && !work.in.tags[row_].has_value_at(depth_); ++row_) {
      Tag& tag = work.in.tags[row_];
      work.counts.skipped += tag.is_message_at(depth_) ? 1 : 0;
      send(std::move(tag), {}, work, context);
    }
  }

  void take(Answer& answer, Work& work, Context& context) {
    Tag& own = work.in.tags.at(row_);
    Tag tag = own;
    if (answer.header) tag.edit().header = std::move(*answer.header);
    if (answer.error)
      tag.set_error(NodeError(answer.node.empty() ? stage_.name : answer.node, tag.id, answer.error));
    answer.values.resize(answer.is_part || (!answer.error && !stage_.generates()) ? stage_.outputs : 0);
    if (answer.is_part) {
      ++tag.depth, tag.had_parts = false, own.had_parts = true;
      tag.edit().path.push_back(parts_++);
      return send(std::move(tag), answer.values, work, context);
    }
    ++(answer.error ? work.counts.failed : work.counts.processed);
    ++row_, parts_ = 0;
    send(std::move(tag), answer.values, work, context);
    pass_on_valueless(work, context);
  }

  void take_unless_cancelled(Answer& answer, Work& work, Context& context) {
    try {
      take(answer, work, context);
    } catch (const Error&) {
      HR_ASSERT(context.is_cancelled());
    }
  }

  const StageLayout& stage_;
  Worker& worker_;
  const int depth_;
  /// The first that has no answer yet, and how many parts it has had.
  size_t row_ = 0;
  int64_t parts_ = 0;
};

}  // namespace

void Call::run_on(Worker& worker) {
  Answer answer;
  worker.run({request_for(tag_, inputs_)}, [&](Answer given) { answer = std::move(given); });
  if (answer.error) std::rethrow_exception(answer.error);
  if (answer.header) set_header(std::move(*answer.header));
  std::ranges::move(answer.values, outputs_.begin());
}

std::unique_ptr<Processor> make_placed_processor(const StageLayout& stage, Worker& worker) {
  return std::make_unique<PlacedProcessor>(stage, worker);
}

}  // namespace hr::flow
