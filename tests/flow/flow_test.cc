// The C++ API and its races. The Python tests go through the features one by one.
#include <future>
#include <latch>
#include <thread>

#include "headrace/headrace.h"
#include "support.h"

namespace hr {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

Message number(int64_t value) { return Message::of(value); }
int64_t number_in(const std::optional<Result>& result) { return result.value().values()[0].as<int64_t>(); }
FunctionPp identity() {
  return FunctionPp([](const Message& x) { return x; });
}

TEST(Flow, PassesTensorsWithoutCopiesAndReadOnly) {
  const FlowData data("x");
  const auto check = [](FlowCall& call) {
    Tensor shared = call.input(0).tensor();
    EXPECT_THROW(shared.mutable_data(), InputError);
    call.emit(shared, "second");
  };
  FlowGraph flow({FlowNode(FunctionPp(check), {.outputs = 2})(FlowNode(identity())(data))});
  const Tensor tensor = Tensor::of<float>({1, 2}).read_only();
  flow.feed({tensor});
  const Result result = flow.fetch().value();
  EXPECT_EQ(result.values()[0].tensor().data(), tensor.data());
  EXPECT_EQ(result.values()[1].as<std::string>(), "second");
}

TEST(Flow, CopiesATensorOnlyIfItsSenderCouldChangeIt) {
  Tensor fed = Tensor::zeros(DType::kFloat32, {1});
  Tensor scratch = fed.clone();
  float borrowed = 0;
  const auto add = [&](const Message& a, const Message& b) {
    scratch.mutable_values<float>()[0] = a.tensor().values<float>()[0] + b.tensor().values<float>()[0];
    return scratch;
  };
  const FlowData a("a"), b("b");
  FlowGraph flow({FlowNode(FunctionPp(add))(a, b)});
  for (const float value : {1, 2, 3}) {
    fed.mutable_values<float>()[0] = value;
    borrowed = 10 * value;
    flow.feed({fed, Tensor::view(DType::kFloat32, {1}, &borrowed)});
  }
  const Result results[] = {flow.fetch().value(), flow.fetch().value(), flow.fetch().value()};
  for (int i = 0; i < 3; ++i)
    EXPECT_THAT(numbers_in(results[i].values()[0].tensor()), ElementsAre(11 * (i + 1)));

  const void* const address = fed.data();
  EXPECT_EQ(Message::of(std::move(fed)).tensor().data(), address);
}

TEST(Flow, ItsEndFinishesWhatWasFedUnlessAnExceptionCausesIt) {
  std::atomic<int> calls = 0;
  const auto feed_all = [&](const FunctionPp& function, bool throws) {
    FlowGraph flow({FlowNode(function)(FlowData("x"))}, {.queue_depth = 50});
    for (int i = 0; i < (throws ? 50 : 100); ++i) flow.feed({number(i)});
    if (throws) throw std::runtime_error("stop");
  };
  feed_all(FunctionPp([&](const Message&) { return ++calls; }), false);
  EXPECT_EQ(calls.exchange(0), 100);
  const auto until_cancelled = [&](FlowCall&) {
    for (++calls;; std::this_thread::yield()) InterruptScope::poll();
  };
  EXPECT_THROW(feed_all(FunctionPp(until_cancelled), true), std::runtime_error);
  EXPECT_LE(calls, 1);
}

TEST(Flow, EachOfManyMapsGetsItsOwnResultsBesideAFeeder) {
  FlowGraph flow({FlowNode(identity(), {.replicas = 2})(FlowData("x"))}, {.queue_depth = 3});
  const auto map_from = [&](int64_t first) {
    for (int round = 0; round < 20; ++round) {
      int64_t fed = first;
      int64_t expected = first;
      const auto source = [&] {
        return fed < first + 30 ? std::optional(Messages{number(fed++)}) : std::nullopt;
      };
      const bool is_dropped = round % 3 == 0;
      for (const Result& result : flow.map(source)) {
        EXPECT_EQ(number_in(result), expected++);
        if (is_dropped) break;
      }
      EXPECT_EQ(expected, first + (is_dropped ? 1 : 30));
    }
  };
  const std::jthread first(map_from, 1000), second(map_from, 2000);
  for (int64_t i = 0; i < 300; ++i) {
    flow.feed({number(i)});
    EXPECT_EQ(number_in(flow.fetch()), i);
  }
}

TEST(Flow, AMapGivesResultsWhileItsSourceWaits) {
  FlowGraph flow({FlowNode(identity())(FlowData("x"))});
  std::latch seen(1);
  int64_t calls = 0;
  const auto source = [&]() -> std::optional<Messages> {
    if (++calls == 1) return Messages{number(7)};
    seen.wait();
    return std::nullopt;
  };
  FlowGraph::Mapping results = flow.map(source);
  EXPECT_EQ(number_in(results.next()), 7);
  seen.count_down();
  EXPECT_FALSE(results.next());
}

// The items come too quickly to be fed one by one, and then the source blocks.
TEST(Flow, AMapFeedsABurstThatItsSourceBlocksAfter) {
  FlowGraph flow({FlowNode(identity())(FlowData("x"))});
  std::latch seen(1);
  int64_t next = 0;
  FlowGraph::Mapping results = flow.map([&]() -> std::optional<Messages> {
    if (next < 50) return Messages{number(next++)};
    seen.wait();
    return std::nullopt;
  });
  for (int64_t i = 0; i < 50; ++i) EXPECT_EQ(number_in(results.next()), i);
  seen.count_down();
  EXPECT_FALSE(results.next());
}

// That stage's tags still point to the map once it has gone, which AddressSanitizer would catch if it were
// freed.
TEST(Flow, AStageWhoseOutputNobodyReadsMayOutlastAMap) {
  std::latch map_is_gone(1);
  std::atomic<int> calls = 0;
  const FunctionPp late([&](const Message& x) {
    ++calls;
    map_is_gone.wait();
    return x;
  });
  const FlowData x("x");
  const FlowGraph nested({FlowNode(identity())(x), FlowNode(late)(x)});
  FlowGraph flow({FlowNode(nested)(FlowData("x"))[0]});
  const std::vector<int64_t> items = {1, 2, 3};
  int64_t total = 0;
  for (const Result& result : flow.map(items)) total += number_in(result);
  EXPECT_EQ(total, 6);
  EXPECT_EQ(number_in(flow.submit({number(4)}).get().at(0)), 4);
  map_is_gone.count_down();
  flow.close();
  EXPECT_TRUE(flow.join());
  // The map's other two were skipped, since its caller had left.
  EXPECT_LE(calls, 2);
}

TEST(Flow, WhateverAFunctionThrowsCostsOnlyItsMessage) {
  const auto picky = [](const Message& x) {
    if (x.as<int64_t>() == 2) throw 42;
    return x;
  };
  FlowGraph flow({FlowNode(FunctionPp(picky), {.name = "picky"})(FlowData("x"))});
  for (const Message& value : {number(2), Message("text"), number(3)}) flow.feed({value});
  EXPECT_THAT([&] { flow.fetch()->values(); }, throws<NodeError>("\"picky\" failed on message 1"));
  EXPECT_THAT([&] { flow.fetch()->values(); }, throws<NodeError>("holds a string"));
  EXPECT_EQ(number_in(flow.fetch()), 3);
}

// Both stages have been quick so far, so one thread runs them, until one of them blocks.
TEST(Flow, StagesOverlapEvenAfterLookingCheap) {
  std::latch both_inside(2);
  const auto meeting_at = [&](int64_t id) {
    return FunctionPp([&both_inside, id](FlowCall& call) {
      if (call.id() == id) both_inside.arrive_and_wait();
      call.emit(call.input(0));
    });
  };
  FlowGraph flow({FlowNode(meeting_at(5000))(FlowNode(meeting_at(5001))(FlowData("x")))});
  const std::vector<int64_t> items(6000, 1);
  int64_t total = 0;
  for (const Result& result : flow.map(items)) total += number_in(result);
  EXPECT_EQ(total, 6000);
}

TEST(Flow, ResultsDoNotWaitBehindACallThatBlocks) {
  std::promise<void> release;
  const auto stall = [ready = release.get_future().share()](FlowCall& call) {
    if (call.id() == 1050) ready.wait();
    call.emit(call.input(0));
  };
  FlowGraph flow({FlowNode(FunctionPp(stall))(FlowData("x"))}, {.queue_depth = 2000});
  for (int64_t i = 1; i <= 1100; ++i) flow.feed({number(i)});
  for (int64_t i = 1; i < 1050; ++i) EXPECT_EQ(number_in(flow.fetch(10s)), i);
  release.set_value();
  EXPECT_EQ(number_in(flow.fetch()), 1050);
}

class Tally {
 public:
  explicit Tally(std::atomic<int>* alive) : alive_(alive) { ++*alive_; }
  ~Tally() {
    EXPECT_EQ(std::this_thread::get_id(), home_);
    --*alive_;
  }
  int64_t operator()(const Message& x) {
    EXPECT_EQ(std::this_thread::get_id(), home_);
    return total_ += x.as<int64_t>();
  }
  void add(FlowCall& call) { call.emit((*this)(call.input(0))); }
  void read(FlowCall& call) { call.emit(total_); }

 private:
  std::atomic<int>* alive_;
  std::thread::id home_ = std::this_thread::get_id();
  int64_t total_ = 0;
};

TEST(Flow, EachReplicaHasAnObjectThatKeepsToOneThread) {
  std::atomic<int> alive = 0;
  FlowGraph flow({FlowNode(FunctionPp::of_class<Tally>(&alive), {.replicas = 3})(FlowData("x"))});
  flow.start();
  EXPECT_EQ(alive, 3);
  for (int i = 0; i < 100; ++i) flow.feed({number(0)});
  flow.close();
  int results = 0;
  while (flow.fetch()) ++results;
  EXPECT_EQ(results, 100);
  EXPECT_TRUE(flow.join());
  EXPECT_EQ(alive, 0);
}

TEST(Flow, NodesShareOneObjectAcrossIndependentPorts) {
  std::atomic<int> alive = 0;
  const Shared<Tally> tally(std::in_place, &alive);
  const FlowData amounts("amounts"), questions("questions");
  FlowGraph flow(
      {FlowNode(tally.method(&Tally::add))(amounts), FlowNode(tally.method(&Tally::read))(questions)});
  flow.input(0).feed(number(5));
  flow.input(0).feed(number(6));
  EXPECT_EQ(number_in(flow.output(0).fetch()), 5);
  EXPECT_EQ(number_in(flow.output(0).fetch()), 11);
  EXPECT_EQ(flow.input(1).feed("how many?"), 1);
  EXPECT_EQ(number_in(flow.output(1).fetch()), 11);
  EXPECT_EQ(alive, 1);
}

TEST(Flow, ManyThreadsFeedAndFetchAndEachIdIsAnsweredOnce) {
  FlowGraph flow({FlowNode(identity(), {.replicas = 2})(FlowData("x"))}, {.queue_depth = 3});
  std::vector<std::atomic<int>> answers(3001);
  {
    std::vector<std::jthread> fetchers, feeders;
    for (int i = 0; i < 3; ++i) {
      fetchers.emplace_back([&] {
        while (const std::optional<Result> result = flow.fetch()) ++answers[result->id];
      });
      feeders.emplace_back([&] {
        for (int count = 0; count < 1000; ++count) flow.feed({number(count)});
      });
    }
    feeders.clear();
    flow.close();
  }
  EXPECT_EQ(std::count(answers.begin() + 1, answers.end(), 1), 3000);
}

TEST(Flow, ACancelAtAnyMomentWakesEveryoneAndEndsTheThreads) {
  const auto endless = [](FlowCall& call) {
    while (true) call.emit(call.input(0));
  };
  for (int round = 0; round < 60; ++round) {
    const auto parts = FlowNode(FunctionPp::generator(endless), {.replicas = 2})(FlowData("x"));
    FlowGraph flow({FlowNode(identity())(parts)}, {.queue_depth = 2});
    const std::jthread feeder([&] {
      EXPECT_THAT(
          [&] {
            while (true) flow.feed({number(1)});
          },
          throws<Error>("cancelled"));
    });
    const std::jthread fetcher([&] {
      while (flow.fetch()) {
      }
    });
    std::this_thread::sleep_for(round * 50us);
    flow.cancel();
    EXPECT_EQ(flow.cancel(), 0);
    EXPECT_TRUE(flow.join(10s));
  }
}

TEST(Flow, ABatchThroughAModelIsPaddedAndCutBack) {
  Graph graph;
  graph.output(graph.input("x", DType::kFloat32, {"batch", "length"}) * 2);
  FlowGraph flow({FlowNode(GraphPp(graph), {.batch = Batch{2, 60000, 0}})(FlowData("x"))});
  flow.feed({Tensor::of<float>({1, 2, 3}, {1, 3})});
  flow.feed({Tensor::of<float>({4}, {1, 1})});
  EXPECT_THAT(numbers_in(flow.fetch()->values()[0].tensor()), ElementsAre(2, 4, 6));
  EXPECT_THAT(numbers_in(flow.fetch()->values()[0].tensor()), ElementsAre(8));
}

}  // namespace
}  // namespace hr
