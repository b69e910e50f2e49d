// Operators that draw random numbers.
#include <bit>

#include "base/element.h"
#include "base/fail.h"
#include "base/hash.h"
#include "lower/parts.h"

namespace hr::lower {
namespace {

template <bool kNormal>
Values lower_random(Builder& b, const Call& call) {
  const bool is_like = call.has(0);
  const Value unit = draw(b, call, is_like ? b.shape(call.input(0)) : call.integers("shape"), kNormal);
  const double shift = call.number(kNormal ? "mean" : "low", 0),
               scale = kNormal ? call.number("scale", 1) : call.number("high", 1) - shift;
  return {b.cast(b.add(b.mul(unit, scale), shift),
                 call.dtype("dtype", is_like ? b.dtype(call.input(0)) : DType::kFloat32))};
}

Values lower_bernoulli(Builder& b, const Call& call) {
  const Value p = call.input(0);
  return {b.cast(b.less(draw(b, call, b.shape(p), false), b.cast(p, DType::kFloat64)),
                 call.dtype("dtype", b.dtype(p)))};
}

// The class is the first whose cumulative weight exceeds a uniform share of the total.
Values lower_multinomial(Builder& b, const Call& call) {
  const Value logits = b.cast(call.input(0, {-1, -1}), DType::kFloat64);
  const Shape shape = {b.shape(logits)[0], call.count("sample_size", 1), 1};
  const Value sums = b.expand(b.emit(Op::kCumulate, {b.emit(Op::kSoftmax, {logits}, ir::Softmax{})},
                                     ir::Cumulative{ir::Cumulative::kSum, 1}),
                              1);
  const Value exceeds =
      b.less(b.mul(draw(b, call, shape, false), b.reduce(ir::Reduction::kMax, sums, {2})), sums);
  return {b.cast(b.pick(b.emit(Op::kArgMax, {exceeds}, ir::ArgMax{2, false, false}), 2, 0),
                 call.dtype("dtype", DType::kInt32))};
}

Values lower_dropout(Builder& b, const Call& call) {
  const Value x = call.input(0);
  const bool drops = call.trains() || (call.has(2) && call.integer_in(2) != 0);
  const double ratio = !drops ? 0 : call.has(1) ? call.number_in(1) : call.number("ratio", 0.5);
  if (ratio == 0) return {x, b.filled(call.opset() < 10 ? b.dtype(x) : DType::kBool, b.shape(x), 1)};
  if (!(ratio > 0 && ratio < 1))
    fail<ModelError>("its ratio is ", ratio, ", but must be at least 0 and below 1");
  // By its place in the program, since each turn of a loop needs a mask of its own.
  const ir::Random noise = {b.shape(x), false, false, static_cast<uint32_t>(b.program().size())};
  const Value drawn =
      call.trains() ? b.emit(Op::kNoise, {call.entropy()}, noise) : draw(b, call, b.shape(x), false);
  const Value kept = b.less_equal(b.scalar_like(drawn, ratio), drawn);
  return {b.select(kept, b.mul(x, 1 / (1 - ratio)), b.scalar_like(x, 0)),
          call.opset() < 10 ? b.cast(kept, b.dtype(x)) : kept};
}

}  // namespace

Value draw(Builder& b, const Call& call, const Shape& shape, bool normal) {
  const auto seed = call.node().attributes.find("seed");
  if (seed == call.node().attributes.end()) {
    // Nodes without a seed must differ from each other.
    Hasher hasher;
    for (const std::string& name : call.node().outputs) hasher.add_bytes(name.data(), name.size());
    return b.emit(Op::kRandom, {call.entropy()},
                  ir::Random{shape, normal, false, static_cast<uint32_t>(hasher.finish().low)});
  }
  const auto* whole = std::get_if<int64_t>(&seed->second);
  const double number = whole != nullptr ? static_cast<uint32_t>(*whole) : std::get<double>(seed->second);
  const bool is_plain = number >= 0 && number < 0x1p32 && number == std::floor(number);
  const auto bits =
      is_plain ? static_cast<uint32_t>(number) : std::bit_cast<uint32_t>(static_cast<float>(number));
  return b.emit(Op::kRandom, {call.entropy()}, ir::Random{shape, normal, true, bits});
}

std::span<const Lowering> random_lowerings() {
  static constexpr Lowering kTable[] = {
      drawing({"Bernoulli", 15, lower_bernoulli, {1, 1}, "dtype:d seed:f"}),
      {"Dropout", 7, lower_dropout, {1, 1}, "ratio:f", 0, 2},
      drawing({"Dropout", 12, lower_dropout, {1, 3}, "seed:i", inputs_from(1, 2), 2}),
      drawing({"Multinomial", 7, lower_multinomial, {1, 1}, "dtype:d sample_size:i seed:f"}),
      drawing({"RandomNormal", 1, lower_random<true>, {0, 0}, "dtype:d mean:f scale:f seed:f shape:I"}),
      drawing({"RandomNormalLike", 1, lower_random<true>, {1, 1}, "dtype:d mean:f scale:f seed:f"}),
      drawing({"RandomUniform", 1, lower_random<false>, {0, 0}, "dtype:d high:f low:f seed:f shape:I"}),
      drawing({"RandomUniformLike", 1, lower_random<false>, {1, 1}, "dtype:d high:f low:f seed:f"}),
  };
  return kTable;
}

}  // namespace hr::lower
