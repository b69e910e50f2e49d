// Matrix products, and the sliding windows of convolution and pooling.
#include <cmath>

#include "base/element.h"
#include "base/fail.h"
#include "ir/reference_parts.h"

namespace hr::ir::reference {
namespace {

// Multiplies an element of each factor.
template <class Wide>
auto multiplier(Operands in) {
  return [=, left = loader<Wide>(in[0].type->dtype), right = loader<Wide>(in[1].type->dtype)](
             int64_t i, int64_t j) { return apply(Op::kMul, left(in[0].data, i), right(in[1].data, j)); };
}

template <class Wide>
Wide matmul_element(const Node& node, Operands in, int64_t position) {
  const int64_t columns = node.type.shape.back(), depth = in[0].type->shape.back();
  const int64_t row = position / columns, column = position % columns;
  const int64_t matrix = in[1].type->rank() == 2 ? 0 : row / node.type.shape[node.type.rank() - 2];
  HR_ASSERT(node.get<MatMul>().packed_columns == 0);
  poll_after(depth);
  const auto multiply = multiplier<Wide>(in);
  Wide sum = 0;
  for (int64_t k = 0; k < depth; ++k)
    sum = apply(Op::kAdd, sum, multiply(row * depth + k, (matrix * depth + k) * columns + column));
  return sum;
}

double conv_element(const Node& node, Operands in, const Index& index) {
  const auto& conv = node.get<Conv>();
  HR_ASSERT(conv.packed_columns == 0 && conv.tile == 0 && !conv.filters_first);
  const auto multiply = multiplier<double>(in);
  const int64_t filters = node.type.shape.back(), filter = index[node.type.rank() - 1];
  const int64_t channels = in[0].type->shape.back() / conv.groups, columns = filters / conv.groups,
                group = filter / columns;
  poll_after(channels * product(conv.window.taps));
  double sum = 0;
  for_each_tap(conv.window, in[0].type->shape, index, [&](int64_t tap, int64_t pixel) {
    for (int64_t c = 0; c < channels; ++c)
      sum += multiply(pixel + group * channels + c, (tap * channels + c) * filters + filter);
  });
  return sum;
}

template <class Wide>
Wide finish(const Node& node, Operands in, int64_t position, Wide sum) {
  const Epilogue& epilogue = *node.epilogue();
  const Load<Wide> read = loader<Wide>(node.type.dtype);
  if (epilogue.bias) sum = apply(Op::kAdd, sum, read(in[2].data, position % node.type.shape.back()));
  if (epilogue.residual) sum = apply(Op::kAdd, sum, read(in.back().data, position));
  if constexpr (std::is_floating_point_v<Wide>) sum = clamp(sum, epilogue.bounds);
  return epilogue.activation == Op::kCast ? sum : apply(epilogue.activation, sum);
}

}  // namespace

void multiply(const Node& node, Operands in, void* out) {
  HR_ASSERT(!node.epilogue()->rescale);
  with_wide_type(node.type.dtype, [&]<class Wide>(Wide) {
    for_each_index(node.type.shape, [&](const Index& index, int64_t position) {
      const Wide sum = node.op == Op::kConv ? static_cast<Wide>(conv_element(node, in, index))
                                            : matmul_element<Wide>(node, in, position);
      storer<Wide>(node.type.dtype)(out, position, finish(node, in, position, sum));
    });
  });
}

void pool(const Node& node, Operands in, void* out) {
  const auto& attrs = node.get<Pool>();
  const Load<double> read = loader<double>(node.type.dtype);
  const bool is_max = attrs.kind == Pool::kMax;
  for_each_index(node.type.shape, [&](const Index& index, int64_t position) {
    double result = is_max ? -INFINITY : 0;
    int64_t inside = 0;
    const int64_t within_padding =
        for_each_tap(attrs.window, in[0].type->shape, index, [&](int64_t, int64_t pixel) {
          result = apply(is_max ? Op::kMax : Op::kAdd, result,
                         read(in[0].data, pixel + index[node.type.rank() - 1]));
          ++inside;
        });
    if (attrs.kind >= Pool::kMean)
      result /= static_cast<double>(attrs.kind == Pool::kMean ? inside : within_padding);
    storer<double>(node.type.dtype)(out, position, result);
  });
}

}  // namespace hr::ir::reference
