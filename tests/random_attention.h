// Attentions with every kind of operand, for the tests of both back ends.
#pragma once

#include "support.h"

namespace hr {

struct AttentionSizes {
  int64_t batch, groups, group_size, queries, keys, depth, width;
};

class RandomAttention {
 public:
  /// Any 12 neighbouring `form`s have each choice of borders, bias and mask. The rest is drawn.
  RandomAttention(Random& random, const AttentionSizes& sizes, int form) : random_(random), sizes_(sizes) {
    using ir::Attention;
    const auto [batch, groups, group_size, queries, keys, depth, width] = sizes;
    const int64_t heads = groups * group_size;
    const auto borders = static_cast<Attention::Borders>(form % 3);
    const Attention attrs = {.q = add_view({batch, heads, queries, depth}, {0, 2, 1, 3}),
                             .k = add_view({batch, groups, depth, keys}, {0, 3, 1, 2}),
                             .v = add_view({batch, groups, keys, width}, {0, 2, 1, 3}),
                             .scale = 0.3F,
                             .cap = random.one_in(3) ? 2.0F : 0,
                             .has_bias = borders == Attention::kRegions || form % 2 == 1,
                             .has_mask = form % 4 >= 2,
                             .borders = borders,
                             .has_sink = random.one_in(3),
                             .zeroes = static_cast<Attention::Zeroes>(random.between(0, 2)),
                             .order = plain_or({0, 2, 1, 3})};
    const int64_t border_count =
        borders == Attention::kRegions ? random.between(1, Attention::kMaxBorders) : 2;
    const int64_t rows = borders == Attention::kRegions ? int64_t{1} << border_count : one_or(queries);
    if (attrs.has_bias) add_bias({one_or(batch), one_or(heads), rows, keys});
    if (attrs.has_mask) add(random.tensor({DType::kBool, {one_or(heads), rows, keys}}));
    if (borders != Attention::kNoBorders) add_borders(border_count);
    if (attrs.has_sink) add(random.normal({heads, 1, 1}));
    const ir::Value result = b_.emit(ir::Op::kAttention, operands_, attrs);
    program = std::move(b_).finish({result});
  }

  ir::Program program;
  std::vector<Tensor> inputs;

 private:
  Axes plain_or(const Axes& other) { return random_.one_in(2) ? Axes{0, 1, 2, 3} : other; }
  int64_t one_or(int64_t size) { return random_.one_in(2) ? 1 : size; }

  void add(Tensor tensor) {
    operands_.push_back(b_.next_input(tensor.shape(), tensor.dtype()));
    inputs.push_back(std::move(tensor));
  }

  ir::Attention::View add_view(const Shape& shape, const Axes& other_order) {
    const Axes stored = plain_or(other_order);
    add(random_.normal(permute(shape, stored)));
    return {shape, permute(dense_strides(permute(shape, stored)), inverse(stored)), 0};
  }

  // Some rows are masked as a whole. The finite fill is large enough to round every score away.
  void add_bias(const Shape& shape) {
    Tensor bias = random_.normal(shape);
    auto* const values = static_cast<float*>(bias.mutable_data());
    const float fill = random_.one_in(2) ? -INFINITY : -1e30F;
    for (int64_t start = 0; start < bias.size(); start += sizes_.keys) {
      if (random_.one_in(3)) std::fill_n(values + start, sizes_.keys, fill);
    }
    add(std::move(bias));
  }

  // Bands that slide along with the query, and may lie outside the keys or be empty.
  void add_borders(int64_t count) {
    Tensor borders = Tensor::empty(DType::kInt64, {sizes_.batch, 1, sizes_.queries, count});
    auto* const places = static_cast<int64_t*>(borders.mutable_data());
    for (int64_t row = 0; row < sizes_.batch; ++row) {
      int64_t offset = random_.between(-sizes_.queries, sizes_.keys / 2);
      for (int64_t border = 0; border < count; ++border) {
        for (int64_t query = 0; query < sizes_.queries; ++query)
          places[(row * sizes_.queries + query) * count + border] = offset + query;
        offset += random_.between(-2, sizes_.keys);
      }
    }
    add(std::move(borders));
  }

  Random& random_;
  AttentionSizes sizes_;
  TestBuilder b_;
  ir::Values operands_;
};

}  // namespace hr
