// A program of its own, because it replaces malloc.
#include <atomic>

#include "headrace/headrace.h"
#include "support.h"

static std::atomic<int64_t> allocations = 0;

// NOLINTBEGIN(bugprone-reserved-identifier): these are glibc's names.
extern "C" {
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);
HR_API void* malloc(size_t size) noexcept {
  ++allocations;
  return __libc_malloc(size);
}
HR_API void* calloc(size_t count, size_t size) noexcept {
  ++allocations;
  return __libc_calloc(count, size);
}
HR_API void* realloc(void* old, size_t size) noexcept {
  ++allocations;
  return __libc_realloc(old, size);
}
HR_API void* aligned_alloc(size_t alignment, size_t size) noexcept {
  ++allocations;
  return __libc_memalign(alignment, size);
}
}
// NOLINTEND(bugprone-reserved-identifier)

namespace hr {
namespace {

// Convolutions, pooling, an embedding, attention's parts, integer arithmetic and a variable.
Graph network() {
  Random random(1);
  Graph graph;
  const auto weights = [&](const Shape& shape) { return graph.constant(random.normal(shape)); };
  const auto list = [&](const Shape& values) { return graph.constant(Tensor::of(values)); };
  Value x = graph.input("image", DType::kFloat32, {1, 3, 32, 32});
  x = graph.op("Relu", {graph.op("Conv", {x, weights({32, 3, 3, 3})}, {{"pads", Shape(4, 1)}})});
  x = graph.op("Conv", {x, weights({32, 1, 3, 3})}, {{"group", int64_t{32}}});
  x = graph.op("MaxPool", {x}, {{"kernel_shape", Shape(2, 2)}});
  x = graph.op("Flatten", {graph.op("GlobalAveragePool", {x})});
  const Value ids = graph.input("ids", DType::kInt64, {100});
  x = graph.op("Concat",
               {x, graph.op("Gather", {weights({9, 32}), graph.op("CumSum", {ids / 3, list({0})}) + ids})},
               {{"axis", int64_t{0}}});
  x = graph.op("LayerNormalization", {graph.op("Gelu", {x}), weights({32})});
  x = graph.op("MatMul", {graph.op("Softmax", {graph.op("MatMul", {x, graph.op("Transpose", {x})})}), x});
  const Value state = graph.variable("state", Tensor::zeros(DType::kFloat32, {101, 32}));
  graph.assign(state, x);
  graph.output(x - state * 0.5);
  graph.output(graph.op("ArgMax", {x}));
  return graph;
}

TEST(Allocations, ThereAreNoneInARunIntoTheCallersBuffersAfterLoad) {
  Random random(2);
  const std::vector<Tensor> inputs = {random.normal({1, 3, 32, 32}), random.tensor({DType::kInt64, {100}})};
  for (const bool binds : {false, true}) {
    const Model model(network());
    const Model plain(network());
    const ModelSummary summary = model.compile();
    std::vector<Tensor> outputs = {Tensor::empty(DType::kFloat32, {101, 32}),
                                   Tensor::empty(DType::kInt64, {1, 32})};
    const Tensor arena = Tensor::empty(DType::kUInt8, {static_cast<int64_t>(summary.arena_bytes)});
    model.load(binds ? LoadOptions{.frozen_inputs = {{"image", inputs[0]}}, .arena = arena} : LoadOptions());
    for (int round = 0; round < 3; ++round) {
      const int64_t before = allocations;
      model.run_into(std::span(inputs).subspan(binds ? 1 : 0), outputs);
      EXPECT_EQ(allocations, before);
      EXPECT_TRUE(all_close(outputs[0], plain.run(inputs)[0], 0));
      EXPECT_GT(allocations, before) << "the count does not work";
    }
  }
}

}  // namespace
}  // namespace hr
