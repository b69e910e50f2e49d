// FlowGraph::map, and the thread that reads a source which may block.
#include <pthread.h>

#include <utility>

#include "base/fail.h"
#include "flow/hosted.h"
#include "flow/ports.h"

namespace hr {
namespace flow {
namespace {

std::optional<Messages> next_item(const Ports& ports, const ItemSource& source) {
  const trace::Span span(trace::kQueues,
                         [&] { return ports.layout().site.event(trace::Kind::kSource, "source"); });
  std::optional<Messages> item = source.next();
  if (item) ports.check_count(*item);
  return item;
}

// Each item is fed before the next is asked for, since any call may be the one that blocks.
void read_while_wanted(Ports& ports, Pass& pass, const ItemSource& source) {
  try {
    while (std::optional<Messages> item = next_item(ports, source)) {
      if (!ports.offer(pass, std::move(*item))) return;
    }
    ports.end_source(pass, nullptr, false);
  } catch (const Interruption&) {
    ports.end_source(pass, std::current_exception(), true);
  } catch (...) {
    // A thread that is being ended unwinds with a foreign exception, which must not be swallowed.
    if (!std::current_exception()) throw;
    ports.end_source(pass, std::current_exception(), false);
  }
}

void serve_requests(Ports& ports, Pass& pass, ItemSource& source) {
  pthread_setname_np(pthread_self(), "headrace-source");
  const auto around = [&](const InterruptScope::Action& action) {
    source.around_calls ? source.around_calls(action) : action();
  };
  const auto read = [&] {
    const InterruptScope scope([&] {
      if (pass.has_left && !source.launch) fail<Error>("the map was dropped");
    });
    read_while_wanted(ports, pass, source);
  };
  while (ports.await_request(pass)) around(read);
  around([&] { source.next = nullptr; });
}

}  // namespace
}  // namespace flow

struct FlowGraph::Mapping::State {
  State(std::shared_ptr<flow::Ports> ports, flow::ItemSource source)
      : ports(std::move(ports)), source(std::move(source)) {
    pass->has_reader = this->source.may_block;
  }

  // The reader ends only when the pass is left.
  ~State() {
    if (ports->is_forked()) {
      if (reader.joinable()) reader.detach();
      return;
    }
    ports->leave(*pass);
    if (reader.joinable()) InterruptScope::sleep([&] { reader.join(); });
  }

  void start_reader() {
    is_reader_started = true;
    const auto launch = source.launch;
    auto task = [ports = ports, pass = pass, source = std::move(source)]() mutable {
      flow::serve_requests(*ports, *pass, source);
    };
    if (launch) return launch(std::move(task));
    try {
      reader = std::thread(std::move(task));
    } catch (const std::system_error& error) {
      has_ended = true;
      fail<Error>("the thread for the source of a map could not start (", error.what(), ")");
    }
  }

  // Takes several items only while they come at once, so that a slow source's are not kept waiting.
  void read_in_place() {
    const trace::Span span(trace::kQueues,
                           [&] { return ports->layout().site.event(trace::Kind::kSource, "source"); });
    const flow::Time deadline = flow::Clock::now() + std::chrono::microseconds(20);
    try {
      do {
        std::optional<Messages> values = source.next();
        pass->is_source_done = !values;
        if (!values) return;
        ports->check_count(*values);
        pass->pending.push_back(std::move(*values));
      } while (std::ssize(pass->pending) < pass->room && flow::Clock::now() < deadline);
    } catch (const Interruption&) {
      throw;
    } catch (const std::exception&) {
      pass->source_error = std::current_exception();
      pass->is_source_done = true;
    }
  }

  // Gives false at the end.
  bool take_results() {
    results.clear();
    results_given = 0;
    if (has_ended) return false;
    if (pass->has_reader && !is_reader_started) start_reader();
    pass->is_awaited = true;
    const std::unique_ptr<flow::Pass, void (*)(flow::Pass*)> awaited(
        pass.get(), [](flow::Pass* left) { left->is_awaited = false; });
    while (ports->exchange(*pass, results)) {
      if (results.size() > 0) return true;
      read_in_place();
    }
    has_ended = true;
    // Leaving keeps the reader from the error, if the flow was cancelled while it was in the source.
    ports->leave(*pass);
    if (pass->source_error) std::rethrow_exception(std::exchange(pass->source_error, nullptr));
    return false;
  }

  const std::shared_ptr<flow::Ports> ports;
  flow::ItemSource source;
  const std::shared_ptr<flow::Pass> pass = std::make_shared<flow::Pass>();
  std::thread reader;
  flow::Rows results;
  size_t results_given = 0;
  bool is_reader_started = false, has_ended = false;
};

FlowGraph::Mapping flow::Access::map(FlowGraph& flow, ItemSource source) {
  return FlowGraph::Mapping(std::make_unique<FlowGraph::Mapping::State>(flow.ports_, std::move(source)));
}

FlowGraph::Mapping flow::map_source(FlowGraph& flow, ItemSource source) {
  return Access::map(flow, std::move(source));
}

FlowGraph::Mapping FlowGraph::map(std::function<std::optional<Messages>()> source) {
  return flow::Access::map(*this, {.next = std::move(source), .may_block = true});
}

FlowGraph::Mapping FlowGraph::map_in_place(std::function<std::optional<Messages>()> source) {
  return flow::Access::map(*this, {.next = std::move(source)});
}

FlowGraph::Mapping::Mapping(std::unique_ptr<State> state) : state_(std::move(state)) {}
FlowGraph::Mapping::Mapping(Mapping&&) noexcept = default;
FlowGraph::Mapping::~Mapping() = default;

std::optional<Result> FlowGraph::Mapping::next() {
  State& state = *state_;
  trace::Span span(trace::kQueues,
                   [&] { return state.ports->layout().site.event(trace::Kind::kFetch, "FlowGraph.map"); });
  if (state.results_given == state.results.size() && !state.take_results()) return std::nullopt;
  if (trace::Event* event = span.event()) event->a = state.results.tags[state.results_given].id;
  return flow::Ports::to_result(state.results, state.results_given++);
}

}  // namespace hr
