// Ten stages that do nothing, in Headrace and in oneTBB's flow graph. Prints JSON.
#include <headrace/headrace.h>
#include <oneapi/tbb/flow_graph.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <deque>
#include <functional>
#include <ranges>
#include <thread>

namespace {

constexpr int kStages = 10, kDepth = 128, kRounds = 7, kTrips = 2000;
constexpr int64_t kMessages = 300000;

double seconds_of(const std::function<void()>& action) {
  const auto started = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

struct Figures {
  double rate, round_trip;
};

// `pass(n)` sends the numbers below n through, and gives the sum of what came out.
Figures measure(const std::function<int64_t(int64_t)>& pass, const std::function<void()>& round_trip) {
  int64_t sum = 0;
  const double seconds = seconds_of([&] { sum = pass(kMessages); });
  if (sum != kMessages * (kMessages - 1) / 2) throw std::runtime_error("messages were lost");
  std::vector<double> trips(kTrips);
  for (double& trip : trips) trip = seconds_of(round_trip);
  return {kMessages / seconds, median(trips)};
}

int64_t sum_of(hr::FlowGraph::Mapping results) {
  int64_t sum = 0;
  for (const hr::Result& result : results) sum += result.values()[0].as<int64_t>();
  return sum;
}

int64_t from_range(hr::FlowGraph& flow, int64_t count) {
  const auto numbers = std::views::iota(int64_t{0}, count);
  return sum_of(flow.map(numbers));
}

// A function may block, so `map` calls it on a thread of its own.
int64_t from_function(hr::FlowGraph& flow, int64_t count) {
  int64_t next = 0;
  return sum_of(flow.map(
      [&] { return next < count ? std::optional(hr::Messages{hr::Message::of(next++)}) : std::nullopt; }));
}

// Both sides carry the same payload: a shared, immutable value.
template <int64_t (*kPass)(hr::FlowGraph&, int64_t)>
Figures with_headrace() {
  hr::FlowOperator value = hr::FlowData("numbers");
  for (int i = 0; i < kStages; ++i)
    value = hr::FlowNode(hr::FunctionPp([](const hr::Message& message) { return message; }))(value);
  hr::FlowGraph flow({value}, {.queue_depth = kDepth});
  const auto pass = [&](int64_t count) { return kPass(flow, count); };
  return measure(pass, [&] {
    flow.feed({hr::Message::of(int64_t{0})});
    flow.fetch();
  });
}

template <class Policy>
Figures with_tbb() {
  using namespace tbb::flow;
  graph flow;
  int64_t next = 0, count = 0, sum = 0;
  input_node<hr::Message> source(flow, [&](tbb::flow_control& control) {
    if (next >= count) control.stop();
    return hr::Message::of(next++);
  });
  // Its queues have no bound, so a limiter allows as many messages in flight as Headrace's queues hold.
  limiter_node<hr::Message> limiter(flow, kDepth * (kStages + 1));
  std::deque<function_node<hr::Message, hr::Message, Policy>> stages;
  for (int i = 0; i < kStages; ++i)
    stages.emplace_back(flow, serial, [](const hr::Message& message) noexcept { return message; });
  function_node<hr::Message, continue_msg, Policy> sink(flow, serial,
                                                        [&](const hr::Message& message) noexcept {
                                                          sum += message.as<int64_t>();
                                                          return continue_msg();
                                                        });
  make_edge(source, limiter);
  make_edge(limiter, stages.front());
  for (int i = 1; i < kStages; ++i) make_edge(stages[i - 1], stages[i]);
  make_edge(stages.back(), sink);
  make_edge(sink, limiter.decrementer());
  const auto pass = [&](int64_t messages) {
    count = messages;
    source.activate();
    flow.wait_for_all();
    return sum;
  };
  return measure(pass, [&] {
    limiter.try_put(hr::Message::of(int64_t{0}));
    flow.wait_for_all();
  });
}

}  // namespace

int main() {
  const std::pair<const char*, Figures (*)()> contenders[] = {
      {"Headrace", with_headrace<from_range>},
      {"Headrace, from a function", with_headrace<from_function>},
      {"oneTBB flow graph, default nodes", with_tbb<tbb::flow::queueing>},
      {"oneTBB flow graph, lightweight nodes", with_tbb<tbb::flow::queueing_lightweight>}};
  std::vector<double> rates[std::size(contenders)], trips[std::size(contenders)];
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < std::size(contenders); ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      const Figures figures = contenders[i].second();
      rates[i].push_back(figures.rate);
      trips[i].push_back(figures.round_trip);
    }
  }
  for (size_t i = 0; i < std::size(contenders); ++i) {
    std::printf("%s\"%s\": {\"rate\": %.0f, \"round_trip_us\": %.2f}", i == 0 ? "{" : ",\n ",
                contenders[i].first, median(rates[i]), median(trips[i]) * 1e6);
  }
  std::puts("}");
}
