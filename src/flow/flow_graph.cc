#include <utility>

#include "base/fail.h"
#include "flow/ports.h"

namespace hr {

using flow::Ports;

const Messages& Result::values() const {
  if (error) throw NodeError(*error);
  return values_;
}

FlowGraph::FlowGraph(const std::vector<FlowOperator>& outputs, const FlowOptions& options)
    : wiring_(std::make_shared<const flow::Wiring>(flow::make_wiring(outputs, options))),
      ports_(std::make_shared<Ports>(flow::make_layout(*wiring_, options))) {}

FlowGraph::~FlowGraph() {
  if (!ports_ || ports_->is_forked()) return;
  ports_->abandon();
  try {
    ports_->join_threads(std::nullopt);
  } catch (...) {
    // The wait was interrupted. The threads own what they use, and end by themselves.
  }
}

size_t FlowGraph::input_count() const { return wiring_->inputs.size(); }
size_t FlowGraph::output_count() const { return wiring_->outputs.size(); }

void FlowGraph::start() { ports_->start(); }
int64_t FlowGraph::feed(Messages values, const FeedOptions& options) {
  return ports_->feed(Ports::kWhole, values, options);
}
std::optional<Result> FlowGraph::fetch(Timeout timeout) { return ports_->fetch(Ports::kWhole, timeout); }
void FlowGraph::close() { ports_->close(Ports::kWhole); }
int64_t FlowGraph::cancel() { return ports_->is_forked() ? 0 : ports_->abandon(); }
bool FlowGraph::join(Timeout timeout) { return ports_->is_forked() || ports_->join_threads(timeout); }
void FlowGraph::notify_once(std::weak_ptr<const std::function<void()>> wake) {
  ports_->notify_once(std::move(wake));
}
FlowStats FlowGraph::stats() const { return ports_->stats(); }

FlowGraph::Input FlowGraph::input(size_t index) const {
  if (index >= input_count())
    fail<InputError>("the flow has ", count_of(input_count(), "input"), ", so there is no input ", index);
  Input port;
  port.ports_ = ports_, port.index_ = index;
  return port;
}

FlowGraph::Output FlowGraph::output(size_t index) const {
  if (index >= output_count())
    fail<InputError>("the flow has ", count_of(output_count(), "output"), ", so there is no output ", index);
  Output port;
  port.ports_ = ports_, port.index_ = index;
  return port;
}

int64_t FlowGraph::Input::feed(Message value, const FeedOptions& options) const {
  return ports_->feed(index_, {&value, 1}, options);
}
void FlowGraph::Input::close() const { ports_->close(index_); }
std::optional<Result> FlowGraph::Output::fetch(Timeout timeout) const {
  return ports_->fetch(index_, timeout);
}

struct FlowGraph::Mapping::State {
  std::shared_ptr<Ports> ports;
  std::function<std::optional<Messages>()> source;
  Ports::Pass pass;
  size_t results_given = 0;
  bool is_source_done = false;
  std::exception_ptr source_error;

  // Takes several items only while they come at once, so that a slow source's are not kept waiting.
  void refill() {
    const trace::Span span(trace::kQueues,
                           [&] { return ports->layout().site.event(trace::Kind::kSource, "source"); });
    const flow::Time deadline = flow::Clock::now() + std::chrono::microseconds(20);
    try {
      do {
        std::optional<Messages> values = source();
        is_source_done = !values;
        if (is_source_done) return;
        ports->check_count(*values);
        pass.pending.push_back(std::move(*values));
      } while (std::ssize(pass.pending) < pass.room && flow::Clock::now() < deadline);
    } catch (const Interruption&) {
      throw;
    } catch (const std::exception&) {
      source_error = std::current_exception();
      is_source_done = true;
    }
  }
};

FlowGraph::Mapping FlowGraph::map(std::function<std::optional<Messages>()> source) {
  return Mapping(std::make_unique<Mapping::State>(Mapping::State{ports_, std::move(source)}));
}

FlowGraph::Mapping::Mapping(std::unique_ptr<State> state) : state_(std::move(state)) {}
FlowGraph::Mapping::Mapping(Mapping&&) noexcept = default;

FlowGraph::Mapping::~Mapping() {
  if (state_ && state_->pass.first_id > 0 && !state_->pass.has_ended && !state_->ports->is_forked())
    state_->ports->end_pass(state_->pass, /*discard=*/true);
}

std::optional<Result> FlowGraph::Mapping::next() {
  State& state = *state_;
  Ports::Pass& pass = state.pass;
  trace::Span span(trace::kQueues,
                   [&] { return state.ports->layout().site.event(trace::Kind::kFetch, "FlowGraph.map"); });
  while (state.results_given == pass.results.size()) {
    const bool was_idle = pass.results.size() == 0;
    pass.results.clear();
    state.results_given = 0;
    if (pass.has_ended && state.source_error)
      std::rethrow_exception(std::exchange(state.source_error, nullptr));
    if (pass.has_ended) return std::nullopt;
    // The source may block, so it is asked only when no result is waiting.
    if (was_idle && pass.pending.empty() && !state.is_source_done) state.refill();
    if (pass.pending.empty() && state.is_source_done) state.ports->end_pass(pass, /*discard=*/false);
    state.ports->exchange(pass);
  }
  if (trace::Event* event = span.event()) event->a = pass.results.tags[state.results_given].id;
  return Ports::to_result(pass.results, state.results_given++);
}

}  // namespace hr
