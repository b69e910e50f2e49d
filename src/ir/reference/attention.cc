#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "ir/reference/forms.h"

namespace hr::ir::reference {
namespace {

// The work for one query. `index` gives its place on the batch axes, and then its row.
class Query {
 public:
  Query(const Attention& attrs, Operands in, const Index& index)
      : attrs_(attrs), in_(in), index_(index), rank_(std::ssize(attrs.q.shape)), row_(index[rank_ - 2]) {}

  std::vector<double> softmax_weights() const {
    std::vector<double> weights(attrs_.k.shape.back());
    poll_after(std::ssize(weights) * attrs_.q.shape.back());
    for (int64_t key = 0; key < std::ssize(weights); ++key) weights[key] = score(key);
    const double largest = std::ranges::max(weights);
    for (double& weight : weights) weight = std::exp(weight - largest);
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (double& weight : weights) weight = attrs_.zeroes_nans && std::isnan(sum) ? 0 : weight / sum;
    return weights;
  }

  void write_result(const std::vector<double>& weights, const Strides& strides, float* out) const {
    for (int64_t column = 0; column < attrs_.v.shape.back(); ++column) {
      double sum = 0;
      for (int64_t key = 0; key < std::ssize(weights); ++key)
        sum += weights[key] * read(in_[2], attrs_.v, key, column);
      out[position(strides, row_, column)] = static_cast<float>(sum);
    }
  }

 private:
  Index index_of(int64_t row, int64_t column) const {
    Index index = index_;
    index[rank_ - 2] = row;
    index[rank_ - 1] = column;
    return index;
  }

  int64_t position(const Strides& strides, int64_t row, int64_t column) const {
    const Index index = index_of(row, column);
    return std::inner_product(strides.begin(), strides.end(), index.begin(), int64_t{0});
  }

  double read(const Operand& operand, const Attention::View& view, int64_t row, int64_t column) const {
    return elements<float>(operand)[view.offset + position(view.strides, row, column)];
  }

  template <class T>
  T read_for_key(const Operand& operand, int64_t key) const {
    return elements<T>(operand)[position_in(operand.type->shape, index_of(row_, key), rank_)];
  }

  double score(int64_t key) const {
    const double bias = in_.size() > Attention::kBias ? read_for_key<float>(in_[Attention::kBias], key) : 0;
    const bool is_masked =
        in_.size() > Attention::kMask && read_for_key<uint8_t>(in_[Attention::kMask], key) == 0;
    if (is_masked) return bias;
    double dot = 0;
    for (int64_t i = 0; i < attrs_.q.shape.back(); ++i)
      dot += read(in_[0], attrs_.q, row_, i) * read(in_[1], attrs_.k, i, key);
    return attrs_.scale * dot + bias;
  }

  const Attention& attrs_;
  Operands in_;
  Index index_;
  int64_t rank_;
  int64_t row_;
};

void attention(const Node& node, Operands in, void* out) {
  const auto& attrs = node.get<Attention>();
  const Strides result_strides = permute(dense_strides(node.type.shape), inverse(attrs.order));
  for_each_index(std::span(attrs.q.shape).first(node.type.rank() - 1), [&](const Index& index, int64_t) {
    const Query query(attrs, in, index);
    query.write_result(query.softmax_weights(), result_strides, static_cast<float*>(out));
  });
}

}  // namespace

Form attention_form(Op op) { return op == Op::kAttention ? attention : nullptr; }

}  // namespace hr::ir::reference
