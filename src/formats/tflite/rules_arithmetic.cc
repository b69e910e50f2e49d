// Element-wise arithmetic, comparisons and logic.
#include <algorithm>
#include <numbers>

#include "base/element.h"
#include "formats/tflite/quantised.h"

namespace hr::tflite {
namespace {

// An ONNX operator's name, as a template's argument.
template <size_t kSize>
struct Name {
  constexpr Name(const char (&given)[kSize]) { std::copy_n(given, kSize, text); }
  char text[kSize] = {};
};

template <Name kType, size_t kOperands = 1>
Values plain(const Call& call) {
  return {map_real(call, kOperands, [](const Values& x) { return op(kType.text, {x.begin(), x.end()}); })};
}

// Both operands are brought to one scale, with `bits` more bits, and that scale is given to `combine`.
Value on_common_scale(const Call& call, int bits,
                      const std::function<Value(const Values&, double)>& combine) {
  const double common = 2.0 * std::max(Grid(call.tensor(0)).scale, Grid(call.tensor(1)).scale);
  return tabulate(call, 2, [&](Values x) {
    for (const size_t i : {0, 1}) {
      const Grid from(call.tensor(i));
      x[i] = requantise(from.centred(x[i]) * (1 << bits), {from.scale / common}, Grid(DType::kInt32));
    }
    return combine(x, common / (1 << bits));
  });
}

bool is_bytes(const Call& call) { return size_of(call.tensor(0).spec.dtype) == 1; }

template <Name kType>
Values add(const Call& call) {
  if (!call.tensor(0).is_quantised()) return {activate(plain<kType, 2>(call)[0], activation_in(call, 0))};
  const Grid to = Grid(call.result()).within(activation_in(call, 0));
  return {on_common_scale(call, is_bytes(call) ? 20 : 15, [&](const Values& x, double scale) {
    return requantise(op(kType.text, {x[0], x[1]}), {scale / to.scale}, to);
  })};
}

Value squared(const Value& x) { return x * x; }

Values squared_difference(const Call& call) {
  if (!call.tensor(0).is_quantised() || !is_bytes(call)) return {squared(call.real(0) - call.real(1))};
  const Grid to(call.result());
  return {on_common_scale(call, 7, [&](const Values& x, double scale) {
    return requantise(squared(x[0] - x[1]), {scale * scale / to.scale}, to);
  })};
}

Values multiply(const Call& call) {
  if (call.tensor(0).kind == TensorInfo::kComplex) throw Unsupported("on complex numbers");
  if (!call.tensor(0).is_quantised()) return {activate(call.real(0) * call.real(1), activation_in(call, 0))};
  const Grid a(call.tensor(0)), b(call.tensor(1)), to = Grid(call.result()).within(activation_in(call, 0));
  return {tabulate(call, 2, [&](const Values& x) {
    return requantise(a.centred(x[0]) * b.centred(x[1]), {a.scale * b.scale / to.scale}, to);
  })};
}

Values divide(const Call& call) {
  return {map_real(call, 2, [&](const Values& x) { return activate(x[0] / x[1], activation_in(call, 0)); })};
}

// It has the sign of the divisor.
Value floor_remainder(const Value& a, const Value& b) {
  if (!is_float(a.dtype())) return op("Mod", {a, b});
  const Value rest = op("Mod", {a, b}, {{"fmod", 1}});
  return where(less(op("Sign", {rest}) * b, b.constant_like(0)), rest + b, rest);
}

Values floor_divide(const Call& call) {
  const Value a = call.stored(0), b = call.stored(1);
  return {is_float(a.dtype()) ? op("Floor", {a / b}) : (a - floor_remainder(a, b)) / b};
}

Values absolute(const Call& call) {
  if (!call.tensor(0).is_quantised()) return plain<"Abs">(call);
  const Grid from(call.tensor(0)), to(call.result());
  return {tabulate(call, 1, [&](const Values& x) {
    return requantise(op("Abs", {from.centred(x[0])}), {from.scale / to.scale}, to);
  })};
}

Values add_all(const Call& call) {
  Value sum = call.real(0);
  for (size_t i = 1; i < call.inputs(); ++i) sum = sum + call.real(i);
  return {sum};
}

Values arc_tangent(const Call& call) {
  const Value y = call[0], x = call[1], zero = x.constant_like(0);
  // The reciprocal shows the sign of a zero too.
  const auto is_negative = [&](const Value& v) { return less(v + 1 / v, zero); };
  const Value turn =
      where(is_negative(y), x.constant_like(-std::numbers::pi), x.constant_like(std::numbers::pi));
  return {where(op("Equal", {y, zero}), zero, op("Atan", {y / x})) + where(is_negative(x), turn, zero)};
}

// Quantised operands are compared in units of 1/256.
template <Name kType, bool kIsNegated = false>
Values compare(const Call& call) {
  const auto test = [](const Values& x) {
    const Value result = op(kType.text, {x[0], x[1]});
    return kIsNegated ? op("Not", {result}) : result;
  };
  if (!call.tensor(0).is_quantised() || !is_bytes(call)) return {test({call.real(0), call.real(1)})};
  return {tabulate(call, 2, [&](Values x) {
    for (const size_t i : {0, 1}) {
      const Grid from(call.tensor(i));
      x[i] = requantise(from.centred(x[i]) * 256, {from.scale}, Grid(DType::kInt32));
    }
    return test(x);
  })};
}

// SELECT may have one condition for each row.
Values select_rows(const Call& call) {
  const Value own = sizes(call[0]), others = op("Slice", {sizes(call[1]), sizes(own), Shape{kMaxRank}});
  return {where(reshape(call[0], concat({own, others * 0 + 1})), call[1], call[2])};
}

Values shift_right(const Call& call) {
  const DType dtype = call.stored(0).dtype();
  if (size_of(dtype) > 4) throw Unsupported("on 64-bit integers");
  Shape powers;
  for (int bit = 0; bit < bits_of(dtype); ++bit) powers.push_back(int64_t{1} << bit);
  const Value x = call.integers(0),
              divisor = op("Gather", {powers, clamp(call.integers(1), 0, bits_of(dtype) - 1)});
  return {(x - floor_remainder(x, divisor)) / divisor};
}

Values bucketise(const Call& call) {
  const std::vector<double> borders = call.options.numbers<float, double>(0);
  const Value passed =
      op("LessOrEqual", {Tensor::of(borders), unsqueeze(cast(call[0], DType::kFloat64), {-1})});
  return {pick(reduce("Sum", cast(passed, DType::kInt32), {-1}), 0, -1)};
}

// A complex number is held as a pair, along a last axis of its own.
Values convert_type(const Call& call) {
  const Value x = call.tensor(0).kind == TensorInfo::kComplex ? pick(call[0], 0, -1) : call.stored(0);
  if (call.result().kind != TensorInfo::kComplex) return {cast(x, call.result().spec.dtype)};
  if (call.tensor(0).kind == TensorInfo::kComplex) return {call[0]};
  return {op("Pad", {unsqueeze(cast(x, DType::kFloat32), {-1}), Shape{0, 1}, Value(), Shape{-1}})};
}

}  // namespace

std::span<const Rule> arithmetic_rules() {
  static constexpr Rule kRules[] = {
      {"ABS", absolute},
      {"ADD", add<"Add">, 11},
      {"ADD_N", add_all},
      {"ATAN2", arc_tangent},
      {"BITWISE_XOR", plain<"BitwiseXor", 2>},
      {"BUCKETIZE", bucketise, 115},
      {"CAST", convert_type},
      {"CEIL", plain<"Ceil">},
      {"COMPLEX_ABS", [](const Call& call) { return Values{pick(reduce("L2", call[0], {-1}), 0, -1)}; }},
      {"COS", plain<"Cos">},
      {"DIV", divide, 29},
      {"EQUAL", compare<"Equal">},
      {"EXP", plain<"Exp">},
      {"FLOOR", plain<"Floor">},
      {"FLOOR_DIV", floor_divide},
      {"FLOOR_MOD", [](const Call& call) { return Values{floor_remainder(call.stored(0), call.stored(1))}; }},
      {"GREATER", compare<"Greater">},
      {"GREATER_EQUAL", compare<"GreaterOrEqual">},
      {"IMAG", [](const Call& call) { return Values{pick(call[0], 1, -1)}; }},
      {"LESS", compare<"Less">},
      {"LESS_EQUAL", compare<"LessOrEqual">},
      {"LOG", plain<"Log">},
      {"LOGICAL_AND", plain<"And", 2>},
      {"LOGICAL_NOT", plain<"Not">},
      {"LOGICAL_OR", plain<"Or", 2>},
      {"MAXIMUM",
       [](const Call& call) {
         return Values{op("Max", {call[0], call[1]})};
       }},
      {"MINIMUM",
       [](const Call& call) {
         return Values{op("Min", {call[0], call[1]})};
       }},
      {"MUL", multiply, 21},
      {"NEG", plain<"Neg">},
      {"NOT_EQUAL", compare<"Equal", true>},
      {"POW", plain<"Pow", 2>},
      {"REAL", [](const Call& call) { return Values{pick(call[0], 0, -1)}; }},
      {"RIGHT_SHIFT", shift_right},
      {"ROUND", plain<"Round">},
      {"RSQRT",
       [](const Call& call) {
         return Values{map_real(call, 1, [](const Values& x) { return 1 / op("Sqrt", {x[0]}); })};
       }},
      {"SELECT", select_rows},
      {"SELECT_V2", [](const Call& call) { return Values{where(call[0], call[1], call[2])}; }},
      {"SIGN", plain<"Sign">},
      {"SIN", plain<"Sin">},
      {"SQRT", plain<"Sqrt">},
      {"SQUARE", [](const Call& call) { return Values{squared(call.real(0))}; }},
      {"SQUARED_DIFFERENCE", squared_difference},
      {"SUB", add<"Sub">, 28},
  };
  return kRules;
}

}  // namespace hr::tflite
