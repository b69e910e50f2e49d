// Random graphs through the whole engine, against the reference evaluator taking one operator at a time.
#include <cstdlib>

#include "cpu/isa.h"
#include "graph/graph_builder.h"
#include "headrace/model.h"
#include "ir/reference.h"
#include "lower/driver/stage.h"
#include "support.h"

namespace hr {
namespace {

// Adds one operator, or one pattern that a pass looks for. All are continuous, so that rounding cannot flip a
// choice. They need not fit their operands: what does not is thrown away.
class RandomStep {
 public:
  RandomStep(Graph& graph, Shape shape, uint32_t seed) : g_(graph), shape_(std::move(shape)), random_(seed) {}

  Value operator()(const Value& x, const Value& y) {
    switch (random_.between(0, 21)) {
      case 0:
      case 1:
        return g_.op(
            one_of({"Relu", "Sigmoid", "Tanh", "Gelu", "HardSwish", "Abs", "Neg", "Erf", "Softplus"}), {x});
      case 2:
      case 3: return g_.op(one_of({"Add", "Add", "Sub", "Mul", "Max", "Min"}), {x, y});
      case 4: return g_.op(one_of({"Add", "Mul", "Sub"}), {x, weights(broadcastable(), 1)});
      case 5: return x * g_.op("Sigmoid", {x});
      case 6: return g_.op("Where", {g_.op("Less", {x, y}), x, y});
      case 7:
      case 8:
      case 9: return convolve(x);
      case 10: return g_.op(one_of({"MaxPool", "AveragePool"}), {x}, window(random_.between(2, 3)));
      case 11: return g_.op("MatMul", {x, weights({size(-1), random_.between(1, 70)}, size(-1))});
      case 12: return attend(x, y);
      case 13: return normalise(x);
      case 14: return g_.op(one_of({"Softmax", "LogSoftmax"}), {x}, {{"axis", axis()}});
      case 15:
        return g_.op(one_of({"ReduceMean", "ReduceMax", "ReduceSum"}), {x, list({axis()})},
                     {{"keepdims", random_.between(0, 1)}});
      case 16: return transpose(x);
      case 17: return reshape(x);
      case 18: return g_.op("Concat", {x, y, x}, {{"axis", axis()}});
      case 19: return slice(x);
      case 20: return pad(x);
      default: return g_.op("Gather", {x, list({0, -1, 0})}, {{"axis", axis()}});
    }
  }

 private:
  int64_t rank() const { return std::ssize(shape_); }
  int64_t size(int64_t axis) const { return rank() == 0 ? 1 : shape_[(axis + rank()) % rank()]; }
  int64_t axis() { return random_.between(0, std::max<int64_t>(rank() - 1, 0)); }
  std::string one_of(const std::vector<std::string>& names) {
    return names[random_.between(0, std::ssize(names) - 1)];
  }
  Value list(const Shape& values) { return g_.constant(Tensor::of(values)); }

  Value weights(const Shape& shape, int64_t depth) {
    Tensor tensor = random_.normal(shape);
    for (float& weight : tensor.mutable_values<float>()) weight /= std::sqrt(static_cast<float>(depth));
    return g_.constant(tensor);
  }

  Shape broadcastable() {
    Shape shape(shape_.begin() + axis(), shape_.end());
    for (int64_t& each : shape) each = random_.one_in(2) ? 1 : each;
    return shape;
  }

  Attributes window(int64_t taps) {
    const size_t axes = std::max<int64_t>(rank() - 2, 0);
    return {{"kernel_shape", Shape(axes, taps)},
            {"strides", Shape(axes, random_.one_in(4) ? 2 : 1)},
            {"pads", Shape(2 * axes, random_.one_in(4) ? 0 : taps / 2)}};
  }

  Value convolve(const Value& x) {
    const int64_t groups = random_.one_in(3) ? size(1) : 1;
    const int64_t taps = random_.one_in(2) ? 1 : 3;
    const int64_t filters = groups > 1 || random_.one_in(2) ? size(1) : random_.between(1, 40);
    Shape shape(std::max<int64_t>(rank(), 2), taps);
    shape[0] = filters;
    shape[1] = size(1) / groups;
    Attributes attributes = window(taps);
    attributes["group"] = groups;
    return g_.op("Conv", {x, weights(shape, product(shape) / filters), weights({filters}, 1)}, attributes);
  }

  Value attend(const Value& x, const Value& y) {
    Axes swapped = axis_range(0, rank());
    if (rank() > 1) std::swap(swapped[rank() - 1], swapped[rank() - 2]);
    const Value scores = g_.op("MatMul", {x, g_.op("Transpose", {y}, {{"perm", swapped}})}) /
                         static_cast<double>(4 * size(-1));
    return g_.op("MatMul",
                 {g_.op("Softmax", {random_.one_in(2) ? scores : scores + weights({size(-2)}, 1)}), y});
  }

  Value normalise(const Value& x) {
    if (random_.one_in(2))
      return g_.op("LayerNormalization", {x, weights({size(-1)}, 1)}, {{"epsilon", 0.1}});
    const auto each = [&] { return weights({size(1)}, 1); };
    return g_.op("BatchNormalization", {x, each(), each(), each(), g_.op("Exp", {each()})});
  }

  Value transpose(const Value& x) {
    Axes order = axis_range(0, rank());
    for (int64_t& each : order) std::swap(each, order[axis()]);
    return g_.op("Transpose", {x}, {{"perm", order}});
  }

  Value reshape(const Value& x) {
    Shape shape(shape_.begin(), shape_.begin() + axis());
    if (random_.one_in(2)) shape.push_back(random_.between(1, 3));
    shape.push_back(-1);
    return g_.op("Reshape", {x, list(shape)});
  }

  Value slice(const Value& x) {
    const int64_t along = axis();
    const int64_t step = random_.between(1, 2) * (random_.one_in(4) ? -1 : 1);
    return g_.op("Slice", {x, list({step > 0 ? random_.between(0, 2) : -1}), list({step * 1000}),
                           list({along}), list({step})});
  }

  Value pad(const Value& x) {
    Shape pads(2 * rank());
    for (int64_t i = 0; i < 2 * rank(); ++i)
      pads[i] = i % rank() < 2 && !random_.one_in(8) ? 0 : random_.between(0, 1);
    return g_.op("Pad", {x, list(pads)}, {{"mode", one_of({"constant", "constant", "edge"})}});
  }

  Graph& g_;
  Shape shape_;
  Random random_;
};

Value input_like(Graph& graph, const std::string& name, const Tensor& tensor) {
  return graph.input(name, tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()});
}

double largest_in(const Tensor& tensor) {
  double largest = 0;
  for (const double number : numbers_in(tensor)) largest = std::max(largest, std::abs(number));
  return largest;
}

// With no pass and no kernel. Nothing if the step does not fit, or would be slow.
std::optional<Tensor> by_reference(uint32_t step, const Tensor& x, const Tensor& y) try {
  Graph graph;
  const Value first = input_like(graph, "x", x), second = input_like(graph, "y", y);
  graph.output(RandomStep(graph, x.shape(), step)(first, second));
  const lower::Source source(GraphBuilder::of(graph).graph());
  const ir::Program program =
      lower::lower_stage(source, lower::first_entry(source), std::vector<Datum>{x, y}).program;
  for (const ir::Node& node : program.nodes) {
    if (node.type.size() > 12'000 || node.type.size() == 0) return std::nullopt;
  }
  return ir::evaluate(program, program.outputs, std::vector{x, y})[0];
} catch (const ModelError&) {
  return std::nullopt;
}

struct RandomGraph {
  explicit RandomGraph(uint32_t seed) : random(seed) {
    input = random.normal({random.between(1, 2), random.one_in(2) ? 16 : random.between(1, 33),
                           random.between(1, 9), random.between(1, 9)});
    std::vector<std::pair<Value, Tensor>> made = {{input_like(graph, "x", input), input}};
    for (const size_t steps = random.between(4, 24); made.size() <= steps;) {
      const auto recent = [&](int64_t reach) {
        return made.end()[-random.between(1, std::min(reach, std::ssize(made)))];
      };
      const auto [x, x_data] = recent(random.one_in(4) ? 8 : 1);
      const auto [y, y_data] = recent(6);
      const auto step = static_cast<uint32_t>(random.between(0, INT32_MAX));
      const std::optional<Tensor> result = by_reference(step, x_data, y_data);
      if (!result || largest_in(*result) > 30) continue;
      made.emplace_back(RandomStep(graph, x_data.shape(), step)(x, y), *result);
      if (made.size() > steps || random.one_in(6)) {
        graph.output(made.back().first);
        expected.push_back(*result);
      }
    }
  }

  Random random;
  Graph graph;
  Tensor input;
  std::vector<Tensor> expected;
};

TEST(RandomGraphs, MatchTheReferenceOnEveryTargetAndExecutor) {
  // --gtest_repeat=N goes on to further seeds.
  static uint32_t seed = 0;
  for (const uint32_t end = seed + rounds_of(120); seed < end && !HasFailure(); ++seed) {
    const RandomGraph random(seed);
    for (const cpu::Isa isa : cpu::supported_isas()) {
      SCOPED_TRACE(join("seed ", seed, " on ", cpu::name_of(isa)));
      setenv("HEADRACE_ISA", std::string(cpu::name_of(isa)).c_str(), 1);
      const std::vector<Tensor> alone = Model(random.graph, {.threads = 1}).run({random.input});
      const char* executor = std::array{"linear", "dataflow", "parallel"}[seed % 3];
      const std::vector<Tensor> shared = Model(random.graph, {.executor = executor}).run({random.input});
      for (size_t i = 0; i < alone.size(); ++i) {
        EXPECT_TRUE(all_close(alone[i], random.expected[i], 3e-4)) << "output " << i;
        EXPECT_TRUE(all_close(shared[i], alone[i], 0)) << "output " << i;
      }
    }
  }
  unsetenv("HEADRACE_ISA");
}

}  // namespace
}  // namespace hr
