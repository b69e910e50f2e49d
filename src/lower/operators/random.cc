// Operators that draw random numbers.
#include <bit>
#include <cmath>
#include <span>
#include <string>
#include <variant>

#include "base/fail.h"
#include "base/hash.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

enum class Distribution : uint8_t { kUniform, kNormal };

// A seed is an integer for Dropout and a float elsewhere. A whole number means the same as either.
uint32_t seed_bits(const Attribute& seed) {
  if (const auto* integer = std::get_if<int64_t>(&seed)) return static_cast<uint32_t>(*integer);
  const double number = std::get<double>(seed);
  if (number >= 0 && number < 0x1p32 && number == std::floor(number)) return static_cast<uint32_t>(number);
  return std::bit_cast<uint32_t>(static_cast<float>(number));
}

// Nodes without a seed must still differ from each other.
uint32_t seed_from_names(const NodeDef& def) {
  Hasher hasher;
  for (const std::string& name : def.outputs) hasher.add_bytes(name.data(), name.size());
  return static_cast<uint32_t>(hasher.finish().low);
}

// Uniform in [0, 1) or standard normal, as float64.
Value draw(Builder& b, const NodeContext& node, const Shape& shape, Distribution distribution) {
  const auto seed = node.def().attributes.find("seed");
  const bool is_seeded = seed != node.def().attributes.end();
  const ir::Random random = {.shape = shape,
                             .normal = distribution == Distribution::kNormal,
                             .is_seeded = is_seeded,
                             .seed = is_seeded ? seed_bits(seed->second) : seed_from_names(node.def())};
  return b.emit(Op::kRandom, {node.entropy()}, random);
}

// The ...Like forms take their shape and default type from an input.
Value draw_scaled(Builder& b, const NodeContext& node, Distribution distribution, double scale,
                  double shift) {
  const Shape shape = node.has(0) ? b.shape(node.input(0)) : node.integers("shape");
  const DType dtype = node.dtype("dtype", node.has(0) ? b.dtype(node.input(0)) : DType::kFloat32);
  return b.cast(b.add(b.mul(draw(b, node, shape, distribution), scale), shift), dtype);
}

Values lower_random_normal(Builder& b, const NodeContext& node) {
  return {draw_scaled(b, node, Distribution::kNormal, node.number("scale", 1), node.number("mean", 0))};
}

Values lower_random_uniform(Builder& b, const NodeContext& node) {
  const double low = node.number("low", 0);
  return {draw_scaled(b, node, Distribution::kUniform, node.number("high", 1) - low, low)};
}

Values lower_bernoulli(Builder& b, const NodeContext& node) {
  const Value p = node.input(0);
  const Value uniform = draw(b, node, b.shape(p), Distribution::kUniform);
  return {b.cast(b.less(uniform, b.cast(p, DType::kFloat64)), node.dtype("dtype", b.dtype(p)))};
}

// A sample is the first class whose cumulative probability exceeds a uniform share of the total.
Values lower_multinomial(Builder& b, const NodeContext& node) {
  const Value logits = b.cast(node.input(0, {-1, -1}), DType::kFloat64);
  const Value probabilities = b.emit(Op::kSoftmax, {logits}, ir::Softmax{});
  const Value sums = b.emit(Op::kCumulate, {probabilities}, ir::Cumulative{ir::Cumulative::kSum, 1});

  // From here on the axes are [batch, samples, classes].
  const Value cumulative = b.expand(sums, 1);
  const Shape shape = {b.shape(logits)[0], node.count("sample_size", 1), 1};
  const Value uniform = draw(b, node, shape, Distribution::kUniform);
  const Value share = b.mul(uniform, b.reduce(ir::Reduction::kMax, cumulative, {2}));
  const Value first_above = b.emit(Op::kArgMax, {b.less(share, cumulative)}, ir::ArgMax{.axis = 2});
  return {b.cast(b.pick(first_above, 2, 0), node.dtype("dtype", DType::kInt32))};
}

double dropout_ratio(const NodeContext& node) {
  const bool is_training = node.trains() || (node.has(2) && node.integer_in(2) != 0);
  if (!is_training) return 0;
  const double ratio = node.has(1) ? node.number_in(1) : node.number("ratio", 0.5);
  if (!(ratio >= 0 && ratio < 1))
    fail<ModelError>("its ratio is ", ratio, ", but must be at least 0 and below 1");
  return ratio;
}

Value dropout_noise(Builder& b, const NodeContext& node, const Shape& shape) {
  if (!node.trains()) return draw(b, node, shape, Distribution::kUniform);
  // Seeded by its position in the program, since each iteration of a loop needs a mask of its own.
  const ir::Random noise = {.shape = shape, .seed = static_cast<uint32_t>(b.program().size())};
  return b.emit(Op::kNoise, {node.entropy()}, noise);
}

Values lower_dropout(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const DType mask_dtype = node.opset() < 10 ? b.dtype(x) : DType::kBool;
  const double ratio = dropout_ratio(node);
  if (ratio == 0) return {x, b.filled(mask_dtype, b.shape(x), 1)};
  const Value noise = dropout_noise(b, node, b.shape(x));
  const Value is_kept = b.less_equal(b.scalar_like(noise, ratio), noise);
  return {b.select(is_kept, b.mul(x, 1 / (1 - ratio)), b.scalar_like(x, 0)), b.cast(is_kept, mask_dtype)};
}

}  // namespace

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
       .code = lower_random_normal,
       .inputs = {0, 0},
       .attributes = "dtype:dtype mean:float scale:float seed:float shape:ints",
       .is_random = true},
      {.op = "RandomNormalLike",
       .since = 1,
       .code = lower_random_normal,
       .attributes = "dtype:dtype mean:float scale:float seed:float",
       .is_random = true},
      {.op = "RandomUniform",
       .since = 1,
       .code = lower_random_uniform,
       .inputs = {0, 0},
       .attributes = "dtype:dtype high:float low:float seed:float shape:ints",
       .is_random = true},
      {.op = "RandomUniformLike",
       .since = 1,
       .code = lower_random_uniform,
       .attributes = "dtype:dtype high:float low:float seed:float",
       .is_random = true},
  };
  return kTable;
}

}  // namespace hr::lower
