// Operators that draw random numbers.
#include <bit>

#include "base/element.h"
#include "base/fail.h"
#include "base/hash.h"
#include "lower/lowering.h"
#include "lower/operators/random.h"

namespace hr::lower {
namespace {

template <bool kNormal>
Values lower_random(Builder& b, const NodeContext& node) {
  const bool is_like = node.has(0);
  const Value unit = draw(b, node, is_like ? b.shape(node.input(0)) : node.integers("shape"), kNormal);
  const double shift = node.number(kNormal ? "mean" : "low", 0),
               scale = kNormal ? node.number("scale", 1) : node.number("high", 1) - shift;
  return {b.cast(b.add(b.mul(unit, scale), shift),
                 node.dtype("dtype", is_like ? b.dtype(node.input(0)) : DType::kFloat32))};
}

Values lower_bernoulli(Builder& b, const NodeContext& node) {
  const Value p = node.input(0);
  return {b.cast(b.less(draw(b, node, b.shape(p), false), b.cast(p, DType::kFloat64)),
                 node.dtype("dtype", b.dtype(p)))};
}

// The class is the first whose cumulative weight exceeds a uniform share of the total.
Values lower_multinomial(Builder& b, const NodeContext& node) {
  const Value logits = b.cast(node.input(0, {-1, -1}), DType::kFloat64);
  const Shape shape = {b.shape(logits)[0], node.count("sample_size", 1), 1};
  const Value sums = b.expand(b.emit(Op::kCumulate, {b.emit(Op::kSoftmax, {logits}, ir::Softmax{})},
                                     ir::Cumulative{ir::Cumulative::kSum, 1}),
                              1);
  const Value exceeds =
      b.less(b.mul(draw(b, node, shape, false), b.reduce(ir::Reduction::kMax, sums, {2})), sums);
  return {b.cast(b.pick(b.emit(Op::kArgMax, {exceeds}, ir::ArgMax{2, false, false}), 2, 0),
                 node.dtype("dtype", DType::kInt32))};
}

Values lower_dropout(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const bool drops = node.trains() || (node.has(2) && node.integer_in(2) != 0);
  const double ratio = !drops ? 0 : node.has(1) ? node.number_in(1) : node.number("ratio", 0.5);
  if (ratio == 0) return {x, b.filled(node.opset() < 10 ? b.dtype(x) : DType::kBool, b.shape(x), 1)};
  if (!(ratio > 0 && ratio < 1))
    fail<ModelError>("its ratio is ", ratio, ", but must be at least 0 and below 1");
  // By its place in the program, since each turn of a loop needs a mask of its own.
  const ir::Random noise = {b.shape(x), false, false, static_cast<uint32_t>(b.program().size())};
  const Value drawn =
      node.trains() ? b.emit(Op::kNoise, {node.entropy()}, noise) : draw(b, node, b.shape(x), false);
  const Value kept = b.less_equal(b.scalar_like(drawn, ratio), drawn);
  return {b.select(kept, b.mul(x, 1 / (1 - ratio)), b.scalar_like(x, 0)),
          node.opset() < 10 ? b.cast(kept, b.dtype(x)) : kept};
}

}  // namespace

Value draw(Builder& b, const NodeContext& node, const Shape& shape, bool normal) {
  const auto seed = node.def().attributes.find("seed");
  if (seed == node.def().attributes.end()) {
    // Nodes without a seed must differ from each other.
    Hasher hasher;
    for (const std::string& name : node.def().outputs) hasher.add_bytes(name.data(), name.size());
    return b.emit(Op::kRandom, {node.entropy()},
                  ir::Random{shape, normal, false, static_cast<uint32_t>(hasher.finish().low)});
  }
  const auto* whole = std::get_if<int64_t>(&seed->second);
  const double number = whole != nullptr ? static_cast<uint32_t>(*whole) : std::get<double>(seed->second);
  const bool is_plain = number >= 0 && number < 0x1p32 && number == std::floor(number);
  const auto bits =
      is_plain ? static_cast<uint32_t>(number) : std::bit_cast<uint32_t>(static_cast<float>(number));
  return b.emit(Op::kRandom, {node.entropy()}, ir::Random{shape, normal, true, bits});
}

std::span<const Lowering> random_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "Bernoulli",
       .since = 15,
       .code = lower_bernoulli,
       .attributes = "dtype:dtype seed:float",
       .is_random = true},
      {.op = "Dropout", .since = 7, .code = lower_dropout, .attributes = "ratio:float", .outputs = 2},
      {.op = "Dropout",
       .since = 12,
       .code = lower_dropout,
       .inputs = {1, 3},
       .attributes = "seed:int",
       .by_value = inputs_from(1, 2),
       .outputs = 2,
       .is_random = true},
      {.op = "Multinomial",
       .since = 7,
       .code = lower_multinomial,
       .attributes = "dtype:dtype sample_size:int seed:float",
       .is_random = true},
      {.op = "RandomNormal",
       .since = 1,
       .code = lower_random<true>,
       .inputs = {0, 0},
       .attributes = "dtype:dtype mean:float scale:float seed:float shape:ints",
       .is_random = true},
      {.op = "RandomNormalLike",
       .since = 1,
       .code = lower_random<true>,
       .attributes = "dtype:dtype mean:float scale:float seed:float",
       .is_random = true},
      {.op = "RandomUniform",
       .since = 1,
       .code = lower_random<false>,
       .inputs = {0, 0},
       .attributes = "dtype:dtype high:float low:float seed:float shape:ints",
       .is_random = true},
      {.op = "RandomUniformLike",
       .since = 1,
       .code = lower_random<false>,
       .attributes = "dtype:dtype high:float low:float seed:float",
       .is_random = true},
  };
  return kTable;
}

}  // namespace hr::lower
