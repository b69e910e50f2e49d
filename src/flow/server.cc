// A worker's side of a placed node.
#include <deque>

#include "base/trace_relay.h"
#include "flow/ledger.h"
#include "flow/scheduler.h"
#include "flow/workers.h"

namespace hr::flow {

class Service final : public Scheduler {
 public:
  Service(Layout layout, std::string label) : Scheduler(std::move(layout)), label_(std::move(label)) {
    for (Queue* queue : network_.outputs()) outputs_.add(*queue);
  }

  void watch_for(const Watch& wanted) {
    if (wanted.recording == watched_) return;
    if (std::exchange(watched_, wanted.recording) != 0) trace::stop();
    if (watched_ != 0) trace::start(wanted.switches, wanted.room);
  }

  void accept(std::vector<Request> requests) {
    for (Request& request : requests) {
      Tag tag = {.id = request.id};
      if (request.header) tag.edit().header = std::move(*request.header);
      if (request.error) tag.set_error(NodeError("", request.id, request.error));
      unanswered_.push_back(tag.shared);
      request.values.resize(layout_.inputs.size());
      unfed_.emplace_back(std::move(tag), std::move(request.values));
    }
    // No more is coming until these are answered, so a batch must not wait for it.
    unfed_.emplace_back(Tag{.kind = Tag::kFlush}, Messages(layout_.inputs.size()));
  }

  std::vector<Answer> collect(std::chrono::duration<double> patience) {
    constexpr auto kLongest = std::chrono::milliseconds(250);
    const Time soon = after(Clock::now(), patience), late = soon + kLongest;
    const auto most = static_cast<size_t>(layout_.outputs[0].capacity);
    std::vector<Answer> answers;
    for (Lock held = lock();;) {
      const Time now = Clock::now();
      feed(now), take(answers, now), feed(now);
      if (unanswered_.empty() || answers.size() >= most || now >= (answers.empty() ? late : soon))
        return answers;
      if (outputs_.ready()) continue;
      // Waking for each result would take a core from the function.
      const bool is_all_fed = unfed_.empty();
      sleep(held, is_all_fed && now < soon ? pressing_results_ : room_or_results_, now < soon ? soon : late);
    }
  }

  std::string report() {
    Report report;
    for (const auto& [name, counts] : stats().nodes) {
      const FlowStats::Node before = std::exchange(reported_[name], counts);
      report.nodes.push_back({name, counts.processed - before.processed, counts.failed - before.failed,
                              counts.skipped - before.skipped, counts.busy_s - before.busy_s,
                              std::string(counts.cache)});
    }
    if (watched_ != 0) report.events = sender_.take(watched_, label_, layout_.site.subject());
    ReportArchive<archive::Writer> out;
    archive::transfer(out, report);
    return std::move(out.written);
  }

 private:
  void feed(Time now) {
    for (; !unfed_.empty(); unfed_.pop_front()) {
      auto& [tag, values] = unfed_.front();
      if (!tag.is_control() && room_in(network_.inputs()) <= 0) break;
      network_.send(network_.inputs(), std::move(tag), values, now);
    }
    advance(now);
  }

  void take(std::vector<Answer>& answers, Time now) {
    Rows rows = {outputs_.queues().size()};
    network_.before_reading(outputs_, now);
    outputs_.take_up_to(INT64_MAX, rows);
    for (size_t row = 0; row < rows.size(); ++row) {
      const Tag& tag = rows.tags[row];
      if (tag.is_control()) continue;
      const std::span<Message> values = rows.at(row);
      Answer& answer = answers.emplace_back(tag.depth > 0);
      answer.values.assign(std::make_move_iterator(values.begin()), std::make_move_iterator(values.end()));
      if (tag.shared != unanswered_.front()) answer.header = tag.details().header;
      if (tag.kind == Tag::kFailed)
        answer.error = tag.details().error->cause(), answer.node = tag.details().error->node();
      if (!answer.is_part) unanswered_.pop_front();
    }
  }

  const std::string label_;
  Join outputs_;
  std::deque<std::pair<Tag, Messages>> unfed_;
  /// The details that each came with.
  std::deque<std::shared_ptr<const Details>> unanswered_;
  std::map<std::string, FlowStats::Node> reported_;
  uint64_t watched_ = 0;
  trace::Sender sender_;
};

Server::Server(const FlowOperator& node, const FlowOptions& options, std::string label)
    : service_(
          std::make_shared<Service>(make_layout(make_wiring({node}, options), options), std::move(label))) {
  cache::is_shared_by_workers = true;
}

void Server::watch(const Watch& watch) const { service_->watch_for(watch); }
void Server::start() const { service_->start(); }
void Server::accept(std::vector<Request> requests) const { service_->accept(std::move(requests)); }
std::vector<Answer> Server::collect(std::chrono::duration<double> patience) const {
  return service_->collect(patience);
}
std::string Server::report() const { return service_->report(); }
void Server::stop() const { service_->cancel(), service_->join_threads(std::nullopt); }

}  // namespace hr::flow
