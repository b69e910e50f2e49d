// The types of operations that only training needs.
#include "base/fail.h"
#include "ir/typing/rules.h"

namespace hr::ir::typing {
namespace {

Type column_sums(const Node&, const Operands& in) {
  expect_float(in[0]);
  const Type row = {in[0].dtype, {in[0].shape.back()}};
  HR_ASSERT(in[1] == in[0] && in[2] == row && in[3] == row);
  return {row.dtype, {2, row.size()}};
}

Type weight_gradient(const Node& node, const Operands& in) {
  const auto& attrs = node.get<WeightGradient>();
  const Type& x = in[0];
  const Type& gradient = in[1];
  const int64_t filters = gradient.shape.back();
  HR_ASSERT(gradient == windowed(attrs.window, x, filters));
  Shape shape = attrs.window.taps;
  shape.insert(shape.end(), {x.shape.back() / attrs.groups, filters});
  return {x.dtype, shape};
}

Type window_gradient(const Node& node, const Operands& in) {
  const auto& attrs = node.get<WindowGradient>();
  const int64_t channels = attrs.image.back();
  Type image = {in[0].dtype, attrs.image};
  HR_ASSERT(in[0] == windowed(attrs.window, image, channels) && in[1].dtype == image.dtype);
  HR_ASSERT(attrs.is_max_pool ? in[1] == in[0] : in[1].size() == product(attrs.window.taps) * channels);
  return image;
}

Type update(const Node&, const Operands& in) {
  const Type& weight = in[UpdateOperand::kWeight];
  HR_ASSERT(in[UpdateOperand::kGradient] == weight);
  HR_ASSERT(in[UpdateOperand::kScale] == (Type{DType::kFloat64, {}}));
  HR_ASSERT(in[UpdateOperand::kCoefficients] == (Type{DType::kFloat64, {Coefficients::kCount}}));
  for (size_t i = UpdateOperand::kMoments; i < in.size(); ++i) HR_ASSERT(in[i] == weight);
  return {DType::kFloat32, {1}};
}

}  // namespace

Rule training_rule(Op op) {
  switch (op) {
    case Op::kColumnSums: return column_sums;
    case Op::kWeightGradient: return weight_gradient;
    case Op::kWindowGradient: return window_gradient;
    case Op::kUpdate: return update;
    default: return nullptr;
  }
}

}  // namespace hr::ir::typing
