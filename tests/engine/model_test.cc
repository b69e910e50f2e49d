#include <filesystem>
#include <thread>

#include "engine/compile/stage_lru.h"
#include "headrace/headrace.h"
#include "support.h"

namespace hr {
namespace {

using testing::ElementsAre;

// y = relu(x W + 1), where W is the identity.
Graph dense_layer(int64_t width) {
  std::vector<float> identity(width * width);
  for (int64_t i = 0; i < width; ++i) identity[i * width + i] = 1;
  Graph graph;
  const Value x = graph.input("x", DType::kFloat32, {"batch", width});
  graph.output(
      graph.op("Relu", {graph.op("MatMul", {x, graph.constant(Tensor::of(identity, {width, width}))}) + 1}),
      "y");
  return graph;
}

void expect_dense_result(const Model& model, const Tensor& x) {
  Tensor expected = x.clone();
  for (float& value : expected.mutable_values<float>()) value = std::max(value + 1, 0.0F);
  EXPECT_TRUE(all_close(model.run({x})[0], expected, 1e-6));
}

TEST(Model, RunsByNameAndByPositionAfterASaveAndALoad) {
  const std::filesystem::path path =
      std::filesystem::path(testing::TempDir()) / join("dense", getpid(), ".onnx");
  dense_layer(3).save(path);
  const Model model(path);
  std::filesystem::remove(path);
  const Tensor x = Tensor::of<float>({-2, 0, 2}, {1, 3});
  EXPECT_THAT(numbers_in(model.run({x})[0]), ElementsAre(0, 1, 3));
  EXPECT_THAT(numbers_in(model.run({{"x", x}})[0]), ElementsAre(0, 1, 3));
  EXPECT_EQ(model.inputs()[0].shape, (std::vector<Dim>{"batch", 3}));
  EXPECT_THAT([&] { Model{path}; }, throws<FileError>("No such file"));
}

TEST(Model, PlansAreBoundedAndShareOnePackingOfTheWeights) {
  const Model model(dense_layer(64));
  Random random(1);
  expect_dense_result(model, random.normal({1, 64}));
  const size_t weight_bytes = model.stats().weight_bytes;
  EXPECT_EQ(weight_bytes, (64 * 64 + 64) * sizeof(float));
  const auto shapes = static_cast<int64_t>(StageLru::kMaxStages) + 1;
  for (int64_t batch = 1; batch <= shapes; ++batch) expect_dense_result(model, random.normal({batch, 64}));
  EXPECT_EQ(model.stats().compiles, shapes);
  expect_dense_result(model, random.normal({2, 64}));
  EXPECT_EQ(model.stats().compiles, shapes);
  expect_dense_result(model, random.normal({1, 64}));
  EXPECT_EQ(model.stats().compiles, shapes + 1);
  EXPECT_EQ(model.stats().weight_bytes, weight_bytes);
}

// Its outputs are x + total and -x, and each run adds x to the total.
Graph running_total() {
  Graph graph;
  const Value x = graph.input("x", DType::kFloat32, {2});
  const Value total = graph.variable("total", Tensor::zeros(DType::kFloat32, {2}));
  graph.assign(total, total + x);
  graph.output(x + total);
  graph.output(graph.op("Neg", {x}));
  return graph;
}

TEST(Model, ABufferThatDoesNotFitLeavesTheOthersAndTheVariablesAlone) {
  const Model model(running_total());
  model.load();
  const std::vector<Tensor> inputs = {Tensor::of<float>({1, 2})};
  std::vector<Tensor> buffers = {Tensor::of<float>({7, 7}), Tensor::of<float>({7, 7, 7})};
  EXPECT_THAT([&] { model.run_into(inputs, buffers); }, throws<InputError>("but its buffer is float32 [3]"));
  EXPECT_THAT(numbers_in(buffers[0]), ElementsAre(7, 7));
  EXPECT_THAT(numbers_in(model.variables().at("total").get()), ElementsAre(0, 0));
}

TEST(Model, EveryWayToRunConvertsTheInputsAndAssignsTheVariables) {
  const Model model(running_total());
  model.load();
  const std::vector<Tensor> inputs = {Tensor::of<int64_t>({1, 2})};
  const NamedTensors named = {{"x", inputs[0]}};
  std::vector<Tensor> buffers = {Tensor::of<float>({0, 0}), Tensor::of<float>({0, 0})};
  EXPECT_THAT(numbers_in(model.run(inputs)[0]), ElementsAre(1, 2));
  EXPECT_THAT(numbers_in(model.run(named)[0]), ElementsAre(2, 4));
  model.run_into(inputs, buffers);
  EXPECT_THAT(numbers_in(buffers[0]), ElementsAre(3, 6));
  const std::vector<Datum> outputs = model.run_any(NamedData(named.begin(), named.end()), buffers);
  EXPECT_EQ(std::get<Tensor>(outputs[0]).data(), buffers[0].data());
  EXPECT_THAT(numbers_in(buffers[0]), ElementsAre(4, 8));
  EXPECT_THAT(numbers_in(model.run_async(named, {.outputs = buffers}).get()[0]), ElementsAre(5, 10));
  // Here the first buffer is also the input.
  model.run_into(std::span(buffers).first(1), buffers);
  EXPECT_THAT(numbers_in(buffers[0]), ElementsAre(10, 20));
  EXPECT_THAT(numbers_in(buffers[1]), ElementsAre(-5, -10));
}

TEST(Model, ManyThreadsRunItAtOnceAndEachShapeIsCompiledOnce) {
  const Model model(dense_layer(96));
  {
    std::vector<std::jthread> threads;
    for (uint32_t seed = 0; seed < 4; ++seed) {
      threads.emplace_back([&model, seed] {
        Random random(seed);
        for (int round = 0; round < 30; ++round)
          expect_dense_result(model, random.normal({1 + round % 5 * 20, 96}));
      });
    }
  }
  EXPECT_EQ(model.stats().compiles, 5);
}

TEST(Model, AChainReusesItsMemory) {
  Graph graph;
  Value x = graph.input("x", DType::kFloat32, {256, 256});
  for (int i = 0; i < 20; ++i) x = graph.op("Transpose", {graph.op("Softmax", {x})});
  graph.output(x);
  const Model model(graph, {.threads = 1});
  model.run({Random(1).normal({256, 256})});
  EXPECT_EQ(model.stats().arena_bytes, sizeof(float) * 2 * 256 * 256);
}

TEST(Model, AShapeThatDependsOnDataIsPlannedWhenItIsKnown) {
  Graph graph;
  const Value x = graph.input("x", DType::kFloat32, {5});
  const Value largest = graph.op("ArgMax", {x});
  graph.output(graph.op("Slice", {x * 2, graph.constant(Tensor::of<int64_t>({0})), largest + 1}) + 1);
  const Model model(graph);
  EXPECT_THAT(numbers_in(model.run({Tensor::of<float>({1, 2, 9, 3, 4})})[0]), ElementsAre(3, 5, 19));
  EXPECT_THAT(numbers_in(model.run({Tensor::of<float>({9, 2, 1, 3, 4})})[0]), ElementsAre(19));
  EXPECT_THAT(numbers_in(model.run({Tensor::of<float>({0, 0, 7, 3, 4})})[0]), ElementsAre(1, 1, 15));
  EXPECT_EQ(model.stats().compiles, 3);
}

TEST(Model, AnInterruptedRunLeavesItUsable) {
  const Model model(dense_layer(8));
  const Tensor x = Random(1).normal({2, 8});
  for (int round = 0; round < 2; ++round) {
    {
      const InterruptScope scope([] { throw std::logic_error("stop"); });
      EXPECT_THROW(model.run({x}), std::logic_error);
    }
    expect_dense_result(model, x);
  }
}

TEST(Model, RunsACustomOperatorAndNamesItWhenItFails) {
  register_operator("com.example", "Head",
                    [](const std::vector<Datum>& inputs, const Attributes& attributes) {
                      const std::span<const float> x = std::get<Tensor>(inputs[0]).values<float>();
                      const int64_t count = std::get<int64_t>(attributes.at("count"));
                      if (count > std::ssize(x)) throw std::length_error("too few values");
                      return std::vector<Datum>{Tensor::of(std::vector(x.begin(), x.begin() + count))};
                    });
  Graph graph;
  graph.output(graph.op("com.example.Head", {graph.input("x", DType::kFloat32, {"n"})},
                        {{"count", int64_t{2}}}, "head") *
               2);
  const Model model(graph);
  EXPECT_THAT(numbers_in(model.run({Tensor::of<float>({1, 2, 3})})[0]), ElementsAre(2, 4));
  EXPECT_THAT([&] { model.run({Tensor::of<float>({1})}); }, throws<Error>("\"head\" (Head): too few values"));
}

}  // namespace
}  // namespace hr
