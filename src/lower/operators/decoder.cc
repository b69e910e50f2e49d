// The operators that the graphs of language models are built from. No file can use them.
#include <span>
#include <utility>

#include "base/fail.h"
#include "base/shape.h"
#include "ir/block_panels.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

// The inputs are stacked by their rows. Each is uint8 [rows, bytes], or float32.
Values lower_matrix(Builder& b, const NodeContext& node) {
  const ir::Encoded encoded = {static_cast<ir::Encoding>(node.integer("stored")),
                               static_cast<ir::Encoding>(node.integer("encoding"))};
  const ir::EncodingTraits& form = traits(encoded.encoding);
  const bool is_quantised = !holds_floats(encoded.encoding);
  ir::BlockMatrix matrix = {.rows = 0,
                            .depth = node.count("depth"),
                            .block_size = is_quantised ? form.block_size : ir::kLongGroup,
                            .bits = bits_of_code(form.codes),
                            .zero_point = form.zero_point,
                            .encoded = encoded};
  for (const Value part : node.inputs()) matrix.rows += b.shape(part)[0];
  return {b.emit(Op::kDequantiseBlocks, node.inputs(), ir::Blocks{matrix, /*allows_int8=*/is_quantised})};
}

// A matrix with the same rows that holds `x` from some column on, so that a merged projection is not cut up.
std::pair<Value, int64_t> columns_behind(const Builder& b, Value x) {
  const ir::Node& node = b.node(x);
  if (node.op != Op::kSlice) return {x, 0};
  const auto& region = node.get<ir::Region>();
  const bool keeps_rows = region.sizes[0] == b.shape(node.inputs[0])[0] && region.steps == Shape{1, 1};
  return keeps_rows ? std::pair(node.inputs[0], region.starts[1]) : std::pair(x, int64_t{0});
}

// Its inputs are those of ir::CachedAttention, but a row may have several leading axes, and its heads an
// axis of their own.
Values lower_cached_attention(Builder& b, const NodeContext& node) {
  using Attention = ir::CachedAttention;
  const double cap = node.number("cap", 0);
  const int64_t rows = b.shape(node.input(Attention::kPlaces, {-1, 2}))[0];
  const Shape& cache = b.shape(node.input(Attention::kCache, {-1, -1, -1, 2, -1}));
  const int64_t head_size = cache[4] / ir::kPageTokens;
  const double scale = node.number("scale", 1);
  Attention attrs = {.heads = b.type(node.input(Attention::kQueries)).size() / (rows * head_size),
                     .layer = node.integer("layer"),
                     .scale = static_cast<float>(cap > 0 ? scale / cap : scale),
                     .cap = static_cast<float>(cap),
                     .window = node.integer("window", 0),
                     .rotates_neighbours = node.flag("rotates_neighbours")};
  if (attrs.heads == 0 || attrs.heads % cache[2] != 0)
    fail<ShapeError>(attrs.heads, " heads of queries cannot share ", cache[2], " heads of keys");

  const auto as_rows = [&](size_t input, int64_t columns) {
    return b.reshape(b.cast(node.input(input), DType::kFloat32), {rows, columns});
  };
  Values operands = node.inputs();
  for (const size_t i : {Attention::kQueries, Attention::kKeys, Attention::kValues}) {
    const int64_t heads = i == Attention::kQueries ? attrs.heads : cache[2];
    std::tie(operands[i], attrs.first_columns[i]) = columns_behind(b, as_rows(i, heads * head_size));
  }
  if (node.has(Attention::kCosines)) {
    const int64_t pairs = b.type(node.input(Attention::kCosines)).size() / rows;
    if (2 * pairs > head_size)
      fail<ShapeError>("heads of size ", head_size, " do not have ", pairs, " pairs");
    for (const size_t i : {Attention::kCosines, Attention::kSines}) operands.at(i) = as_rows(i, pairs);
  }
  const Value result = b.emit(Op::kCachedAttention, std::move(operands), attrs);
  const Value queries = node.input(Attention::kQueries);
  return {b.cast(b.reshape(result, b.shape(queries)), b.dtype(queries))};
}

}  // namespace

std::span<const Lowering> decoder_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "CachedAttention",
       .since = 1,
       .code = lower_cached_attention,
       .inputs = {6, 8},
       .attributes = "cap:float layer:int rotates_neighbours:int scale:float window:int",
       .domain = kDecoderDomain},
      {.op = "Matrix",
       .since = 1,
       .code = lower_matrix,
       .inputs = {1, kMany},
       .attributes = "depth:int encoding:int stored:int",
       .domain = kDecoderDomain},
  };
  return kTable;
}

}  // namespace hr::lower
