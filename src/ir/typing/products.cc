// The types of matrix products and convolutions, and of the operations that are built from them.
#include <algorithm>
#include <span>
#include <utility>

#include "base/fail.h"
#include "ir/block_panels.h"
#include "ir/blocks.h"
#include "ir/typing/rules.h"

namespace hr::ir::typing {
namespace {

void check_packed(const Type& packed, int64_t matrices, int64_t rows, int64_t columns) {
  HR_ASSERT(packed.rank() == 4 && packed.shape[0] == matrices && packed.shape[2] == rows);
  HR_ASSERT(packed.shape[1] == ceil_div(columns, packed.shape[3]));
}

// The elements of packed weights that so many values of `x` are multiplied by.
int64_t words_for(int64_t values, const Type& x, const Type& packed) {
  const auto values_per_word = static_cast<int64_t>(size_of(packed.dtype) / size_of(x.dtype));
  HR_ASSERT(values % values_per_word == 0);
  return values / values_per_word;
}

bool multiplies_bytes(const Operands& in) {
  return in[0].dtype == DType::kUInt8 && (in[1].dtype == DType::kInt8 || in[1].dtype == DType::kInt16);
}

DType dtype_of_sums(ProductFormat format, const Operands& in) {
  if (format != ProductFormat::kFloat32) return traits(format).sums;
  if (multiplies_bytes(in)) return DType::kInt32;
  expect_same_dtype(in[0], in[1]);
  return in[0].dtype == DType::kInt16 ? DType::kInt32 : in[0].dtype;
}

Type after_epilogue(Type sums, const Epilogue& epilogue, const Operands& in) {
  HR_ASSERT(in.size() == epilogue.operand_count());
  const int64_t columns = sums.shape.back();
  if (epilogue.bias) {
    expect_same_dtype(sums, in[2]);
    if (in[2].shape != Shape{columns})
      fail<ShapeError>("the bias has shape ", in[2].shape, ", but there are ", columns, " output channels");
  }
  Type result = std::move(sums);
  if (epilogue.rescale) {
    result.dtype = epilogue.rescale.to;
    for (const size_t i : {epilogue.scale_operand(), epilogue.scale_operand() + 1}) {
      HR_ASSERT(in[i].dtype == (epilogue.rescale.fixed_point ? DType::kInt32 : DType::kFloat32));
      HR_ASSERT(in[i].size() == 1 || in[i].size() == columns);
    }
  }
  if (epilogue.rescale.has_table) {
    const Type& table = in[epilogue.table_operand()];
    HR_ASSERT(size_of(result.dtype) == 1 && table.bytes() == 256 && table.size() == 256);
    result.dtype = table.dtype;
  }
  if (epilogue.residual) {
    // A residual of bytes may differ from the result in its sign.
    if (size_of(result.dtype) != 1) expect_same_dtype(result, in.back());
    HR_ASSERT(in.back().shape == result.shape && in.back().bytes() == result.bytes());
  }
  return result;
}

Type matmul(const Node& node, const Operands& in) {
  const auto& attrs = node.get<MatMul>();
  const Type& a = in[0];
  const Type& b = in[1];
  HR_ASSERT(a.rank() >= 2 && b.rank() >= 2);
  const int64_t depth = a.shape.back();
  Shape shape = a.shape;
  if (attrs.packed_columns > 0) {
    const int64_t matrices = b.shape[0] == 1 ? 1 : product(a.shape, 0, a.rank() - 2);
    const int64_t sorted_segments = attrs.format == ProductFormat::kSortedBytes ? 1 : 0;
    const int64_t rows = Packing::rows_for(words_for(depth, a, b), sorted_segments);
    check_packed(b, matrices, rows, attrs.packed_columns);
    shape.back() = attrs.packed_columns;
  } else {
    HR_ASSERT(b.rank() == 2 ||
              std::equal(a.shape.begin(), a.shape.end() - 2, b.shape.begin(), b.shape.end() - 2));
    const int64_t rows_of_b = b.shape[b.rank() - 2];
    if (depth != rows_of_b) {
      fail<ShapeError>("shapes ", a.shape, " and ", b.shape, " cannot be multiplied: ", depth, " is not ",
                       rows_of_b);
    }
    shape.back() = b.shape.back();
  }
  return after_epilogue({dtype_of_sums(attrs.format, in), std::move(shape)}, attrs.epilogue, in);
}

// The weights are plain, or in one of the forms that back ends prepare.
void check_conv_weights(const Conv& attrs, const Type& x, const Type& w, int64_t filters) {
  const Shape& taps = attrs.window.taps;
  const int64_t channels = x.shape.back();
  const int64_t winograd_points = (attrs.tile + 2) * (attrs.tile + 2);
  if (attrs.packed_columns > 0) {
    const int64_t points = attrs.tile > 0 ? winograd_points : product(taps);
    const int64_t depth = points * words_for(channels / attrs.groups, x, w);
    check_packed(w, attrs.groups, Packing::rows_for(depth, attrs.sorted_segments), filters / attrs.groups);
  } else if (attrs.format != ProductFormat::kFloat32) {
    // A depthwise convolution, whose words join rows of taps.
    const auto rows_per_word = static_cast<int64_t>(size_of(w.dtype) / size_of(traits(attrs.format).right));
    HR_ASSERT(w.shape ==
              (Shape{ceil_div(product(taps) / taps.back(), rows_per_word), taps.back(), channels}));
  } else if (attrs.tile > 0) {
    HR_ASSERT(w.shape == (Shape{winograd_points + product(taps), channels, filters}));
  } else {
    HR_ASSERT(w.rank() == x.rank() && std::ranges::equal(std::span(w.shape).first(w.rank() - 2), taps));
    const int64_t channels_per_group = w.shape[w.rank() - 2];
    if (channels_per_group != channels / attrs.groups) {
      fail<ShapeError>("the input has ", channels, " channels, but the weights are for ",
                       channels_per_group * attrs.groups);
    }
  }
}

Type convolved(const Conv& attrs, const Operands& in) {
  const Type& x = in[0];
  Type w = in[1];
  if (attrs.filters_first) std::ranges::rotate(w.shape, w.shape.begin() + 1);
  HR_ASSERT(x.rank() >= 3 && attrs.groups > 0);
  const DType sums_dtype = dtype_of_sums(attrs.format, in);
  if (sums_dtype != DType::kInt32 || x.dtype == DType::kInt32) expect_float(x);
  HR_ASSERT(attrs.padding_value == 0 || x.dtype == DType::kUInt8);

  const int64_t channels = x.shape.back();
  const int64_t filters = attrs.packed_columns > 0 ? attrs.packed_columns : w.shape.back();
  if (channels % attrs.groups != 0 || filters % attrs.groups != 0) {
    fail<ShapeError>(channels, " input and ", filters, " output channels cannot form ", attrs.groups,
                     " groups");
  }
  check_conv_weights(attrs, x, w, filters);
  Type sums = windowed(attrs.window, x, filters);
  sums.dtype = sums_dtype;
  return after_epilogue(std::move(sums), attrs.epilogue, in);
}

Type conv(const Node& node, const Operands& in) {
  const auto& attrs = node.get<Conv>();
  if (attrs.input_channels.count == 0 && !attrs.placement) return convolved(attrs, in);
  HR_ASSERT(attrs.packed_columns > 0);
  Type x = in[0];
  if (const auto [first, count] = attrs.input_channels; count > 0) {
    HR_ASSERT(first + count <= x.shape.back());
    x.shape.back() = count;
  }
  Type result = convolved(attrs, in.part(x, 1, attrs.epilogue.operand_count()));
  if (!attrs.placement) return result;
  HR_ASSERT(!attrs.epilogue.residual &&
            attrs.placement.first_channel + result.shape.back() <= attrs.placement.channels);
  result.shape.back() = attrs.placement.channels;
  HR_ASSERT(!attrs.placement.has_image || in[attrs.epilogue.residual_operand()] == result);
  return result;
}

Type bottleneck(const Node& node, const Operands& in) {
  const auto& attrs = node.get<Bottleneck>();
  Type result = in[0];
  HR_ASSERT(result.rank() == 4);
  const auto apply = [&](const Conv& conv, size_t weights) {
    result = convolved(conv, in.part(result, weights, conv.epilogue.operand_count()));
  };
  if (attrs.expansion) apply(*attrs.expansion, 1);
  apply(attrs.depthwise, attrs.depthwise_operand());
  if (attrs.projection) apply(*attrs.projection, attrs.projection_operand());
  return result;
}

// It must have the batch axes of `like`, and lie within its operand.
void check_view(const Attention::View& view, const Type& operand, const Shape& like) {
  const size_t rank = like.size();
  HR_ASSERT(rank >= 2 && view.shape.size() == rank && view.strides.size() == rank);
  HR_ASSERT(std::equal(view.shape.begin(), view.shape.end() - 2, like.begin()));
  int64_t last = view.offset;
  for (size_t axis = 0; axis < rank; ++axis) {
    HR_ASSERT(view.shape[axis] > 0 && view.strides[axis] >= 0);
    last += (view.shape[axis] - 1) * view.strides[axis];
  }
  HR_ASSERT(operand.dtype == DType::kFloat32 && view.offset >= 0 && last < operand.size());
}

// The operands after q, k and v.
void check_score_operands(const Attention& attrs, const Operands& in) {
  HR_ASSERT(in.size() == attrs.sink_operand() + (attrs.has_sink ? 1 : 0));
  const auto check = [&](size_t operand, DType dtype, int64_t rows, int64_t columns) {
    Shape whole = attrs.q.shape;
    whole.end()[-2] = rows;
    whole.back() = columns;
    const Type& type = in[operand];
    HR_ASSERT(type.dtype == dtype && broadcast_shapes(type.shape, whole) == whole);
    HR_ASSERT(type.rank() > 0 && type.shape.back() == columns);
  };
  const int64_t queries = attrs.q.shape.end()[-2];
  int64_t bias_rows = queries;
  if (attrs.borders == Attention::kSpan) check(attrs.borders_operand(), DType::kInt64, queries, 2);
  if (attrs.borders == Attention::kRegions) {
    const Shape& borders = in[attrs.borders_operand()].shape;
    HR_ASSERT(attrs.has_bias && !borders.empty() && borders.back() <= Attention::kMaxBorders);
    check(attrs.borders_operand(), DType::kInt64, queries, borders.back());
    bias_rows = int64_t{1} << borders.back();
  }
  if (attrs.has_bias) check(attrs.bias_operand(), DType::kFloat32, bias_rows, attrs.k.shape.back());
  if (attrs.has_mask) check(attrs.mask_operand(), DType::kBool, bias_rows, attrs.k.shape.back());
  if (attrs.has_sink) check(attrs.sink_operand(), DType::kFloat32, queries, 1);
}

Type attention(const Node& node, const Operands& in) {
  const auto& attrs = node.get<Attention>();
  const int64_t rank = std::ssize(attrs.q.shape);
  HR_ASSERT(std::ssize(attrs.k.shape) == rank);
  Shape shared = attrs.q.shape;
  if (rank > 2) {
    shared[rank - 3] = attrs.k.shape[rank - 3];
    HR_ASSERT(shared[rank - 3] > 0 && attrs.q.shape[rank - 3] % shared[rank - 3] == 0);
  }
  check_view(attrs.q, in[0], attrs.q.shape);
  check_view(attrs.k, in[1], shared);
  check_view(attrs.v, in[2], shared);
  const int64_t keys = attrs.k.shape.back();
  HR_ASSERT(attrs.q.shape.back() == attrs.k.shape[rank - 2] && keys == attrs.v.shape[rank - 2]);
  HR_ASSERT(attrs.q.strides.back() == 1 && attrs.v.strides.back() == 1 && attrs.order.back() == rank - 1);
  check_score_operands(attrs, in);

  Shape result = attrs.q.shape;
  result.back() = attrs.v.shape.back();
  return transposed({DType::kFloat32, result}, attrs.order);
}

Type recurrent(const Node& node, const Operands& in) {
  const auto& attrs = node.get<Recurrent>();
  const Type& x = in[0];
  const Type& weights = in[1];
  const Type& state = in[2];
  const Type& lengths = in[3];
  const Type& bias = in[4];
  expect_float(x);
  for (const Type* other : {&weights, &state, &bias}) expect_same_dtype(x, *other);
  HR_ASSERT(x.rank() == 4 && x.shape[3] % attrs.gates() == 0);

  const int64_t steps = x.shape[0];
  const int64_t batch = x.shape[1];
  const int64_t directions = x.shape[2];
  const int64_t size = x.shape[3] / attrs.gates();
  if (attrs.is_packed) {
    check_packed(weights, directions * attrs.gates(), size, size);
  } else {
    HR_ASSERT(weights.shape == (Shape{directions, size, x.shape[3]}));
  }
  HR_ASSERT(state.shape == (Shape{2, directions, batch, size}));
  HR_ASSERT(lengths == (Type{DType::kInt32, {batch}}));
  HR_ASSERT(bias.shape == (Shape{directions, size}));
  return {x.dtype, {steps + 2, directions, batch, size}};
}

void check_block_operands(const BlockMatrix& matrix, const Operands& in) {
  if (!matrix.encoded) {
    HR_ASSERT(fits_block_matrix(matrix, in[0], in[1], in.size() > 2 ? &in[2] : nullptr));
    return;
  }
  const auto [stored, encoding] = *matrix.encoded;
  HR_ASSERT(stored == encoding || block_decoder(stored, encoding) != nullptr);
  HR_ASSERT(matrix.depth % traits(encoding).block_size == 0);
  int64_t rows = 0;
  for (size_t i = 0; i < in.size(); ++i) {
    HR_ASSERT(in[i].rank() == 2 && in[i].bytes() == in[i].shape[0] * row_bytes(stored, matrix.depth));
    rows += in[i].shape[0];
  }
  HR_ASSERT(rows == matrix.rows);
}

Type type_of_panels(const BlockPanels& layout) {
  const PanelSizes sizes(layout);
  return {DType::kUInt8, {sizes.panels, sizes.panel_bytes}};
}

Type dequantised_blocks(const Node& node, const Operands& in) {
  const BlockMatrix& matrix = node.get<Blocks>().matrix;
  check_block_operands(matrix, in);
  return {DType::kFloat32, {matrix.rows, matrix.depth}};
}

Type packed_blocks(const Node& node, const Operands& in) {
  const auto& layout = node.get<BlockPanels>();
  check_block_operands(layout.matrix, in);
  if (layout.matrix.encoded) return type_of_panels(layout);
  HR_ASSERT(in[1].dtype == layout.scale_type && layout.zero_point_type.has_value() == (in.size() > 2));
  return type_of_panels(layout);
}

Type block_matmul(const Node& node, const Operands& in) {
  const auto& attrs = node.get<BlockMatMul>();
  Type sums = in[0];
  HR_ASSERT(sums.dtype == DType::kFloat32 && sums.rank() >= 2 && in[1] == type_of_panels(attrs.weights));
  HR_ASSERT(sums.shape.back() == attrs.weights.matrix.depth && !attrs.epilogue.rescale);
  sums.shape.back() = attrs.weights.matrix.rows;
  if (!attrs.is_gated) return after_epilogue(std::move(sums), attrs.epilogue, in);
  HR_ASSERT(in.back() == in[1] && attrs.allows_int8 && !attrs.epilogue.residual);
  return after_epilogue(std::move(sums), attrs.epilogue, in.part(in[0], 1, in.size() - 1));
}

Type block_gather(const Node& node, const Operands& in) {
  const auto& layout = node.get<BlockPanels>();
  HR_ASSERT(in[0] == type_of_panels(layout));
  expect_indices(in[1]);
  Shape shape = in[1].shape;
  shape.push_back(layout.matrix.depth);
  return {DType::kFloat32, shape};
}

Type cached_attention(const Node& node, const Operands& in) {
  using enum CachedAttention::Operand;
  const auto& attrs = node.get<CachedAttention>();
  const Type& cache = in[kCache];
  HR_ASSERT(cache.rank() == 5 && (cache.dtype == DType::kFloat32 || cache.dtype == DType::kUInt16));
  HR_ASSERT(attrs.layer >= 0 && attrs.layer < cache.shape[1] && attrs.heads % cache.shape[2] == 0);
  HR_ASSERT(in[kPageTable].dtype == DType::kInt32 && in[kPageTable].rank() == 2);
  const int64_t head_size = cache.shape[4] / kPageTokens;
  const int64_t rows = in[kPlaces].shape[0];
  HR_ASSERT(in[kPlaces] == (Type{DType::kInt32, {rows, 2}}));
  for (const size_t i : {kQueries, kKeys, kValues}) {
    const int64_t end = attrs.first_columns[i] + (i == kQueries ? attrs.heads : cache.shape[2]) * head_size;
    HR_ASSERT(in[i].dtype == DType::kFloat32 && in[i].shape[0] == rows && in[i].shape[1] >= end);
  }
  HR_ASSERT(in.size() == kCosines || (in[kCosines] == in[kSines] && 2 * in[kSines].shape[1] <= head_size));
  return {DType::kFloat32, {rows, attrs.heads * head_size}};
}

}  // namespace

Rule product_rule(Op op) {
  switch (op) {
    case Op::kMatMul: return matmul;
    case Op::kConv: return conv;
    case Op::kBottleneck: return bottleneck;
    case Op::kAttention: return attention;
    case Op::kCachedAttention: return cached_attention;
    case Op::kRecurrent: return recurrent;
    case Op::kDequantiseBlocks: return dequantised_blocks;
    case Op::kPackBlocks: return packed_blocks;
    case Op::kBlockMatMul: return block_matmul;
    case Op::kBlockGather: return block_gather;
    default: return nullptr;
  }
}

}  // namespace hr::ir::typing
