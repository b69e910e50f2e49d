#include <latch>
#include <thread>

#include "headrace/headrace.h"
#include "support.h"

namespace hr {
namespace {

using testing::ElementsAre;

// Gives the total so far, and adds table[i] to it.
Graph counter() {
  Graph graph;
  const Value total = graph.variable("total", Tensor::scalar<int64_t>(0));
  const Value step = graph.op(
      "Gather", {graph.constant(Tensor::of<int64_t>({1, 100})), graph.input("i", DType::kInt64, {})});
  graph.assign(total, total + step);
  graph.output(total, "before");
  return graph;
}

Tensor index(int64_t value) { return Tensor::scalar(value); }

TEST(Stream, CallsBackInOrderAndReportsAFailureOnce) {
  const Model model(counter());
  const Stream stream;
  std::vector<double> seen;
  const auto note = [&](const Future& run) {
    seen.push_back(run.error() ? -1 : numbers_in(run.get()[0])[0]);
  };
  for (const int64_t i : {1, 7, 0, 0}) model.run_async({index(i)}, {.stream = stream, .callback = note});
  EXPECT_THAT([&] { stream.synchronize(); }, throws<InputError>("index 7"));
  EXPECT_THAT(seen, ElementsAre(0, -1, 100, 101));
  stream.synchronize();
}

TEST(Stream, WorkThatWaitsForItselfFailsInsteadOfHanging) {
  const Stream stream;
  stream.enqueue([&] { stream.synchronize(); });
  EXPECT_THAT([&] { stream.synchronize(); }, throws<Error>("same stream"));
  const Model model(counter());
  stream.enqueue([&] {
    model.run_async({index(0)}, {.stream = stream});
    model.unload();
  });
  EXPECT_THAT([&] { stream.synchronize(); }, throws<Error>("runs in flight"));
}

TEST(Stream, HostInputsAreCopiedAtLaunch) {
  const Model model(counter());
  const Stream stream;
  model.load({.host_inputs = {"i"}});
  std::atomic<bool> is_open = false;
  stream.enqueue([&] {
    while (!is_open) std::this_thread::yield();
  });
  Tensor i = index(1);
  model.run_async({i}, {.stream = stream});
  i.mutable_values<int64_t>()[0] = 0;
  is_open = true;
  stream.synchronize();
  EXPECT_THAT(numbers_in(model.variables().at("total").get()), ElementsAre(100));
}

TEST(Stream, WithoutOneInputsAreCopiedUnlessAnEarlierRunWritesThem) {
  Graph graph;
  graph.output(graph.input("x", DType::kFloat32, {1}) * 2);
  const Model model(graph);
  Tensor x = Tensor::of<float>({1});
  const Tensor middle = Tensor::of<float>({0});
  std::latch is_open(1);
  model.run_async({x}, {.callback = [&](const Future&) { is_open.wait(); }});
  model.run_async({x}, {.outputs = {middle}});
  const Future last = model.run_async({middle});
  x.mutable_values<float>()[0] = 100;
  is_open.count_down();
  EXPECT_THAT(numbers_in(last.get()[0]), ElementsAre(4));
}

TEST(Stream, ManyStreamsAndCallersShareAVariableWhileAModelIsReloaded) {
  const Model first(counter());
  const Model second(counter(), {.variables = first.variables()});
  {
    std::vector<std::jthread> threads;
    for (const Model& model : {first, second, first}) {
      threads.emplace_back([model] {
        const Stream one;
        const Stream other;
        for (int round = 0; round < 50; ++round) {
          model.run_async({index(0)}, {.stream = one, .outputs = {index(0)}});
          other.wait(one.record());
          model.run_async({index(0)}, {.stream = other});
          model.run({index(0)});
          if (round % 10 == 0) {
            model.unload();
            model.load({.stream = one});
          }
        }
        other.synchronize();
      });
    }
  }
  EXPECT_THAT(numbers_in(first.variables().at("total").get()), ElementsAre(3 * 50 * 3));
}

}  // namespace
}  // namespace hr
