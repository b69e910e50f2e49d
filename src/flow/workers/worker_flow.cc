// A worker's side of a placed node.
#include <deque>
#include <iterator>
#include <map>
#include <utility>

#include "base/trace_relay.h"
#include "flow/runtime/scheduler.h"
#include "flow/workers/reports.h"
#include "flow/workers/workers.h"

namespace hr::flow {

class WorkerScheduler final : public Scheduler {
 public:
  WorkerScheduler(Layout layout, std::string label)
      : Scheduler(std::move(layout)), label_(std::move(label)), lane_(network_.ordered_lane()) {}

  void record(const Recording& wanted) {
    if (wanted.id == recording_) return;
    if (recording_ != 0) trace::stop();
    recording_ = wanted.id;
    if (recording_ != 0) trace::start(wanted.switches, wanted.room);
  }

  void accept(std::vector<WorkerInput> inputs) {
    caller_ = std::make_shared<Caller>();
    for (WorkerInput& input : inputs) {
      Tag tag = {.id = input.id, .caller = caller_.get()};
      if (input.header) tag.edit().header = std::move(*input.header);
      if (input.error) tag.set_error(NodeError("", input.id, input.error));
      unanswered_.push_back(tag.shared);
      input.values.resize(layout_.inputs.size());
      unfed_.emplace_back(std::move(tag), std::move(input.values));
    }
    // No more is coming until these are answered, so a batch must not wait for it.
    Tag flush = {.kind = Tag::kFlush, .caller = caller_.get()};
    flush.edit().flushed_caller = caller_;
    unfed_.emplace_back(std::move(flush), Messages(layout_.inputs.size()));
  }

  void abandon() const { caller_->has_left = true; }

  std::vector<WorkerAnswer> collect(std::chrono::duration<double> linger) {
    constexpr auto kLongestWaitForAny = std::chrono::milliseconds(250);
    const Time linger_until = after(Clock::now(), linger);
    const Time give_up_at = linger_until + kLongestWaitForAny;
    const auto most = static_cast<size_t>(layout_.outputs[0].capacity);
    std::vector<WorkerAnswer> answers;
    Lock held = lock();
    while (true) {
      const Time now = Clock::now();
      feed(now);
      take(answers, now);
      feed(now);
      const Time deadline = answers.empty() ? give_up_at : linger_until;
      if (unanswered_.empty() || answers.size() >= most || now >= deadline) return answers;
      if (lane_.outputs.ready()) continue;
      if (now >= linger_until) {
        sleep(held, room_or_results_, give_up_at);
      } else {
        // Waking for each result would take a core from the function.
        sleep(held, unfed_.empty() ? urgent_results_ : room_or_results_, linger_until);
      }
    }
  }

  std::string report() {
    WorkerReport report;
    for (const auto& [name, counts] : stats().nodes) {
      const FlowStats::Node before = std::exchange(reported_[name], counts);
      report.nodes.push_back({name, counts.processed - before.processed, counts.failed - before.failed,
                              counts.skipped - before.skipped, counts.busy_s - before.busy_s,
                              std::string(counts.cache)});
    }
    if (recording_ != 0) report.events = sender_.take(recording_, label_, layout_.site.subject());
    ReportArchive<archive::Writer> out;
    archive::transfer(out, report);
    return std::move(out.written);
  }

 private:
  void feed(Time now) {
    for (; !unfed_.empty(); unfed_.pop_front()) {
      auto& [tag, values] = unfed_.front();
      if (!tag.is_control() && room_in(lane_.inputs) <= 0) break;
      network_.send(lane_.inputs, std::move(tag), values, now);
    }
    advance(now);
  }

  void take(std::vector<WorkerAnswer>& answers, Time now) {
    Rows rows = {layout_.outputs.size()};
    network_.before_reading(lane_.outputs, now);
    lane_.outputs.take_up_to(INT64_MAX, rows);
    for (size_t row = 0; row < rows.size(); ++row) {
      const Tag& tag = rows.tags[row];
      if (tag.is_control()) continue;
      const std::span<Message> values = rows.at(row);
      WorkerAnswer& answer = answers.emplace_back();
      answer.is_part = tag.depth > 0;
      answer.values.assign(std::make_move_iterator(values.begin()), std::make_move_iterator(values.end()));
      if (tag.shared != unanswered_.front()) answer.header = tag.details().header;
      if (tag.kind == Tag::kFailed) {
        answer.error = tag.details().error->cause();
        answer.node = tag.details().error->node();
      }
      if (!answer.is_part) unanswered_.pop_front();
    }
  }

  const std::string label_;
  Lane& lane_;
  /// Of the inputs that were last accepted.
  std::shared_ptr<Caller> caller_ = std::make_shared<Caller>();
  std::deque<std::pair<Tag, Messages>> unfed_;
  /// The details that each came with.
  std::deque<std::shared_ptr<const Details>> unanswered_;
  std::map<std::string, FlowStats::Node> reported_;
  uint64_t recording_ = 0;
  trace::Sender sender_;
};

WorkerFlow::WorkerFlow(const FlowOperator& node, const FlowOptions& options, std::string label)
    : scheduler_(std::make_shared<WorkerScheduler>(make_layout(make_wiring({node}, options), options),
                                                   std::move(label))) {
  cache::is_shared_by_workers = true;
}

void WorkerFlow::record(const Recording& recording) const { scheduler_->record(recording); }
void WorkerFlow::start() const { scheduler_->start(); }
void WorkerFlow::accept(std::vector<WorkerInput> inputs) const { scheduler_->accept(std::move(inputs)); }
std::vector<WorkerAnswer> WorkerFlow::collect(std::chrono::duration<double> linger) const {
  return scheduler_->collect(linger);
}
void WorkerFlow::abandon() const { scheduler_->abandon(); }
std::string WorkerFlow::report() const { return scheduler_->report(); }
void WorkerFlow::stop() const {
  scheduler_->cancel();
  scheduler_->join_threads(std::nullopt);
}

}  // namespace hr::flow
