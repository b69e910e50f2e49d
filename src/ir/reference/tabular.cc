// The operations of classical machine learning.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "base/fail.h"
#include "base/memory.h"
#include "ir/forest.h"
#include "ir/reference/forms.h"

namespace hr::ir::reference {
namespace {

template <class T>
void run_forest(const Node& node, Operands in, void* out) {
  const auto& attrs = node.get<Forest>();
  const auto* nodes = elements<TreeNode<T>>(in[ForestOperand::kNodes]);
  const auto* columns = elements<TreeColumn>(in[ForestOperand::kColumns]);
  const T* leaves = elements<T>(in[ForestOperand::kLeaves]);
  const Shape& shape = in[ForestOperand::kRows].type->shape;
  for (int64_t row = 0; row < shape[0]; ++row) {
    poll_after(attrs.steps + attrs.targets);
    const T* x = elements<T>(in[ForestOperand::kRows]) + row * shape[1];
    T* const results = static_cast<T*>(out) + row * attrs.targets;
    std::fill_n(results, attrs.targets, identity_of<T>(attrs.combine));
    for (const Tree& tree : table_in<Tree>(in[ForestOperand::kTrees])) {
      uint32_t at = tree.root;
      while (nodes[at].column != 0) at = nodes[at].step(columns[nodes[at].column - 1].key_in(x));
      for (uint32_t i = 0; i < tree.targets; ++i) {
        T& result = results[tree.first_target + i];
        result = combined(attrs.combine, result, nodes[at].leaf_value(tree, leaves, i));
      }
    }
  }
}

void forest(const Node& node, Operands in, void* out) {
  (node.type.dtype == DType::kFloat32 ? run_forest<float> : run_forest<double>)(node, in, out);
}

template <class T>
int64_t place_among(std::span<const T> keys, T x) {
  if (std::isnan(x))
    return !keys.empty() && std::isnan(keys.back()) ? std::ssize(keys) - 1 : std::ssize(keys);
  const auto found = std::lower_bound(keys.begin(), keys.end(), x);
  return found != keys.end() && *found == x ? found - keys.begin() : std::ssize(keys);
}

template <class T>
void find_all(const Node& node, Operands in, void* out) {
  const std::span<const T> keys = table_in<T>(in[1]);
  const std::span<const T> x = table_in<T>(in[0]);
  const bool must_find = node.get<Find>().must_find;
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    poll_at(i);
    const int64_t place = place_among(keys, x[i]);
    if (must_find && place == std::ssize(keys))
      fail<InputError>("element ", i, " is not among its categories; give only those that it was trained on");
    static_cast<int64_t*>(out)[i] = place;
  }
}

void find_among_keys(const Node& node, Operands in, void* out) {
  (in[0].type->dtype == DType::kFloat64 ? find_all<double> : find_all<int64_t>)(node, in, out);
}

template <class T>
void measure_distances(const Node& node, Operands in, void* out) {
  const int64_t depth = in[0].type->shape[1];
  const int64_t points = node.type.shape[1];
  for (int64_t row = 0; row < node.type.shape[0]; ++row) {
    poll_after(depth * points);
    T* const sums = static_cast<T*>(out) + row * points;
    std::fill_n(sums, points, T{0});
    for (int64_t k = 0; k < depth; ++k) {
      const T x = elements<T>(in[0])[row * depth + k];
      const T* coordinates = elements<T>(in[1]) + k * points;
      for (int64_t i = 0; i < points; ++i) sums[i] += (x - coordinates[i]) * (x - coordinates[i]);
    }
  }
}

void distances(const Node& node, Operands in, void* out) {
  (node.type.dtype == DType::kFloat32 ? measure_distances<float> : measure_distances<double>)(node, in, out);
}

// Wu, Lin and Weng's second method finds the p, with a sum of 1, that makes p'Qp least. It stops where LIBSVM
// does, long before it has converged, because that is the answer that the model was judged by.
class Coupler {
 public:
  explicit Coupler(int64_t classes) : classes_(classes), q_(classes * classes), qp_(classes) {}

  void solve(const float* wins, std::span<float> p) {
    constexpr int kMaxRounds = 100;
    const float tolerance = 0.005F / static_cast<float>(classes_);
    fill_matrix(wins);
    std::ranges::fill(p, 1 / static_cast<float>(classes_));
    for (int round = 0; round < kMaxRounds; ++round) {
      poll_after(classes_ * classes_);
      for (int64_t i = 0; i < classes_; ++i) qp_[i] = std::inner_product(p.begin(), p.end(), &q(i, 0), 0.0F);
      pqp_ = std::inner_product(p.begin(), p.end(), qp_.begin(), 0.0F);
      if (std::ranges::all_of(qp_, [&](float slope) { return std::abs(slope - pqp_) < tolerance; })) return;
      for (int64_t i = 0; i < classes_; ++i) improve(i, p);
    }
  }

 private:
  float& q(int64_t i, int64_t j) { return q_[i * classes_ + j]; }

  void fill_matrix(const float* wins) {
    std::ranges::fill(q_, 0.0F);
    for (int64_t i = 0; i < classes_; ++i) {
      for (int64_t j = i + 1; j < classes_; ++j) {
        const float win = *wins;
        const float loss = 1 - win;
        ++wins;
        q(i, i) += loss * loss;
        q(j, j) += win * win;
        q(i, j) = -win * loss;
        q(j, i) = q(i, j);
      }
    }
  }

  // Moves one probability to its best value, and scales all back to a sum of 1.
  void improve(int64_t i, std::span<float> p) {
    const float change = (pqp_ - qp_[i]) / q(i, i);
    const float total = 1 + change;
    p[i] += change;
    pqp_ = (pqp_ + change * (change * q(i, i) + 2 * qp_[i])) / total / total;
    for (int64_t j = 0; j < classes_; ++j) {
      qp_[j] = (qp_[j] + change * q(i, j)) / total;
      p[j] /= total;
    }
  }

  int64_t classes_;
  std::vector<float> q_;
  std::vector<float> qp_;
  float pqp_ = 0;
};

void couple(const Node& node, Operands in, void* out) {
  const int64_t classes = node.type.shape[1];
  const int64_t pairs = in[0].type->shape[1];
  expect_room(classes * classes * sizeof(float));
  Coupler coupler(classes);
  for (int64_t row = 0; row < node.type.shape[0]; ++row) {
    float* const probabilities = static_cast<float*>(out) + row * classes;
    coupler.solve(elements<float>(in[0]) + row * pairs, {probabilities, probabilities + classes});
  }
}

void sum_in_order(const Node& node, Operands in, void* out) {
  const int64_t width = in[0].type->shape[1];
  for (int64_t row = 0; row < node.type.shape[0]; ++row) {
    poll_after(width);
    const float* x = elements<float>(in[0]) + row * width;
    static_cast<float*>(out)[row] = std::accumulate(x, x + width, 0.0F);
  }
}

}  // namespace

Form tabular_form(Op op) {
  switch (op) {
    case Op::kForest: return forest;
    case Op::kFind: return find_among_keys;
    case Op::kDistances: return distances;
    case Op::kCouple: return couple;
    case Op::kSumInOrder: return sum_in_order;
    default: return nullptr;
  }
}

}  // namespace hr::ir::reference
