// The entry for kernels/attention.cuh.
#include "cuda/codegen/generators.h"
#include "cuda/codegen/kernel_writer.h"
#include "cuda/codegen/strided_shape.h"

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

// Over the shape of the scores: the strides of q, k, v, the bias, the mask and the result.
StridedShape attention_strides(const Request& request) {
  const auto& attrs = request.node.get<ir::Attention>();
  Shape scores = attrs.q.shape;
  scores.back() = attrs.k.shape.back();
  const auto optional_operand = [&](size_t operand) {
    if (operand >= request.node.inputs.size()) return Strides(scores.size());
    return broadcast_strides(request.input(operand).shape, scores);
  };
  const Strides result = permute(dense_strides(request.node.type.shape), inverse(attrs.order));
  return {scores,
          {attrs.q.strides, attrs.k.strides, attrs.v.strides, optional_operand(ir::Attention::kBias),
           optional_operand(ir::Attention::kMask), result}};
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
  const bool has_bias = request.node.inputs.size() > ir::Attention::kBias;
  const bool has_mask = request.node.inputs.size() > ir::Attention::kMask;

  const StridedShape all = attention_strides(request);
  // The axes before the matrices, which include the batch.
  StridedShape heads = all;
  heads.shape.resize(row_axis);
  heads = heads.coalesced();
  const int64_t head_count = product(heads.shape);
  const int64_t thread_queries = queries_per_thread(head_count, queries);
  const Shape blocks = {head_count, ceil_div(queries, kThreadRows * thread_queries),
                        ceil_div(width, kColumnsPerBlock)};

  KernelWriter writer(request, "attention", {text::attention});
  const auto in_head = [&](const Code& pointer, const Strides& head_strides) {
    return join(pointer, " + ", call_of("offset_of", "head", writer.ints(head_strides)));
  };
  const auto matrix = [&](size_t operand, int64_t offset, size_t rows, size_t columns) {
    const Code start =
        join(in_head(writer.input(operand), heads.strides[operand]), " + ", writer.number(offset));
    return braced(start, writer.number(all.strides[operand][rows]),
                  writer.number(all.strides[operand][columns]));
  };
  const Code q = matrix(0, attrs.q.offset, row_axis, column_axis);
  const Code k = matrix(1, attrs.k.offset, column_axis, row_axis);
  const Code v = matrix(2, attrs.v.offset, row_axis, column_axis);
  const Code bias = has_bias ? matrix(ir::Attention::kBias, 0, row_axis, column_axis) : "{}";
  const Code mask = has_mask ? matrix(ir::Attention::kMask, 0, row_axis, column_axis) : "{}";
  const Code result = in_head(writer.result(), heads.strides.back());
  const Code head =
      braced(q, k, v, bias, mask, result, writer.number(all.strides.back()[row_axis]), writer.number(queries),
             writer.number(keys), writer.number(depth), writer.number(width), writer.real(attrs.scale));

  const bool are_aligned = is_aligned_view(attrs.q, column_axis) && is_aligned_view(attrs.k, row_axis) &&
                           is_aligned_view(attrs.v, column_axis);
  const Code function =
      template_of("attend", thread_queries, are_aligned, has_bias, has_mask, attrs.zeroes_nans);
  Code body = join("const auto block = locate(blockIdx.x, ", writer.sizes(blocks), ");\n");
  body += join("const auto head = locate(block[0], ", writer.sizes(heads.shape), ");\n");
  body += call_of(function, head, "block[1]", "block[2]");
  return {"attention", {writer.in_blocks(product(blocks), body)}};
}

}  // namespace hr::cuda
