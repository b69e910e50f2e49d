// FlowGraph::map, and the thread that reads a source which may block.
#include <pthread.h>

#include <system_error>
#include <utility>

#include "base/fail.h"
#include "flow/callers/frontend.h"
#include "flow/callers/results.h"
#include "flow/embedding.h"

namespace hr {
namespace flow {
namespace {

// Items are fed together only if they come within this time, so that a slow source's are not kept waiting.
constexpr std::chrono::microseconds kTimeToGroupItems(20);

trace::Span source_span(const Frontend& frontend) {
  return {trace::kQueues, [&] { return frontend.layout().site.event(trace::Kind::kSource, "source"); }};
}

std::optional<Messages> next_item(const Frontend& frontend, const ItemSource& source) {
  const trace::Span span = source_span(frontend);
  std::optional<Messages> item = source.next();
  if (item) frontend.check_count(*item);
  return item;
}

void read_while_wanted(Frontend& frontend, MapState& map, const ItemSource& source) {
  int64_t room = 0;
  Time feed_at;
  try {
    while (std::optional<Messages> item = next_item(frontend, source)) {
      if (room > 0 && Clock::now() < feed_at && map.inbox.try_add(*item)) {
        --room;
        continue;
      }
      const std::optional<int64_t> room_left = frontend.offer(map, std::move(*item));
      if (!room_left) return;
      room = *room_left;
      feed_at = Clock::now() + kTimeToGroupItems;
    }
    frontend.end_source(map, nullptr, /*is_interrupted=*/false);
  } catch (const Interruption&) {
    frontend.end_source(map, std::current_exception(), /*is_interrupted=*/true);
  } catch (...) {
    // A thread that is being ended unwinds with a foreign exception, which must not be swallowed.
    if (!std::current_exception()) throw;
    frontend.end_source(map, std::current_exception(), /*is_interrupted=*/false);
  }
}

void run_reader(Frontend& frontend, MapState& map, ItemSource& source) {
  pthread_setname_np(pthread_self(), "headrace-source");
  const auto in_call_scope = [&](const InterruptScope::Action& action) {
    if (source.around_calls) {
      source.around_calls(action);
    } else {
      action();
    }
  };
  const auto read = [&] {
    const InterruptScope scope([&] {
      if (map.has_left && !source.launch) fail<Error>("the map was dropped");
    });
    read_while_wanted(frontend, map, source);
  };
  while (frontend.await_demand(map)) in_call_scope(read);
  in_call_scope([&] { source.next = nullptr; });
}

class AwaitedScope {
 public:
  explicit AwaitedScope(MapState& map) : map_(map) { map_.is_awaited = true; }
  ~AwaitedScope() { map_.is_awaited = false; }

 private:
  MapState& map_;
};

}  // namespace
}  // namespace flow

struct FlowGraph::Mapping::State {
  State(std::shared_ptr<flow::Frontend> frontend, flow::ItemSource source)
      : frontend(std::move(frontend)), source(std::move(source)) {
    map->has_reader = this->source.may_block;
  }

  // The reader ends only when the map is left.
  ~State() {
    if (frontend->is_forked()) {
      if (reader.joinable()) reader.detach();
      return;
    }
    frontend->leave(*map);
    if (reader.joinable()) InterruptScope::sleep([&] { reader.join(); });
  }

  void start_reader() {
    is_reader_started = true;
    const auto launch = source.launch;
    auto body = [frontend = frontend, map = map, source = std::move(source)]() mutable {
      flow::run_reader(*frontend, *map, source);
    };
    if (launch) {
      launch(std::move(body));
      return;
    }
    try {
      reader = std::thread(std::move(body));
    } catch (const std::system_error& error) {
      has_ended = true;
      fail<Error>("the thread for the source of a map could not start (", error.what(), ")");
    }
  }

  void read_on_this_thread() {
    const trace::Span span = flow::source_span(*frontend);
    const flow::Time deadline = flow::Clock::now() + flow::kTimeToGroupItems;
    try {
      do {
        std::optional<Messages> values = source.next();
        map->is_source_done = !values;
        if (!values) return;
        frontend->check_count(*values);
        map->pending.push_back(std::move(*values));
      } while (std::ssize(map->pending) < map->room && flow::Clock::now() < deadline);
    } catch (const Interruption&) {
      throw;
    } catch (const std::exception&) {
      map->source_error = std::current_exception();
      map->is_source_done = true;
    }
  }

  // Gives false at the end.
  bool take_results() {
    results.clear();
    results_given = 0;
    if (has_ended) return false;
    if (map->has_reader && !is_reader_started) start_reader();
    const flow::AwaitedScope awaited(*map);
    while (frontend->step_map(*map, results)) {
      if (results.size() > 0) return true;
      read_on_this_thread();
    }
    has_ended = true;
    // Leaving keeps the reader from the error, if the flow was cancelled while it was in the source.
    frontend->leave(*map);
    if (map->source_error) std::rethrow_exception(std::exchange(map->source_error, nullptr));
    return false;
  }

  const std::shared_ptr<flow::Frontend> frontend;
  flow::ItemSource source;
  const std::shared_ptr<flow::MapState> map = std::make_shared<flow::MapState>();
  std::thread reader;
  flow::Rows results;
  size_t results_given = 0;
  bool is_reader_started = false;
  bool has_ended = false;
};

FlowGraph::Mapping flow::Access::map(FlowGraph& flow, ItemSource source) {
  return FlowGraph::Mapping(std::make_unique<FlowGraph::Mapping::State>(flow.frontend_, std::move(source)));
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
                   [&] { return state.frontend->layout().site.event(trace::Kind::kFetch, "FlowGraph.map"); });
  if (state.results_given == state.results.size() && !state.take_results()) return std::nullopt;
  const size_t row = state.results_given;
  ++state.results_given;
  if (trace::Event* event = span.event()) event->a = state.results.tags[row].id;
  return flow::to_result(state.results, row);
}

}  // namespace hr
