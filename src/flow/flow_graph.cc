#include <utility>

#include "base/fail.h"
#include "flow/hosted.h"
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
  try {
    if (ports_->is_unwinding()) ports_->abandon();
    ports_->finish(std::nullopt);
    ports_->report_unfetched();
    ports_->join_threads(std::nullopt);
  } catch (...) {
    // The wait was interrupted. The threads own what they use, and end by themselves.
    ports_->abandon();
  }
}

bool flow::finish(FlowGraph& flow, Timeout patience) {
  Ports& ports = Access::runtime_of(flow);
  return ports.is_forked() || ports.finish(patience);
}

void flow::settle(FlowGraph& flow, Timeout patience) {
  Ports& ports = Access::runtime_of(flow);
  if (!ports.is_forked()) ports.settle(patience);
}

flow::Unfetched flow::peek_unfetched(FlowGraph& flow) {
  Ports& ports = Access::runtime_of(flow);
  return ports.is_forked() ? Unfetched() : ports.peek_unfetched();
}

void flow::report_unfetched(FlowGraph& flow) {
  Ports& ports = Access::runtime_of(flow);
  if (!ports.is_forked()) ports.report_unfetched();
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

}  // namespace hr
