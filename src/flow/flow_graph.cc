#include <utility>

#include "base/fail.h"
#include "flow/callers/frontend.h"
#include "flow/embedding.h"

namespace hr {

using flow::Frontend;

FlowGraph::FlowGraph(const std::vector<FlowOperator>& outputs, const FlowOptions& options)
    : wiring_(std::make_shared<const flow::Wiring>(flow::make_wiring(outputs, options))),
      frontend_(std::make_shared<Frontend>(flow::make_layout(*wiring_, options))) {}

FlowGraph::~FlowGraph() {
  if (!frontend_ || frontend_->is_forked()) return;
  try {
    if (frontend_->is_unwinding()) frontend_->abandon();
    frontend_->finish(std::nullopt);
    frontend_->report_unfetched();
    frontend_->join_threads(std::nullopt);
  } catch (...) {
    // The wait was interrupted. The threads own what they use, and end by themselves.
    frontend_->abandon();
  }
}

bool flow::finish(FlowGraph& flow, Timeout stall_timeout) {
  Frontend& frontend = Access::frontend_of(flow);
  return frontend.is_forked() || frontend.finish(stall_timeout);
}

void flow::await_answers(FlowGraph& flow, Timeout stall_timeout) {
  Frontend& frontend = Access::frontend_of(flow);
  if (!frontend.is_forked()) frontend.await_answers(stall_timeout);
}

ResultFuture flow::submit(FlowGraph& flow, Messages values, SubmitOptions options, ServerTerms terms) {
  return Access::frontend_of(flow).submit(std::move(values), std::move(options), terms);
}

bool flow::takes_requests(FlowGraph& flow) { return Access::frontend_of(flow).takes_requests(); }

bool flow::is_own_thread(const FlowGraph& flow) { return Access::frontend_of(flow).is_own_thread(); }

const flow::Layout& flow::layout_of(const FlowGraph& flow) { return Access::frontend_of(flow).layout(); }

flow::Unfetched flow::peek_unfetched(FlowGraph& flow) {
  Frontend& frontend = Access::frontend_of(flow);
  return frontend.is_forked() ? Unfetched() : frontend.peek_unfetched();
}

void flow::report_unfetched(FlowGraph& flow) {
  Frontend& frontend = Access::frontend_of(flow);
  if (!frontend.is_forked()) frontend.report_unfetched();
}

size_t FlowGraph::input_count() const { return wiring_->inputs.size(); }
size_t FlowGraph::output_count() const { return wiring_->outputs.size(); }

void FlowGraph::start() { frontend_->start(); }
int64_t FlowGraph::feed(Messages values, const FeedOptions& options) {
  return frontend_->feed(Frontend::kWhole, values, options);
}
std::optional<Result> FlowGraph::fetch(Timeout timeout) {
  return frontend_->fetch(Frontend::kWhole, timeout);
}
ResultFuture FlowGraph::submit(Messages values, SubmitOptions options) {
  return frontend_->submit(std::move(values), std::move(options));
}
void FlowGraph::close() { frontend_->close(Frontend::kWhole); }
int64_t FlowGraph::cancel() { return frontend_->is_forked() ? 0 : frontend_->abandon(); }
bool FlowGraph::join(Timeout timeout) { return frontend_->is_forked() || frontend_->join_threads(timeout); }
void FlowGraph::notify_once(std::weak_ptr<const std::function<void()>> wake) {
  frontend_->notify_once(std::move(wake));
}
FlowStats FlowGraph::stats() const { return frontend_->stats(); }

FlowGraph::Input FlowGraph::input(size_t index) const {
  if (index >= input_count())
    fail<InputError>("the flow has ", count_of(input_count(), "input"), ", so there is no input ", index);
  Input port;
  port.frontend_ = frontend_;
  port.index_ = index;
  return port;
}

FlowGraph::Output FlowGraph::output(size_t index) const {
  if (index >= output_count())
    fail<InputError>("the flow has ", count_of(output_count(), "output"), ", so there is no output ", index);
  Output port;
  port.frontend_ = frontend_;
  port.index_ = index;
  return port;
}

int64_t FlowGraph::Input::feed(Message value, const FeedOptions& options) const {
  return frontend_->feed(index_, {&value, 1}, options);
}
void FlowGraph::Input::close() const { frontend_->close(index_); }
std::optional<Result> FlowGraph::Output::fetch(Timeout timeout) const {
  return frontend_->fetch(index_, timeout);
}

}  // namespace hr
