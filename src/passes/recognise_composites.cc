#include <array>
#include <cmath>
#include <numbers>
#include <utility>
#include <vector>

#include "base/dtype_traits.h"
#include "passes/passes.h"
#include "passes/pattern.h"
#include "passes/rewrite.h"

namespace hr::ir {
namespace {

struct Spelling {
  Op op;
  Pattern pattern;
};

template <int kHigh>
bool clamps_from_zero_to(const Node& node) {
  return node.get<Bounds>().low == 0 && node.get<Bounds>().high == kHigh;
}

Pattern negated(const Pattern& x) { return {Op::kNeg, {x}}; }

std::vector<Spelling> activation_spellings() {
  using std::numbers::pi, std::numbers::sqrt2;
  const Pattern x = Pattern::variable(0);
  const Pattern unit_ramp(Op::kClamp, {x * (1.0 / 6) + 0.5}, clamps_from_zero_to<1>);
  const Pattern relu6(Op::kClamp, {x + 3}, clamps_from_zero_to<6>);
  std::vector<Spelling> spellings = {
      {Op::kSilu, x * Pattern(Op::kSigmoid, {x})},
      {Op::kHardSwish, x * unit_ramp},
      {Op::kHardSwish, x * (relu6 / 6)},
      {Op::kHardSwish, x * relu6 / 6},
  };
  const Spelling gates[] = {
      {Op::kGelu, Pattern(Op::kErf, {x / sqrt2}) + 1},
      {Op::kGelu, Pattern(Op::kErf, {x * (1 / sqrt2)}) + 1},
      // TensorFlow's erfc(-x / sqrt2).
      {Op::kGelu, Pattern(Op::kErf, {negated(negated(x) * (1 / sqrt2))}) + 1},
      {Op::kGeluTanh, Pattern(Op::kTanh, {(x + x * x * x * 0.044715) * std::sqrt(2 / pi)}) + 1},
  };
  for (const Spelling& gate : gates) {
    spellings.push_back({gate.op, x * gate.pattern * 0.5});
    spellings.push_back({gate.op, x * 0.5 * gate.pattern});
    spellings.push_back({gate.op, x * (gate.pattern * 0.5)});
  }
  return spellings;
}

Replacement recognise_activation(Rewriter& b, const Node& node) {
  // The patterns in this file are never destroyed, because another thread may still compile at exit.
  static const auto& spellings = *new std::vector(activation_spellings());
  for (const Spelling& spelling : spellings) {
    const auto bound = spelling.pattern.match(b, node);
    if (bound && b.type((*bound)[0]) == node.type) return b.unary(spelling.op, (*bound)[0]);
  }
  return std::nullopt;
}

bool is_mean_of_rows(const Node& node) {
  const auto& reduction = node.get<Reduction>();
  return reduction.kind == Reduction::kMean && reduction.axes == Axes{node.type.rank() - 1};
}

struct NormSpelling {
  bool centres;
  Pattern pattern;
};

Pattern mean(const Pattern& x) { return {Op::kReduce, {x}, is_mean_of_rows}; }

Value plain_norm(Rewriter& b, Value x, double epsilon, bool centres) {
  const DType dtype = b.dtype(x);
  const Shape row = {b.shape(x).back()};
  return b.emit(Op::kLayerNorm, {x, b.filled(dtype, row, 1), b.filled(dtype, row, 0)},
                Norm{static_cast<float>(epsilon), centres});
}

std::vector<NormSpelling> norm_spellings() {
  const Pattern x = Pattern::variable(0);
  const Pattern epsilon = Pattern::variable(1);
  const auto rms = [&](const Pattern& of) { return Pattern(Op::kSqrt, {mean(of * of) + epsilon}); };
  const Pattern centred = x - mean(x);
  return {{true, centred / rms(centred)}, {false, x / rms(x)}, {false, x * (1 / rms(x))}};
}

Replacement recognise_layer_norm(Rewriter& b, const Node& node) {
  static const auto& spellings = *new std::vector(norm_spellings());
  if (node.type.dtype == DType::kFloat64) return std::nullopt;
  for (const NormSpelling& spelling : spellings) {
    const auto bound = spelling.pattern.match(b, node);
    if (!bound || b.type((*bound)[0]) != node.type) continue;
    const std::optional<double> epsilon = b.number((*bound)[1]);
    if (epsilon) return plain_norm(b, (*bound)[0], *epsilon, spelling.centres);
  }
  return std::nullopt;
}

// TensorFlow and Keras fold a layer norm's scale, and perhaps its offset, into a factor and a term for each
// row.
std::vector<Pattern> folded_norm_spellings() {
  const Pattern x = Pattern::variable(0);
  const Pattern offset = Pattern::variable(3);
  const auto factor_for = [](const Pattern& variance) {
    return (1 / Pattern(Op::kSqrt, {variance + Pattern::variable(1)})) * Pattern::variable(2);
  };
  const Pattern centred = x - mean(x);
  const Pattern variance = mean(centred * centred);
  const Pattern factor = factor_for(variance);
  // The mean of what is centred is only its rounding error.
  const Pattern corrected_variance(Op::kMax, {variance - mean(centred) * mean(centred), 0.0});
  return {x * factor + (offset - mean(x) * factor), x * factor + (offset + negated(mean(x)) * factor),
          centred * factor_for(corrected_variance) + offset};
}

Replacement recognise_folded_norm(Rewriter& b, const Node& node) {
  static const auto& spellings = *new std::vector(folded_norm_spellings());
  if (node.type.dtype == DType::kFloat64) return std::nullopt;
  for (const Pattern& spelling : spellings) {
    const auto bound = spelling.match(b, node);
    if (!bound || b.type((*bound)[0]) != node.type) continue;
    const auto [x, epsilon, scale, offset] = *bound;
    if (const std::optional<double> number = b.number(epsilon))
      return b.add(b.mul(plain_norm(b, x, *number, /*centres=*/true), scale), offset);
  }
  return std::nullopt;
}

template <Reduction::Kind kKind>
bool reduces_one_axis(const Node& node) {
  return node.get<Reduction>().kind == kKind && node.get<Reduction>().axes.size() == 1;
}

Pattern softmax_spelling(const Softmax& kind) {
  const Pattern x = Pattern::variable(0);
  const Pattern shifted = x - Pattern(Op::kReduce, {x}, reduces_one_axis<Reduction::kMax>);
  const Pattern power(Op::kExp, {shifted});
  const Pattern sum(Op::kReduce, {power}, reduces_one_axis<Reduction::kSum>);
  return kind.log ? shifted - Pattern(Op::kLog, {sum}) : power / sum;
}

Replacement recognise_softmax(Rewriter& b, const Node& node) {
  static const auto& plain_spelling = *new Pattern(softmax_spelling({.log = false}));
  static const auto& log_spelling = *new Pattern(softmax_spelling({.log = true}));
  const bool log = node.op == Op::kSub;
  const auto bound = (log ? log_spelling : plain_spelling).match(b, node);
  if (!bound) return std::nullopt;

  // Both sides must be shifted by the same maximum, along the axis of the sum.
  const auto operand = [&](const Node& of, size_t i) -> const Node& { return b.node(of.inputs[i]); };
  const Node& left_shifted = log ? operand(node, 0) : operand(operand(node, 0), 0);
  const Node& sum = log ? operand(operand(node, 1), 0) : operand(node, 1);
  const Node& right_shifted = operand(operand(sum, 0), 0);
  const Node& maximum = operand(left_shifted, 1);
  const int64_t axis = sum.get<Reduction>().axes[0];
  if (left_shifted.inputs[1] != right_shifted.inputs[1] || maximum.get<Reduction>().axes[0] != axis)
    return std::nullopt;

  const int64_t last = node.type.rank() - 1;
  const Value rows = b.move_axis((*bound)[0], axis, last);
  return b.move_axis(b.emit(Op::kSoftmax, {rows}, Softmax{log}), last, axis);
}

Replacement recognise(Rewriter& b, const Node& node) {
  if (node.op == Op::kAdd && is_float(node.type.dtype)) return recognise_folded_norm(b, node);
  const bool may_end_composite = node.op == Op::kSub || node.op == Op::kMul || node.op == Op::kDiv;
  if (!may_end_composite || !is_float(node.type.dtype)) return std::nullopt;
  for (const auto rule : {recognise_activation, recognise_layer_norm, recognise_softmax}) {
    if (const Replacement found = rule(b, node)) return found;
  }
  return std::nullopt;
}

}  // namespace

Program recognise_composites(Program program) { return rewrite(std::move(program), recognise); }

}  // namespace hr::ir
