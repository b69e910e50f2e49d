#include "cuda/prepare.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "cuda/codegen/node_work.h"
#include "passes/magnitude.h"
#include "passes/rewrite.h"
#include "plan/winograd_weights.h"

namespace hr::cuda {
namespace {

using ir::Op;
using ir::Rewriter;
using ir::Value;

// With fewer channels, neither tensor cores nor Winograd's transforms pay.
constexpr int64_t kFewChannels = 32;
constexpr size_t kMaxCudnnAxes = 3;
constexpr int kWinogradTile = 4;

bool all_are(const Shape& values, int64_t wanted) {
  return std::ranges::count(values, wanted) == std::ssize(values);
}

Value multiply(Rewriter& b, ir::Values inputs, const ir::Epilogue& epilogue, bool uses_bf16) {
  if (!uses_bf16 || !b.is_constant(inputs[1]) || b.shape(inputs[0]).back() < kFewChannels)
    return b.emit(Op::kMatMul, std::move(inputs), ir::MatMul{epilogue});
  for (const size_t i : {0, 1}) inputs[i] = b.cast(inputs[i], DType::kBFloat16);
  return b.emit(Op::kMatMul, std::move(inputs), ir::MatMul{epilogue, 0, ir::ProductFormat::kBFloat16});
}

bool is_pointwise(const ir::Window& window, const Shape& x) {
  for (size_t i = 0; i < window.taps.size(); ++i) {
    if ((window.output[i] - 1) * window.strides[i] >= x[i + 1]) return false;
  }
  return all_are(window.taps, 1) && all_are(window.before, 0);
}

Value as_matmul(Rewriter& b, const ir::Node& node, bool uses_bf16) {
  const auto& conv = node.get<ir::Conv>();
  ir::Values inputs = node.inputs;
  ir::Region pixels = ir::whole(b.shape(inputs[0]));
  std::ranges::copy(conv.window.strides, pixels.steps.begin() + 1);
  std::ranges::copy(conv.window.output, pixels.sizes.begin() + 1);
  inputs[1] = b.reshape(inputs[1], {pixels.sizes.back(), node.type.shape.back()});
  if (pixels.sizes != b.shape(inputs[0])) inputs[0] = b.slice(inputs[0], std::move(pixels));
  return multiply(b, std::move(inputs), conv.epilogue, uses_bf16);
}

bool suits_winograd(const Rewriter& b, const ir::Node& node) {
  const ir::Window& window = node.get<ir::Conv>().window;
  const Shape& w = b.shape(node.inputs[1]);
  if (window.taps != Shape{3, 3} || !all_are(window.strides, 1) || !all_are(window.dilations, 1))
    return false;
  if (!b.is_constant(node.inputs[1]) || std::min(w[2], w[3]) < kFewChannels) return false;
  constexpr int64_t kPoints = 36;
  const int64_t tiles_per_image =
      ceil_div(window.output[0], kWinogradTile) * ceil_div(window.output[1], kWinogradTile);
  return node.type.shape[0] * tiles_per_image * kPoints * std::max(w[2], w[3]) <= kMaxKernelElements;
}

// The plain weights follow the transformed ones, for the tiles that are summed directly.
Value as_winograd(Rewriter& b, const ir::Node& node) {
  ir::Conv conv = node.get<ir::Conv>();
  ir::Values inputs = node.inputs;
  const Shape& w = b.shape(inputs[1]);
  conv.tile = kWinogradTile;
  const Value matrix = b.constant(winograd_weight_matrix(kWinogradTile));
  const Value taps = b.reshape(inputs[1], {9, w[2] * w[3]});
  const Value both = b.concat({b.matmul(matrix, taps), taps}, 0);
  inputs[1] = b.reshape(both, {b.shape(both)[0], w[2], w[3]});
  return b.emit(Op::kConv, std::move(inputs), std::move(conv));
}

int64_t dilated_size(const ir::Window& window, size_t axis) {
  return (window.taps[axis] - 1) * window.dilations[axis] + 1;
}

bool gives_output(const ir::Window& window, const Shape& x, size_t axis, int64_t padding) {
  const int64_t room = x[axis + 1] + padding - dilated_size(window, axis);
  return room >= 0 && room / window.strides[axis] + 1 == window.output[axis];
}

bool is_even_along(const ir::Window& window, const Shape& x, size_t axis) {
  const int64_t before = window.before[axis];
  return before >= 0 && before < dilated_size(window, axis) && gives_output(window, x, axis, 2 * before);
}

// Moves the padding that cuDNN cannot do out of the window, and into `image`. Returns false if cuDNN
// cannot take the window even so.
bool pad_for_cudnn(Rewriter& b, Value& image, ir::Window& window) {
  const Shape& x = b.shape(image);
  if (window.taps.size() > kMaxCudnnAxes) return false;
  ir::Pads margins = {Shape(x.size()), Shape(x.size())};
  for (size_t i = 0; i < window.taps.size(); ++i) {
    if (window.before[i] < 0 || window.after[i] < 0) return false;
    if (is_even_along(window, x, i)) continue;
    if (!gives_output(window, x, i, window.before[i] + window.after[i])) return false;
    margins.before[i + 1] = std::exchange(window.before[i], 0);
    margins.after[i + 1] = std::exchange(window.after[i], 0);
  }
  image = b.pad(image, std::move(margins), b.scalar_like(image, 0));
  return b.type(image).size() <= kMaxKernelElements;
}

ir::Replacement as_cudnn_weight_gradient(Rewriter& b, const ir::Node& node) {
  ir::WeightGradient attrs = node.get<ir::WeightGradient>();
  ir::Values inputs = node.inputs;
  if (attrs.groups > 1 || !pad_for_cudnn(b, inputs[0], attrs.window)) return std::nullopt;
  return b.emit(Op::kWeightGradient, std::move(inputs), std::move(attrs));
}

ir::Replacement as_cudnn_convolution(Rewriter& b, const ir::Node& node) {
  ir::Conv conv = node.get<ir::Conv>();
  ir::Values inputs = node.inputs;
  if (!pad_for_cudnn(b, inputs[0], conv.window)) return std::nullopt;
  inputs[1] = b.move_axis(inputs[1], node.type.rank() - 1, 0);
  conv.filters_first = true;
  return b.emit(Op::kConv, std::move(inputs), std::move(conv));
}

}  // namespace

bool is_padded_evenly(const ir::Window& window, const Shape& x) {
  for (size_t axis = 0; axis < window.taps.size(); ++axis) {
    if (!is_even_along(window, x, axis)) return false;
  }
  return window.taps.size() <= kMaxCudnnAxes;
}

bool is_prepared(const ir::Node& node) {
  if (const auto* conv = node.attrs.get_if<ir::Conv>())
    return conv->filters_first || (conv->tile > 0 && conv->packed_columns == 0);
  const auto* matmul = node.attrs.get_if<ir::MatMul>();
  return matmul != nullptr && matmul->format != ir::ProductFormat::kFloat32 && matmul->packed_columns == 0;
}

ir::Program prepare(ir::Program program, const NodeFilter& is_chosen, bool uses_bf16) {
  return ir::rewrite(std::move(program), [&](Rewriter& b, const ir::Node& node) -> ir::Replacement {
    const bool is_product = node.epilogue() != nullptr || node.op == Op::kWeightGradient;
    if (!is_product || node.type.dtype != DType::kFloat32 || node.type.size() == 0) return std::nullopt;
    if (!is_chosen(b.program(), node)) return std::nullopt;
    if (node.op == Op::kWeightGradient) return as_cudnn_weight_gradient(b, node);
    if (node.op == Op::kMatMul) {
      if (!uses_bf16) return std::nullopt;
      return multiply(b, node.inputs, *node.epilogue(), uses_bf16);
    }
    const auto& conv = node.get<ir::Conv>();
    if (conv.groups > 1) return std::nullopt;
    if (is_pointwise(conv.window, b.shape(node.inputs[0]))) return as_matmul(b, node, uses_bf16);
    if (!uses_bf16 && suits_winograd(b, node) && !ir::may_hold_outlier(b, node.inputs[1]))
      return as_winograd(b, node);
    return as_cudnn_convolution(b, node);
  });
}

}  // namespace hr::cuda
