// The entry for kernels/attention.cuh.
#include <utility>

#include "cuda/codegen/generators.h"
#include "cuda/codegen/kernel_writer.h"
#include "cuda/codegen/strided_shape.h"
#include "ir/builder.h"

namespace hr::cuda {
namespace {

// A block's threads are 16 by 16, and make 64 columns of the result.
constexpr int64_t kThreadRows = 16;
constexpr int64_t kColumnsPerBlock = 64;

// Whether every row starts at a multiple of four floats, and holds whole packs of them.
bool is_aligned_view(const ir::Attention::View& view, size_t dense_axis) {
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (axis != dense_axis && view.shape[axis] > 1 && view.strides[axis] % 4 != 0) return false;
  }
  return view.strides[dense_axis] == 1 && view.shape[dense_axis] % 4 == 0 && view.offset % 4 == 0;
}

// More queries for each thread read the keys less often, but there must be enough blocks to fill the GPU.
int64_t queries_per_thread(int64_t heads, int64_t queries) {
  constexpr int64_t kEnoughBlocks = 256;
  for (const int64_t count : {4, 2}) {
    const int64_t per_block = kThreadRows * count;
    if (queries > per_block / 2 && heads * ceil_div(queries, per_block) >= kEnoughBlocks) return count;
  }
  return 1;
}

// The rows of `attention_strides`.
struct AttentionTensor {
  enum : uint8_t { kQueries, kKeys, kValues, kBias, kMask, kBorders, kSink, kResult };
};

// Over the shape of the scores, with the heads that share keys on an axis of their own.
StridedShape attention_strides(const Request& request) {
  const auto& attrs = request.node.get<ir::Attention>();
  Shape scores = attrs.q.shape;
  scores.back() = attrs.k.shape.back();
  const auto strides_if = [&](bool is_given, size_t operand) {
    if (!is_given) return Strides(scores.size());
    const Shape shape = ir::with_rank(request.input(operand).shape, scores.size());
    Strides strides = dense_strides(shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) strides[axis] = 0;
    }
    return strides;
  };
  StridedShape all = {
      scores,
      {attrs.q.strides, attrs.k.strides, attrs.v.strides, strides_if(attrs.has_bias, attrs.bias_operand()),
       strides_if(attrs.has_mask, attrs.mask_operand()),
       strides_if(attrs.borders != ir::Attention::kNoBorders, attrs.borders_operand()),
       strides_if(attrs.has_sink, attrs.sink_operand()),
       permute(dense_strides(request.node.type.shape), inverse(attrs.order))}};
  const int64_t group_size = attrs.group_size();
  if (group_size == 1) return all;
  all.shape.end()[-3] /= group_size;
  all.shape.insert(all.shape.end() - 2, group_size);
  for (size_t tensor = 0; tensor < all.strides.size(); ++tensor) {
    Strides& strides = all.strides[tensor];
    const bool is_shared = tensor == AttentionTensor::kKeys || tensor == AttentionTensor::kValues;
    const int64_t within_group = is_shared ? 0 : strides.end()[-3];
    if (within_group != 0) strides.end()[-3] *= group_size;
    strides.insert(strides.end() - 2, within_group);
  }
  return all;
}

}  // namespace

NodeWork attention(const Request& request) {
  const auto& attrs = request.node.get<ir::Attention>();
  const size_t column_axis = attrs.q.shape.size() - 1;
  const size_t row_axis = column_axis - 1;
  const int64_t queries = attrs.q.shape[row_axis];
  const int64_t depth = attrs.q.shape[column_axis];
  const int64_t keys = attrs.k.shape[column_axis];
  const int64_t width = attrs.v.shape[column_axis];
  const bool has_borders = attrs.borders != ir::Attention::kNoBorders;

  const StridedShape all = attention_strides(request);
  // The axes before the matrices, which include the batch.
  StridedShape heads = all;
  heads.shape.resize(all.shape.size() - 2);
  heads = heads.coalesced();
  const int64_t head_count = product(heads.shape);
  const int64_t thread_queries = queries_per_thread(head_count, queries);
  const Shape blocks = {head_count, ceil_div(queries, kThreadRows * thread_queries),
                        ceil_div(width, kColumnsPerBlock)};

  KernelWriter writer(request, "attention", {text::attention});
  const auto in_head = [&](const Code& pointer, const Strides& head_strides) {
    return join(pointer, " + ", call_of("offset_of", "head", writer.ints(head_strides)));
  };
  const auto matrix = [&](size_t tensor, size_t operand, int64_t offset = 0) {
    const Code start =
        join(in_head(writer.input(operand), heads.strides[tensor]), " + ", writer.number(offset));
    int64_t row_stride = all.strides[tensor].end()[-2];
    int64_t column_stride = all.strides[tensor].back();
    if (tensor == AttentionTensor::kKeys) std::swap(row_stride, column_stride);
    return braced(start, writer.number(row_stride), writer.number(column_stride));
  };
  const Code q = matrix(AttentionTensor::kQueries, 0, attrs.q.offset);
  const Code k = matrix(AttentionTensor::kKeys, 1, attrs.k.offset);
  const Code v = matrix(AttentionTensor::kValues, 2, attrs.v.offset);
  const Code bias = attrs.has_bias ? matrix(AttentionTensor::kBias, attrs.bias_operand()) : "{}";
  const Code mask = attrs.has_mask ? matrix(AttentionTensor::kMask, attrs.mask_operand()) : "{}";
  const Code borders = has_borders ? matrix(AttentionTensor::kBorders, attrs.borders_operand()) : "{}";
  const Code sink = attrs.has_sink ? matrix(AttentionTensor::kSink, attrs.sink_operand()) : "{}";
  const Code result = in_head(writer.result(), heads.strides[AttentionTensor::kResult]);
  const Code head = braced(q, k, v, bias, mask, borders, sink, result,
                           writer.number(all.strides[AttentionTensor::kResult].end()[-2]),
                           writer.number(queries), writer.number(keys), writer.number(depth),
                           writer.number(width), writer.real(attrs.scale), writer.real(attrs.cap));

  const bool are_aligned = is_aligned_view(attrs.q, column_axis) && is_aligned_view(attrs.k, row_axis) &&
                           is_aligned_view(attrs.v, column_axis);
  const int64_t region_borders =
      attrs.borders == ir::Attention::kRegions ? request.input(attrs.borders_operand()).shape.back() : 0;
  const Code function =
      template_of("attend", thread_queries, are_aligned, attrs.cap != 0, attrs.has_bias, attrs.has_mask,
                  attrs.borders == ir::Attention::kSpan, region_borders, attrs.has_sink,
                  attrs.zeroes == ir::Attention::kMaskedRows, attrs.zeroes == ir::Attention::kNanWeights);
  Code body = join("const auto block = locate(blockIdx.x, ", writer.sizes(blocks), ");\n");
  body += join("const auto head = locate(block[0], ", writer.sizes(heads.shape), ");\n");
  body += call_of(function, head, "block[1]", "block[2]");
  return {"attention", {writer.in_blocks(product(blocks), body)}};
}

}  // namespace hr::cuda
