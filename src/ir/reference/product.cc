// Matrix products and convolutions, with their epilogues. The weights must be plain, not packed.
#include <cmath>
#include <type_traits>
#include <vector>

#include "base/element.h"
#include "base/fail.h"
#include "ir/block_panels.h"
#include "ir/reference/forms.h"

namespace hr::ir::reference {
namespace {

template <class Wide>
Wide matmul_sum(const Node& node, Operands in, int64_t position) {
  HR_ASSERT(node.get<MatMul>().packed_columns == 0);
  const Load<Wide> read_a = loader<Wide>(in[0].type->dtype);
  const Load<Wide> read_b = loader<Wide>(in[1].type->dtype);
  const int64_t columns = node.type.shape.back();
  const int64_t depth = in[0].type->shape.back();
  const int64_t row = position / columns;
  const int64_t column = position % columns;
  const int64_t matrix = in[1].type->rank() == 2 ? 0 : row / node.type.shape[node.type.rank() - 2];
  poll_after(depth);
  Wide sum = 0;
  for (int64_t k = 0; k < depth; ++k) {
    const Wide a = read_a(in[0].data, row * depth + k);
    const Wide b = read_b(in[1].data, (matrix * depth + k) * columns + column);
    sum = apply(Op::kAdd, sum, apply(Op::kMul, a, b));
  }
  return sum;
}

double conv_sum(const Node& node, Operands in, const Index& index) {
  const auto& conv = node.get<Conv>();
  HR_ASSERT(conv.packed_columns == 0 && conv.tile == 0 && !conv.filters_first);
  const Load<double> read_x = loader<double>(in[0].type->dtype);
  const Load<double> read_w = loader<double>(in[1].type->dtype);
  const double padding = conv.padding_value;
  const int64_t filters = node.type.shape.back();
  const int64_t filter = index[node.type.rank() - 1];
  const int64_t channels = in[0].type->shape.back() / conv.groups;
  const int64_t first_channel = filter / (filters / conv.groups) * channels;
  const int64_t depth = channels * product(conv.window.taps);
  poll_after(depth);
  // It starts as if every tap were in the padding, and those in the image then make up the difference.
  double sum = 0;
  for (int64_t k = 0; k < depth && padding != 0; ++k)
    sum += padding * read_w(in[1].data, k * filters + filter);
  for_each_tap(conv.window, in[0].type->shape, index, [&](int64_t tap, int64_t pixel) {
    for (int64_t c = 0; c < channels; ++c) {
      const double x = read_x(in[0].data, pixel + first_channel + c) - padding;
      sum += x * read_w(in[1].data, (tap * channels + c) * filters + filter);
    }
  });
  return sum;
}

template <class Wide>
Wide read_at(const Operand& operand, int64_t position) {
  return loader<Wide>(operand.type->dtype)(operand.data, position);
}

template <class Wide>
Wide biased_sum(const Node& node, Operands in, const Index& index, int64_t position) {
  const Wide sum = node.op == Op::kConv ? static_cast<Wide>(conv_sum(node, in, index))
                                        : matmul_sum<Wide>(node, in, position);
  if (!node.epilogue()->bias) return sum;
  return apply(Op::kAdd, sum, read_at<Wide>(in[2], position % node.type.shape.back()));
}

// What follows the bias, or a Rescale to floats.
template <class Wide>
Wide finish(const Epilogue& epilogue, Operands in, int64_t position, Wide value) {
  if (epilogue.residual) value = apply(Op::kAdd, value, read_at<Wide>(in.back(), position));
  if constexpr (std::is_floating_point_v<Wide>) value = clamp(value, epilogue.bounds);
  return epilogue.activation == Op::kCast ? value : apply(epilogue.activation, value);
}

float saturate_and_round(float value, Bounds bounds) {
  bounds.replaces_nan = true;
  return static_cast<float>(std::nearbyint(clamp(value, bounds)));
}

double rescaled(const Node& node, Operands in, int64_t position, int32_t sum) {
  const Epilogue& epilogue = *node.epilogue();
  const Rescale& rescale = epilogue.rescale;
  const Operand& scales = in[epilogue.scale_operand()];
  const Operand& shifts = in[epilogue.scale_operand() + 1];
  // Each has one value, or one for each column.
  const int64_t scale_at = position % scales.type->size();
  const int64_t shift_at = position % shifts.type->size();
  if (rescale.fixed_point)
    return requantise_sum(sum, elements<int32_t>(scales)[scale_at], elements<int32_t>(shifts)[shift_at],
                          *rescale.fixed_point);

  float value =
      std::fma(static_cast<float>(sum), elements<float>(scales)[scale_at], elements<float>(shifts)[shift_at]);
  if (rescale.to == DType::kFloat32) return finish<double>(epilogue, in, position, value);
  if (epilogue.activation != Op::kCast)
    value = static_cast<float>(apply<double>(epilogue.activation, value)) * rescale.activation_scale;
  if (epilogue.residual) {
    const auto residual = static_cast<float>(read_at<double>(in.back(), position));
    const float added = std::fma(residual, rescale.residual_scale, rescale.offset);
    value = std::fma(saturate_and_round(value, rescale.product_bounds), rescale.product_scale, added);
  }
  return saturate_and_round(value, epilogue.bounds) + rescale.zero_point;
}

void multiply(const Node& node, Operands in, void* out) {
  if (node.epilogue()->rescale) {
    const Store<double> write = storer<double>(node.type.dtype);
    for_each_index(node.type.shape, [&](const Index& index, int64_t position) {
      const auto sum = static_cast<int32_t>(biased_sum<int64_t>(node, in, index, position));
      double value = rescaled(node, in, position, sum);
      if (node.epilogue()->rescale.has_table) {
        const auto byte = static_cast<uint8_t>(static_cast<int>(value));
        value = read_at<double>(in[node.epilogue()->table_operand()], byte);
      }
      write(out, position, value);
    });
    return;
  }
  with_wide_type(node.type.dtype, [&]<class Wide>(Wide) {
    const Store<Wide> write = storer<Wide>(node.type.dtype);
    for_each_index(node.type.shape, [&](const Index& index, int64_t position) {
      write(out, position,
            finish(*node.epilogue(), in, position, biased_sum<Wide>(node, in, index, position)));
    });
  });
}

// It never rounds the left factor.
void multiply_by_blocks(const Node& node, Operands in, void* out) {
  const auto& attrs = node.get<BlockMatMul>();
  const int64_t columns = attrs.weights.matrix.rows;
  const int64_t depth = attrs.weights.matrix.depth;
  std::vector<float> weights(depth);
  std::vector<float> gated_weights(depth);
  const auto dot = [&](int64_t row, const std::vector<float>& factors) {
    poll_after(depth);
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k) sum += read_at<double>(in[0], row * depth + k) * factors[k];
    return sum;
  };
  for (int64_t column = 0; column < columns; ++column) {
    unpack_block_row(attrs.weights, elements<std::byte>(in[1]), column, weights.data());
    if (attrs.is_gated)
      unpack_block_row(attrs.weights, elements<std::byte>(in.back()), column, gated_weights.data());
    const double bias = attrs.epilogue.bias ? read_at<double>(in[2], column) : 0;
    for (int64_t row = 0; row < node.type.size() / columns; ++row) {
      const int64_t position = row * columns + column;
      double result = finish(attrs.epilogue, in, position, bias + dot(row, weights));
      if (attrs.is_gated) result *= dot(row, gated_weights);
      static_cast<float*>(out)[position] = static_cast<float>(result);
    }
  }
}

}  // namespace

Form product_form(Op op) {
  if (op == Op::kBlockMatMul) return multiply_by_blocks;
  return op == Op::kMatMul || op == Op::kConv ? multiply : nullptr;
}

}  // namespace hr::ir::reference
