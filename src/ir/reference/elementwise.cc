#include <algorithm>
#include <cmath>
#include <concepts>
#include <numbers>
#include <utility>

#include "base/element.h"
#include "base/fail.h"
#include "ir/reference/forms.h"

namespace hr::ir::reference {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// Zero and NaN stay as they are.
template <class Number>
Number sign(Number x) {
  if (x > 0) return 1;
  return x == 0 || std::isnan(x) ? x : static_cast<Number>(-1);
}

double arithmetic(Op op, double a, double b) {
  using std::numbers::pi, std::numbers::sqrt2;
  switch (op) {
    case Op::kNeg: return -a;
    case Op::kAbs: return std::abs(a);
    case Op::kSign: return sign(a);
    case Op::kFloor: return std::floor(a);
    case Op::kCeil: return std::ceil(a);
    case Op::kRound: return std::nearbyint(a);
    case Op::kSqrt: return std::sqrt(a);
    case Op::kExp: return std::exp(a);
    case Op::kLog: return std::log(a);
    case Op::kSin: return std::sin(a);
    case Op::kCos: return std::cos(a);
    case Op::kExpm1: return std::expm1(a);
    case Op::kLog1p: return std::log1p(a);
    case Op::kTan: return std::tan(a);
    case Op::kAsin: return std::asin(a);
    case Op::kAcos: return std::acos(a);
    case Op::kAtan: return std::atan(a);
    case Op::kSinh: return std::sinh(a);
    case Op::kCosh: return std::cosh(a);
    case Op::kAsinh: return std::asinh(a);
    case Op::kAcosh: return std::acosh(a);
    case Op::kAtanh: return std::atanh(a);
    case Op::kErf: return std::erf(a);
    case Op::kTanh: return std::tanh(a);
    case Op::kSigmoid: return sigmoid(a);
    case Op::kGelu: return a / 2 * std::erfc(-a / sqrt2);
    case Op::kGeluTanh: return a / 2 * (1 + std::tanh(std::sqrt(2 / pi) * (a + 0.044715 * a * a * a)));
    case Op::kSilu: return a * sigmoid(a);
    case Op::kHardSwish: return a * std::clamp(a / 6 + 0.5, 0.0, 1.0);
    case Op::kAdd: return a + b;
    case Op::kSub: return a - b;
    case Op::kMul: return a * b;
    case Op::kDiv: return a / b;
    case Op::kRemainder: return std::fmod(a, b);
    case Op::kPow: return std::pow(a, b);
    default: broken_invariant("an element-wise operation", __FILE_NAME__, __LINE__);
  }
}

template <class Integer>
uint64_t power(Integer base, Integer exponent) {
  if (std::cmp_less(exponent, 0)) {
    const bool is_unit = base == 1 || std::cmp_equal(base, -1);
    return is_unit ? power<Integer>(base, exponent & 1) : 0;
  }
  uint64_t result = 1;
  uint64_t square = base;
  for (; exponent != 0; exponent >>= 1) {
    if ((exponent & 1) != 0) result *= square;
    square *= square;
  }
  return result;
}

// In unsigned arithmetic, which wraps where signed arithmetic would be undefined.
template <std::integral Integer>
uint64_t arithmetic(Op op, Integer a, Integer b) {
  const uint64_t x = a;
  const uint64_t y = b;
  if ((op == Op::kDiv || op == Op::kRemainder) && b == 0) fail_on_zero_divisor();
  switch (op) {
    case Op::kNeg: return -x;
    case Op::kAbs: return a > 0 ? x : -x;
    case Op::kSign: return sign(a);
    case Op::kAdd: return x + y;
    case Op::kSub: return x - y;
    case Op::kMul: return x * y;
    case Op::kDiv: return std::cmp_equal(b, -1) ? -x : a / b;
    case Op::kRemainder: return std::cmp_equal(b, -1) ? 0 : a % b;
    case Op::kPow: return power(a, b);
    case Op::kAnd: return x & y;
    case Op::kOr: return x | y;
    case Op::kXor: return x ^ y;
    case Op::kShiftLeft: return y < 64 ? x << y : 0;
    // A shift by 64 is undefined, so two shifts move everything out and leave the sign.
    case Op::kShiftRight: return y < 64 ? a >> y : a >> 63 >> 1;
    default:
      if (traits(op).is_rounding) return x;
      broken_invariant("an element-wise operation on integers", __FILE_NAME__, __LINE__);
  }
}

// The inputs are in the first registers, and each instruction fills the next.
double run_formula(const Formula& formula, double* registers, size_t inputs) {
  size_t filled = inputs;
  for (const Formula::Instruction& step : formula.instructions) {
    double value = registers[step.operands[0]];
    if (step.op == Op::kClamp) {
      value = clamp(value, step.bounds);
    } else if (step.op != Op::kCast) {
      value = apply(step.op, value, registers[step.operands[1]], registers[step.operands[2]]);
    }
    registers[filled] =
        step.dtype == DType::kBool ? static_cast<float>(value != 0) : static_cast<float>(value);
    ++filled;
  }
  return registers[filled - 1];
}

// Stores `compute(the operands' values)` for each element.
template <class Wide, class Compute>
void map_elements(const Node& node, Operands in, void* out, Compute compute) {
  Load<Wide> read[Formula::kMaxInputs] = {};
  bool has_full_size[Formula::kMaxInputs] = {};
  for (size_t i = 0; i < in.size(); ++i) {
    read[i] = loader<Wide>(in[i].type->dtype);
    has_full_size[i] = in[i].type->size() == node.type.size();
  }
  const Store<Wide> write = storer<Wide>(node.type.dtype);
  Wide values[Formula::kMaxInputs + Formula::kMaxInstructions] = {};
  for_each_index(node.type.shape, [&](const Index& index, int64_t position) {
    for (size_t i = 0; i < in.size(); ++i) {
      const int64_t at =
          has_full_size[i] ? position : position_in(in[i].type->shape, index, node.type.rank());
      values[i] = read[i](in[i].data, at);
    }
    write(out, position, compute(values));
  });
}

void cast(const Node& node, Operands in, void* out) {
  convert(in[0].type->dtype, in[0].data, node.type.dtype, out, node.type.size());
}

void clamp_elements(const Node& node, Operands in, void* out) {
  map_elements<double>(node, in, out, [&](const double* x) { return clamp(*x, node.get<Bounds>()); });
}

void fused(const Node& node, Operands in, void* out) {
  map_elements<double>(node, in, out, [&](double* registers) {
    return run_formula(node.get<Formula>(), registers, in.size());
  });
}

void apply_to_elements(const Node& node, Operands in, void* out) {
  with_wide_type(in.back().type->dtype, [&]<class Wide>(Wide) {
    map_elements<Wide>(node, in, out, [&](const Wide* x) { return apply(node.op, x[0], x[1], x[2]); });
  });
}

}  // namespace

double clamp(double x, const Bounds& bounds) {
  if (bounds.replaces_nan && std::isnan(x)) return bounds.low;
  return std::min<double>(std::max<double>(x, bounds.low), bounds.high);
}

template <class Wide>
Wide apply(Op op, Wide a, Wide b, Wide c) {
  switch (op) {
    case Op::kMin: return a < b || std::isnan(a) ? a : b;
    case Op::kMax: return a > b || std::isnan(a) ? a : b;
    case Op::kEqual: return a == b;
    case Op::kLess: return a < b;
    case Op::kLessEqual: return a <= b;
    case Op::kSelect: return a != 0 ? b : c;
    default: return static_cast<Wide>(arithmetic(op, a, b));
  }
}

template double apply(Op, double, double, double);
template int64_t apply(Op, int64_t, int64_t, int64_t);
template uint64_t apply(Op, uint64_t, uint64_t, uint64_t);

Form elementwise_form(Op op) {
  switch (op) {
    case Op::kCast: return cast;
    case Op::kClamp: return clamp_elements;
    case Op::kFused: return fused;
    case Op::kQuantise:
    case Op::kDequantise: return nullptr;  // See quantisation_form.
    default: return is_elementwise(op) ? apply_to_elements : nullptr;
  }
}

}  // namespace hr::ir::reference
