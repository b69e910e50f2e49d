// The gradients of matrix products and convolutions.
#include "autodiff/rules.h"
#include "lower/common/convolution.h"
#include "lower/common/shapes.h"

namespace hr::autodiff {
namespace {

Value transposed_matrices(Builder& b, Value x) { return b.move_axis(x, b.rank(x) - 1, b.rank(x) - 2); }

void matmul_rule(const RuleContext& ctx) {
  Builder& b = ctx.b;
  if (ctx.needs_gradient(0)) ctx.add_gradient(0, b.matmul(ctx.grad, transposed_matrices(b, ctx.input(1))));
  if (!ctx.needs_gradient(1)) return;
  if (b.rank(ctx.input(1)) == 2) {
    ctx.terms[1]->add_outer(ctx.input(0), ctx.grad);
  } else {
    ctx.add_gradient(1, b.matmul(transposed_matrices(b, ctx.input(0)), ctx.grad));
  }
}

Value image_gradient(const RuleContext& ctx, const Shape& sizes) {
  Builder& b = ctx.b;
  const auto& conv = ctx.node.get<ir::Conv>();
  const Shape& image = b.shape(ctx.input(0));
  const bool is_depthwise = conv.groups == image.back() && conv.groups == ctx.node.type.shape.back();
  if (is_depthwise && product(conv.window.strides) > 1)
    return b.emit(Op::kWindowGradient, {ctx.grad, ctx.input(1)},
                  ir::WindowGradient{conv.window, image, /*is_max_pool=*/false});
  return lower::convolve_back(b, ctx.grad, ctx.input(1), {}, conv.window, conv.groups, sizes);
}

void conv_rule(const RuleContext& ctx) {
  Builder& b = ctx.b;
  const auto& conv = ctx.node.get<ir::Conv>();
  const ir::Window& window = conv.window;
  const Shape sizes = lower::part_of(b.shape(ctx.input(0)), 1, b.rank(ctx.grad) - 1);
  const bool is_pointwise = conv.groups == 1 && product(window.taps) * product(window.strides) == 1 &&
                            window.output == sizes && window.before == Shape(sizes.size());
  if (ctx.needs_gradient(0)) ctx.add_gradient(0, image_gradient(ctx, sizes));
  if (!ctx.needs_gradient(1)) return;
  if (is_pointwise) {
    ctx.terms[1]->add_outer(ctx.input(0), ctx.grad);
  } else {
    ctx.add_gradient(
        1, b.emit(Op::kWeightGradient, {ctx.input(0), ctx.grad}, ir::WeightGradient{window, conv.groups}));
  }
}

}  // namespace

bool product_rule(const RuleContext& ctx) {
  if (ctx.node.epilogue() == nullptr) return false;
  constexpr size_t kBias = 2;
  ctx.add_gradient(kBias, ctx.grad);
  if (ctx.node.op == Op::kConv) {
    conv_rule(ctx);
  } else {
    matmul_rule(ctx);
  }
  return true;
}

}  // namespace hr::autodiff
