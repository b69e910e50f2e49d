#include <algorithm>

#include "cuda/kernel_writer.h"

namespace hr::cuda {

// Whether every row starts at a multiple of four floats, and holds whole packs of them.
static bool is_aligned(const ir::Attention::View& view, size_t dense_axis) {
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (axis != dense_axis && view.shape[axis] > 1 && view.strides[axis] % 4 != 0) return false;
  }
  return view.strides[dense_axis] == 1 && view.shape[dense_axis] % 4 == 0 && view.offset % 4 == 0;
}

Recipe attention(const Request& request) {
  // With fewer blocks than this, smaller ones fill the GPU better.
  constexpr int64_t kEnoughBlocks = 256;
  const auto& attrs = request.node.get<ir::Attention>();
  const size_t last = attrs.q.shape.size() - 1;
  const int64_t queries = attrs.q.shape[last - 1], keys = attrs.k.shape[last], width = attrs.v.shape[last];
  const bool has_bias = request.node.inputs.size() > ir::Attention::kBias;
  const bool has_mask = request.node.inputs.size() > ir::Attention::kMask;
  Shape scores = attrs.q.shape;
  scores.back() = keys;
  const auto strides_of = [&](size_t operand) {
    const bool is_given = operand < request.node.inputs.size();
    return is_given ? broadcast_strides(request.input(operand).shape, scores) : Strides(last + 1);
  };
  const Strides result_strides = permute(dense_strides(request.node.type.shape), inverse(attrs.order));
  constexpr size_t kResult = 5;
  const Walk whole = {scores,
                      {attrs.q.strides, attrs.k.strides, attrs.v.strides, strides_of(ir::Attention::kBias),
                       strides_of(ir::Attention::kMask), result_strides}};
  Walk heads = whole;
  heads.shape.resize(last - 1);
  heads = heads.simplified();
  const int64_t count = product(heads.shape), column_blocks = ceil_div(width, 64);
  const int64_t rows = queries > 32 && count * ceil_div(queries, 64) >= kEnoughBlocks   ? 4
                       : queries > 16 && count * ceil_div(queries, 32) >= kEnoughBlocks ? 2
                                                                                        : 1;
  const Shape blocks = {count, ceil_div(queries, 16 * rows), column_blocks};

  KernelWriter writer(request, "attention", {text::attention});
  const auto start = [&](const Code& pointer, size_t i) {
    return join(pointer, " + offset_of(head, ", writer.ints(heads.strides[i]), ")");
  };
  const auto matrix = [&](size_t i, int64_t offset, size_t row_axis, size_t column_axis) {
    return join(
        "{",
        listed(join(start(writer.input(i), i), " + ", writer.number(offset)),
               writer.number(whole.strides[i][row_axis]), writer.number(whole.strides[i][column_axis])),
        "}");
  };
  const Code operands = listed(
      matrix(0, attrs.q.offset, last - 1, last), matrix(1, attrs.k.offset, last, last - 1),
      matrix(2, attrs.v.offset, last - 1, last),
      has_bias ? matrix(ir::Attention::kBias, 0, last - 1, last) : "{}",
      has_mask ? matrix(ir::Attention::kMask, 0, last - 1, last) : "{}", start(writer.result(), kResult),
      writer.number(result_strides[last - 1]), writer.number(queries), writer.number(keys),
      writer.number(attrs.q.shape[last]), writer.number(width), writer.real(attrs.scale));
  const bool are_aligned =
      is_aligned(attrs.q, last) && is_aligned(attrs.k, last - 1) && is_aligned(attrs.v, last);
  const Code body = join("const auto block = locate(blockIdx.x, ", writer.sizes(blocks),
                         ");\nconst auto head = locate(block[0], ", writer.sizes(heads.shape), ");\nattend<",
                         listed(rows, are_aligned, has_bias, has_mask, attrs.zeroes_nans), ">({", operands,
                         "}, block[1], block[2])");
  return {"attention", {writer.in_blocks(product(blocks), body)}};
}

}  // namespace hr::cuda
