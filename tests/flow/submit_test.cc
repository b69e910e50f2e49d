// `submit` in C++, and its races. tests/python/test_flow_submit.py goes through the kinds of node.
#include <atomic>
#include <future>
#include <latch>
#include <thread>

#include "headrace/headrace.h"
#include "support.h"

namespace hr {
namespace {

using namespace std::chrono_literals;

constexpr int64_t kSlow = -1;

Messages request(int64_t value) { return {Message::of(value)}; }
int64_t answer_of(const ResultFuture& future) { return future.get().at(0).values()[0].as<int64_t>(); }

// A function that passes its input on, and holds kSlow until it is opened.
class Gate {
 public:
  FunctionPp function() {
    return FunctionPp([this](const Message& x) {
      ++calls;
      if (x.as<int64_t>() == kSlow) {
        entered.count_down();
        opened.wait();
      }
      return x;
    });
  }

  std::atomic<int> calls = 0;
  std::latch entered{1};
  std::latch opened{1};
};

TEST(Submit, OvertakesASlowMessageAtAStageThatLookedCheap) {
  Gate gate;
  FlowGraph flow({FlowNode(gate.function(), {.replicas = 2})(FlowData("x"))}, {.queue_depth = 2});
  for (int64_t i = 0; i < 100; ++i) EXPECT_EQ(answer_of(flow.submit(request(i))), i);
  const ResultFuture slow = flow.submit(request(kSlow));
  for (int64_t i = 0; i < 100; ++i) EXPECT_EQ(answer_of(flow.submit(request(i))), i);
  EXPECT_FALSE(slow.wait(0s));
  gate.opened.count_down();
  EXPECT_EQ(slow.id(), 101);
  EXPECT_EQ(answer_of(slow), kSlow);
  EXPECT_THAT([&] { slow.get(); }, throws<Error>("already been taken"));
}

TEST(Submit, CancellingOrATimeoutDropsWhatHasNotBegun) {
  Gate gate;
  FlowGraph flow({FlowNode(gate.function())(FlowData("x"))}, {.queue_depth = 2});
  const ResultFuture slow = flow.submit(request(kSlow));
  gate.entered.wait();
  const ResultFuture cancelled = flow.submit(request(1));
  const ResultFuture kept = flow.submit(request(2));
  // The flow is full, so these two get no lane.
  const ResultFuture in_line = flow.submit(request(3), {.blocks = false});
  const ResultFuture late = flow.submit(request(4), {.timeout = 1ms});
  EXPECT_THAT([&] { late.get(); }, throws<TimeoutError>("message 5 was not answered within 0.001 s"));
  EXPECT_TRUE(in_line.cancel());
  EXPECT_TRUE(cancelled.cancel());
  EXPECT_FALSE(cancelled.cancel());
  EXPECT_THAT([&] { cancelled.get(); }, throws<Error>("message 2 was cancelled"));
  gate.opened.count_down();
  EXPECT_EQ(answer_of(kept), 2);
  EXPECT_FALSE(kept.cancel());
  EXPECT_EQ(gate.calls, 2);
}

TEST(Submit, AFutureOutlivesItsFlow) {
  std::optional<ResultFuture> future;
  {
    FlowGraph flow({FlowData("x")});
    future = flow.submit(request(7));
  }
  EXPECT_FALSE(future->cancel());
  EXPECT_EQ(answer_of(*future), 7);
}

// Each generator holds its only replica for one request, and waits for the other to serve that request.
TEST(Submit, RequestsThatHoldEachOthersGeneratorsGetThrough) {
  std::latch left_has_second(1);
  std::latch right_has_first(1);
  const auto delay = [](int64_t id, std::latch& until) {
    return FunctionPp([id, &until](FlowCall& call) {
      if (call.id() == id && call.input(0).as<int64_t>() == 0) until.wait();
      call.emit(call.input(0));
    });
  };
  const auto count_to = [](int64_t count, int64_t id, std::latch* started) {
    return FunctionPp::generator([=](FlowCall& call) {
      if (call.id() == id && call.input(0).as<int64_t>() == 0) started->count_down();
      for (int64_t i = 0; i < count; ++i) call.emit(i);
    });
  };
  const FunctionPp size([](const Message& parts) { return std::ssize(parts.as<Messages>()); });
  const FunctionPp second([](const Message&, const Message& b) { return b; });
  const auto outer = FlowNode(count_to(20, 0, nullptr), {.replicas = 2})(FlowData("x"));
  const auto to_left = FlowNode(delay(1, left_has_second), {.replicas = 8, .queue_depth = 64})(outer);
  const auto to_right = FlowNode(delay(2, right_has_first), {.replicas = 8, .queue_depth = 64})(outer);
  const auto left = FlowNode(count_to(20, 2, &left_has_second))(to_left);
  const auto right = FlowNode(size, {.gather = true})(FlowNode(count_to(20, 1, &right_has_first))(to_right));
  FlowGraph flow({FlowNode(second)(left, right)}, {.queue_depth = 1});
  const ResultFuture futures[] = {flow.submit(request(1)), flow.submit(request(1))};
  for (const ResultFuture& future : futures) {
    const std::vector<Result> results = future.get();
    ASSERT_EQ(results.size(), 400);
    EXPECT_EQ(results.back().values()[0].as<int64_t>(), 20);
  }
}

TEST(Submit, AnEndAtAnyMomentSettlesEveryFutureAndCallsBackOnce) {
  const FunctionPp twice = FunctionPp::generator([](FlowCall& call) {
    call.emit(call.input(0));
    call.emit(call.input(0));
  });
  for (int round = 0; round < 40; ++round) {
    const bool closes = round % 2 == 0;
    std::atomic<int> accepted = 0;
    std::atomic<int> called_back = 0;
    std::atomic<int> answered = 0;
    const auto on_done = [&](const ResultFuture& future) {
      ++called_back;
      try {
        EXPECT_EQ(future.get().size(), 2);
        ++answered;
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), testing::HasSubstr("the flow was cancelled"));
      }
    };
    FlowGraph flow({FlowNode(twice, {.replicas = 2})(FlowData("x"))}, {.queue_depth = 2});
    const auto submit_until_refused = [&] {
      EXPECT_THAT(
          [&] {
            while (true) {
              flow.submit(request(1), {.on_done = on_done});
              ++accepted;
            }
          },
          throws<Error>("takes no more messages"));
    };
    {
      const std::jthread callers[] = {std::jthread(submit_until_refused), std::jthread(submit_until_refused)};
      while (accepted < 3 * round) std::this_thread::yield();
      if (closes) {
        flow.close();
      } else {
        flow.cancel();
      }
    }
    EXPECT_TRUE(flow.join());
    EXPECT_EQ(called_back, accepted);
    if (closes) {
      EXPECT_EQ(answered, accepted);
    }
  }
}

}  // namespace
}  // namespace hr
