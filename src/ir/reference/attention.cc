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
      : attrs_(attrs),
        in_(in),
        index_(index),
        rank_(std::ssize(attrs.q.shape)),
        row_(index[rank_ - 2]),
        end_(attrs.k.shape.back()),
        queries_(matrix_in(in[0], attrs.q, 1)),
        keys_(matrix_in(in[1], attrs.k, attrs.group_size())),
        values_(matrix_in(in[2], attrs.v, attrs.group_size())) {
    if (attrs.borders != Attention::kSpan) return;
    first_ = std::clamp<int64_t>(border(0), 0, end_);
    end_ = std::clamp(border(1), first_, end_);
  }

  void write_result(const Strides& strides, float* out) const {
    poll_after((end_ - first_) * attrs_.q.shape.back());
    std::vector<double> weights;
    for (int64_t key = first_; key < end_; ++key) weights.push_back(score(key));
    weights.push_back(attrs_.has_sink ? read_at<float>(attrs_.sink_operand(), row_, 0) : -INFINITY);
    const bool is_masked = std::ranges::count(weights, -INFINITY) == std::ssize(weights);
    softmax(weights);
    for (int64_t column = 0; column < attrs_.v.shape.back(); ++column) {
      // The sink's value is 0.
      double sum = weights.back() * 0;
      for (int64_t key = first_; key < end_; ++key) sum += weights[key - first_] * values_.at(key, column);
      if (is_masked && attrs_.zeroes == Attention::kMaskedRows) sum = 0;
      out[position(strides, index_of(row_, column))] = static_cast<float>(sum);
    }
  }

 private:
  struct Matrix {
    const float* data;
    int64_t row_stride, column_stride;

    double at(int64_t row, int64_t column) const { return data[row * row_stride + column * column_stride]; }
  };

  void softmax(std::vector<double>& weights) const {
    const double largest = std::ranges::max(weights);
    for (double& weight : weights) weight = std::exp(weight - largest);
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    const bool is_zeroed = attrs_.zeroes == Attention::kNanWeights && std::isnan(sum);
    for (double& weight : weights) weight = is_zeroed ? 0 : weight / sum;
  }

  Index index_of(int64_t row, int64_t column) const {
    Index index = index_;
    index[rank_ - 2] = row;
    index[rank_ - 1] = column;
    return index;
  }

  static int64_t position(const Strides& strides, const Index& index) {
    return std::inner_product(strides.begin(), strides.end(), index.begin(), int64_t{0});
  }

  // Of this query's head, in an operand where so many heads share one.
  Matrix matrix_in(const Operand& operand, const Attention::View& view, int64_t group_size) const {
    Index index = index_of(0, 0);
    if (rank_ > 2) index[rank_ - 3] /= group_size;
    const float* const start = elements<float>(operand) + view.offset + position(view.strides, index);
    return {start, view.strides[rank_ - 2], view.strides[rank_ - 1]};
  }

  // From an operand that broadcasts.
  template <class T>
  T read_at(size_t operand, int64_t row, int64_t column) const {
    return elements<T>(in_[operand])[position_in(in_[operand].type->shape, index_of(row, column), rank_)];
  }

  int64_t border(int64_t number) const { return read_at<int64_t>(attrs_.borders_operand(), row_, number); }

  // The row of the bias and of the mask.
  int64_t row_for(int64_t key) const {
    if (attrs_.borders != Attention::kRegions) return row_;
    int64_t region = 0;
    for (int64_t i = 0; i < in_[attrs_.borders_operand()].type->shape.back(); ++i) {
      if (key < border(i)) region |= int64_t{1} << i;
    }
    return region;
  }

  double score(int64_t key) const {
    const int64_t row = row_for(key);
    const double bias = attrs_.has_bias ? read_at<float>(attrs_.bias_operand(), row, key) : 0;
    const bool is_masked = attrs_.has_mask && read_at<uint8_t>(attrs_.mask_operand(), row, key) == 0;
    if (is_masked) return attrs_.has_bias ? bias : -INFINITY;
    double dot = 0;
    for (int64_t i = 0; i < attrs_.q.shape.back(); ++i) dot += queries_.at(row_, i) * keys_.at(i, key);
    const double scaled = attrs_.scale * dot;
    return (attrs_.cap != 0 ? attrs_.cap * std::tanh(scaled) : scaled) + bias;
  }

  const Attention& attrs_;
  Operands in_;
  Index index_;
  int64_t rank_;
  int64_t row_;
  // The keys that it sees.
  int64_t first_ = 0;
  int64_t end_;
  Matrix queries_, keys_, values_;
};

void attention(const Node& node, Operands in, void* out) {
  const auto& attrs = node.get<Attention>();
  const Strides result_strides = permute(dense_strides(node.type.shape), inverse(attrs.order));
  for_each_index(std::span(attrs.q.shape).first(node.type.rank() - 1), [&](const Index& index, int64_t) {
    Query(attrs, in, index).write_result(result_strides, static_cast<float*>(out));
  });
}

}  // namespace

Form attention_form(Op op) { return op == Op::kAttention ? attention : nullptr; }

}  // namespace hr::ir::reference
