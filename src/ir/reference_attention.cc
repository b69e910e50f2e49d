#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/reference_parts.h"

namespace hr::ir::reference {

void attention(const Node& node, Operands in, void* out) {
  const auto& attrs = node.get<Attention>();
  const int64_t rank = node.type.rank(), depth = attrs.q.shape.back(), keys = attrs.k.shape.back();
  const Strides result_strides = permute(dense_strides(node.type.shape), inverse(attrs.order));
  const auto position = [&](const Strides& strides, Index index, int64_t row, int64_t column) {
    index[rank - 2] = row, index[rank - 1] = column;
    return std::inner_product(strides.begin(), strides.end(), index.begin(), int64_t{0});
  };
  std::vector<double> weights(keys);
  for_each_index(std::span(attrs.q.shape).first(rank - 1), [&](Index index, int64_t) {
    const auto read = [&](size_t i, const Attention::View& view, int64_t row, int64_t column) -> double {
      return static_cast<const float*>(in[i].data)[view.offset + position(view.strides, index, row, column)];
    };
    poll_after(keys * depth);
    const int64_t query = index[rank - 2];
    for (int64_t key = 0; key < keys; ++key) {
      double score = 0;
      for (int64_t i = 0; i < depth; ++i) score += read(0, attrs.q, query, i) * read(1, attrs.k, i, key);
      index[rank - 1] = key;
      const auto place_in = [&](size_t i) { return position_in(in[i].type->shape, index, rank); };
      const bool is_masked =
          in.size() > Attention::kMask &&
          static_cast<const uint8_t*>(in[Attention::kMask].data)[place_in(Attention::kMask)] == 0;
      weights[key] = is_masked ? 0 : attrs.scale * score;
      if (in.size() > Attention::kBias)
        weights[key] += static_cast<const float*>(in[Attention::kBias].data)[place_in(Attention::kBias)];
    }
    const double top = std::ranges::max(weights);
    double sum = 0;
    for (double& weight : weights) sum += weight = std::exp(weight - top);
    for (int64_t column = 0; column < attrs.v.shape.back(); ++column) {
      double value = 0;
      for (int64_t key = 0; key < keys; ++key)
        value +=
            (attrs.zeroes_nans && std::isnan(sum) ? 0 : weights[key] / sum) * read(2, attrs.v, key, column);
      static_cast<float*>(out)[position(result_strides, index, query, column)] = static_cast<float>(value);
    }
  });
}

}  // namespace hr::ir::reference
