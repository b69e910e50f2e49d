// The gradients of matrix products and convolutions.
#include "autodiff/rules.h"
#include "lower/common/convolution.h"
#include "lower/common/shapes.h"

namespace hr::autodiff {
namespace {

Value transposed_matrices(Builder& b, Value x) { return b.move_axis(x, b.rank(x) - 1, b.rank(x) - 2); }

void matmul_rule(const Site& s) {
  Builder& b = s.b;
  if (s.wants(0)) s.give(0, b.matmul(s.g, transposed_matrices(b, s.in(1))));
  if (!s.wants(1)) return;
  if (b.rank(s.in(1)) == 2) {
    s.terms[1]->add_outer(s.in(0), s.g);
  } else {
    s.give(1, b.matmul(transposed_matrices(b, s.in(0)), s.g));
  }
}

Value image_gradient(const Site& s, const Shape& sizes) {
  Builder& b = s.b;
  const auto& conv = s.node.get<ir::Conv>();
  const Shape& image = b.shape(s.in(0));
  const bool is_depthwise = conv.groups == image.back() && conv.groups == s.node.type.shape.back();
  if (is_depthwise && product(conv.window.strides) > 1)
    return b.emit(Op::kWindowGradient, {s.g, s.in(1)},
                  ir::WindowGradient{conv.window, image, /*is_max_pool=*/false});
  return lower::convolve_back(b, s.g, s.in(1), {}, conv.window, conv.groups, sizes);
}

void conv_rule(const Site& s) {
  Builder& b = s.b;
  const auto& conv = s.node.get<ir::Conv>();
  const ir::Window& window = conv.window;
  const Shape sizes = lower::part_of(b.shape(s.in(0)), 1, b.rank(s.g) - 1);
  const bool is_pointwise = conv.groups == 1 && product(window.taps) * product(window.strides) == 1 &&
                            window.output == sizes && window.before == Shape(sizes.size());
  if (s.wants(0)) s.give(0, image_gradient(s, sizes));
  if (!s.wants(1)) return;
  if (is_pointwise) {
    s.terms[1]->add_outer(s.in(0), s.g);
  } else {
    s.give(1, b.emit(Op::kWeightGradient, {s.in(0), s.g}, ir::WeightGradient{window, conv.groups}));
  }
}

}  // namespace

bool product_rule(const Site& s) {
  if (s.node.epilogue() == nullptr) return false;
  constexpr size_t kBias = 2;
  s.give(kBias, s.g);
  if (s.node.op == Op::kConv) {
    conv_rule(s);
  } else {
    matmul_rule(s);
  }
  return true;
}

}  // namespace hr::autodiff
