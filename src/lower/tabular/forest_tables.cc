#include "lower/tabular/forest_tables.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "base/fail.h"
#include "base/interrupt.h"
#include "base/memory.h"
#include "ir/forest.h"
#include "lower/common/literals.h"

namespace hr::lower {
namespace {

// ---- From comparisons to tests

// `x <= limit`, or `-x <= limit`.
template <class T>
struct FeatureTest {
  bool is_negated;
  T limit;
};

// A row goes to `if_passed` if it passes all tests. So a NaN goes to `if_failed`.
template <class T>
struct TestedSplit {
  FeatureTest<T> first;
  /// Only for an equality.
  std::optional<FeatureTest<T>> second;
  int32_t if_passed;
  int32_t if_failed;
};

// The greatest T that is less than `bound`, or equal if that is allowed. NaN if there is none.
template <class T>
T greatest_up_to(double bound, bool may_equal) {
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  const auto nearest = static_cast<T>(bound);
  if (nearest < bound || (may_equal && nearest == bound)) return nearest;
  return nearest == -kInfinity ? std::numeric_limits<T>::quiet_NaN() : std::nextafter(nearest, -kInfinity);
}

template <class T>
TestedSplit<T> tests_of(const Ensemble::Node& split) {
  using Kind = Ensemble::Kind;
  const auto test = [&](bool is_negated, bool may_equal) {
    return FeatureTest<T>{is_negated,
                          greatest_up_to<T>(is_negated ? -split.threshold : split.threshold, may_equal)};
  };
  if (split.kind == Kind::kEqual) return {test(false, true), test(true, true), split.if_true, split.if_false};
  const bool is_negated = split.kind == Kind::kGreater || split.kind == Kind::kGreaterEqual;
  const bool may_equal = split.kind == Kind::kLessEqual || split.kind == Kind::kGreaterEqual;
  // A NaN fails the opposite test too.
  if (split.missing_is_true)
    return {test(!is_negated, !may_equal), std::nullopt, split.if_false, split.if_true};
  return {test(is_negated, may_equal), std::nullopt, split.if_true, split.if_false};
}

// A test as the kernels make it: a column, which counts from 0, and the greatest key that passes.
template <class T>
using KeyTest = std::pair<uint32_t, ir::TreeKey<T>>;

class TreeColumns {
 public:
  template <class T>
  KeyTest<T> test_on(uint32_t feature, const FeatureTest<T>& test) {
    const auto next = static_cast<uint32_t>(columns_.size());
    const auto [found, is_new] = numbers_.try_emplace({feature, test.is_negated}, next);
    if (is_new) columns_.push_back({feature, test.is_negated ? 1U : 0U});
    return {found->second, std::isnan(test.limit) ? 0 : ir::tree_key(test.limit)};
  }

  const std::vector<ir::TreeColumn>& all() const { return columns_; }

 private:
  std::map<std::pair<uint32_t, bool>, uint32_t> numbers_;
  std::vector<ir::TreeColumn> columns_;
};

// ---- The shape of one tree

// Lists the nodes of one tree after another, each once and after its children.
class TreeLister {
 public:
  explicit TreeLister(const Ensemble& ensemble)
      : ensemble_(ensemble), marks_(ensemble.nodes.size()), budget_(16 * ensemble.nodes.size() + (1 << 16)) {}

  // Without recursion, since a tree may be one long chain.
  const std::vector<int32_t>& list(size_t tree) {
    const size_t entered = 2 * tree + 1;
    const size_t listed = entered + 1;
    order_.clear();
    std::vector<int32_t> path = {ensemble_.roots[tree]};
    while (!path.empty()) {
      poll_after(8);
      const Ensemble::Node& node = ensemble_.nodes[path.back()];
      marks_[path.back()] = entered;
      const int32_t child = marks_[node.if_true] == listed ? node.if_false : node.if_true;
      if (node.kind == Ensemble::Kind::kLeaf || marks_[child] == listed) {
        marks_[path.back()] = listed;
        order_.push_back(path.back());
        path.pop_back();
      } else if (marks_[child] == entered) {
        fail<ModelError>("tree ", tree, " has a cycle, so a row might never reach a leaf");
      } else {
        path.push_back(child);
      }
    }
    if (order_.size() > budget_) fail<ModelError>("its trees share too many nodes; give each its own");
    budget_ -= order_.size();
    return order_;
  }

 private:
  const Ensemble& ensemble_;
  std::vector<size_t> marks_;
  size_t budget_;
  std::vector<int32_t> order_;
};

// Of a node with all below it. A shared node counts each time that it is reached.
struct SubtreeSize {
  double leaves = 1;
  double mean_depth = 0;
  uint32_t depth = 0;
};

SubtreeSize size_above(const SubtreeSize& a, const SubtreeSize& b, uint32_t steps) {
  constexpr double kMostLeaves = 1e15;
  const double leaves = a.leaves + b.leaves;
  return {.leaves = std::min(leaves, kMostLeaves),
          .mean_depth = steps + (a.leaves * a.mean_depth + b.leaves * b.mean_depth) / leaves,
          .depth = steps + std::max(a.depth, b.depth)};
}

// The targets that the leaves among `nodes` have weights for.
ir::Tree tree_with_targets_of(const Ensemble& ensemble, std::span<const int32_t> nodes) {
  int32_t first = INT32_MAX;
  int32_t last = -1;
  for (const int32_t node : nodes) {
    for (const Ensemble::Weight& weight : ensemble.weights_of(ensemble.nodes[node])) {
      first = std::min(first, weight.target);
      last = std::max(last, weight.target);
    }
  }
  if (last < 0) return {};
  return {.first_target = static_cast<uint32_t>(first), .targets = static_cast<uint32_t>(last - first + 1)};
}

template <class Row>
ir::Literal table_literal(const std::vector<Row>& rows) {
  Tensor bytes = Tensor::empty(DType::kUInt8, {std::ssize(rows), sizeof(Row)});
  if (!rows.empty()) std::memcpy(bytes.mutable_data(), rows.data(), bytes.byte_size());
  return keyed_by_contents(std::move(bytes));
}

// Adds `count` values to a table whose places are 32-bit, and gives the first one's place.
template <class T>
size_t add_leaf_values(std::vector<T>& values, double count, T initial) {
  const size_t first = values.size();
  if (static_cast<double>(first) + count > INT32_MAX)
    fail<ModelError>("its leaves have more than 2^31 values");
  const size_t size = first + static_cast<size_t>(count);
  if (size > values.capacity()) expect_room(2 * size * sizeof(T));
  poll_after(static_cast<int64_t>(count));
  values.resize(size, initial);
  return first;
}

// ---- The tables for walking

template <class T>
class WalkTables {
 public:
  WalkTables(const Ensemble& ensemble, TreeColumns& columns, ir::Forest::Combine combine)
      : ensemble_(ensemble), columns_(columns), combine_(combine), records_(ensemble.nodes.size()) {}

  // Children come before their parents in `order`, so each record is made from finished ones.
  void add(std::span<const int32_t> order, ir::Tree& tree) {
    for (const int32_t index : order) {
      const Ensemble::Node& node = ensemble_.nodes[index];
      records_[index] = node.kind == Ensemble::Kind::kLeaf ? leaf_record(node, tree) : split_record(node);
    }
    tree.root = place(records_[order.back()]);
  }

  void append_to(std::vector<ir::Literal>& operands) const {
    operands.push_back(table_literal(nodes_));
    operands.push_back(keyed_by_contents(Tensor::of(values_)));
  }

 private:
  using Node = ir::TreeNode<T>;

  uint32_t place(Node record) {
    if (nodes_.size() >= INT32_MAX) fail<ModelError>("its trees have more than 2^31 nodes");
    const auto index = static_cast<uint32_t>(nodes_.size());
    if (record.column == 0) record.next = index;
    nodes_.push_back(record);
    return index;
  }

  Node leaf_record(const Ensemble::Node& leaf, const ir::Tree& tree) {
    const size_t first = add_leaf_values(values_, tree.targets, ir::identity_of<T>(combine_));
    for (const Ensemble::Weight& weight : ensemble_.weights_of(leaf)) {
      T& value = values_[first + weight.target - tree.first_target];
      value = ir::combined(combine_, value, static_cast<T>(weight.value));
    }
    if (tree.targets != 1) return {.limit = static_cast<uint32_t>(first)};
    const T only = values_.back();
    values_.pop_back();
    return {.limit = std::bit_cast<ir::TreeKey<T>>(only)};
  }

  Node test_record(const FeatureTest<T>& test, uint32_t feature, const Node& if_passed,
                   const Node& if_failed) {
    const uint32_t next = place(if_passed);
    place(if_failed);
    const auto [column, limit] = columns_.test_on(feature, test);
    return {limit, column + 1, next};
  }

  Node split_record(const Ensemble::Node& node) {
    const TestedSplit<T> split = tests_of<T>(node);
    const Node if_failed = records_[split.if_failed];
    Node if_passed = records_[split.if_passed];
    if (split.second) if_passed = test_record(*split.second, node.feature, if_passed, if_failed);
    return test_record(split.first, node.feature, if_passed, if_failed);
  }

  const Ensemble& ensemble_;
  TreeColumns& columns_;
  ir::Forest::Combine combine_;
  /// For each node of the ensemble. A parent places copies of its children's side by side.
  std::vector<Node> records_;
  std::vector<Node> nodes_;
  std::vector<T> values_;
};

// ---- The tables of masks

class MaskTables {
 public:
  /// Beyond this, walking is quicker on any processor.
  static constexpr double kMaxLeaves = 512;

  MaskTables(const Ensemble& ensemble, TreeColumns& columns) : ensemble_(ensemble), columns_(columns) {}

  void add(int32_t root, ir::Tree& tree) {
    leaves_.clear();
    ruled_out_.clear();
    visit(root);
    const int64_t bits = round_up(std::ssize(leaves_), ir::kLeavesInWord);
    tree.words = static_cast<uint32_t>(bits / ir::kLeavesInWord);
    ruled_out_.resize(tree.words);
    for (const auto& word : ruled_out_) {
      words_.push_back({static_cast<uint32_t>(word.size())});
      for (const auto& [test, ruled_out] : word)
        tests_.push_back({test.first, static_cast<int32_t>(test.second - (1U << 31)), ~ruled_out});
    }
    const size_t first = add_leaf_values(values_, static_cast<double>(bits) * tree.targets, 0.0F);
    for (size_t bit = 0; bit < leaves_.size(); ++bit) {
      for (const Ensemble::Weight& weight : ensemble_.weights_of(*leaves_[bit]))
        values_[first + (weight.target - tree.first_target) * bits + bit] += static_cast<float>(weight.value);
    }
  }

  void append_to(std::vector<ir::Literal>& operands) const {
    operands.push_back(table_literal(words_));
    operands.push_back(table_literal(tests_));
    operands.push_back(keyed_by_contents(Tensor::of(values_)));
  }

 private:
  using Test = KeyTest<float>;

  void visit(int32_t index) {
    poll_after(64);
    const Ensemble::Node& node = ensemble_.nodes[index];
    if (node.kind == Ensemble::Kind::kLeaf) return leaves_.push_back(&node);
    const TestedSplit<float> split = tests_of<float>(node);
    const size_t first = leaves_.size();
    visit(split.if_passed);
    rule_out_from(first, columns_.test_on(node.feature, split.first));
    if (split.second) rule_out_from(first, columns_.test_on(node.feature, *split.second));
    visit(split.if_failed);
  }

  // Equal tests become one, so each level of CatBoost's symmetric trees costs one test.
  void rule_out_from(size_t first_leaf, const Test& test) {
    ruled_out_.resize(ceil_div(std::ssize(leaves_), ir::kLeavesInWord));
    for (size_t leaf = first_leaf; leaf < leaves_.size(); ++leaf)
      ruled_out_[leaf / ir::kLeavesInWord][test] |= 1U << (leaf % ir::kLeavesInWord);
  }

  const Ensemble& ensemble_;
  TreeColumns& columns_;
  /// Of the tree that is being added: its leaves, and for each word the bits that each test rules out.
  std::vector<const Ensemble::Node*> leaves_;
  std::vector<std::map<Test, uint32_t>> ruled_out_;

  std::vector<ir::MaskWord> words_;
  std::vector<ir::MaskTest> tests_;
  std::vector<float> values_;
};

// Whether each leaf among `nodes` has a weight for every target of its tree.
bool has_full_leaves(const Ensemble& ensemble, std::span<const int32_t> nodes, const ir::Tree& tree) {
  return std::ranges::all_of(nodes, [&](int32_t index) {
    const Ensemble::Node& node = ensemble.nodes[index];
    return node.kind != Ensemble::Kind::kLeaf || std::cmp_equal(node.weight_count, tree.targets);
  });
}

template <class T>
ForestTables make_tables_for(const Ensemble& ensemble, ir::Forest::Combine combine) {
  ir::Forest attrs = {.combine = combine, .targets = ensemble.targets, .features = 1};
  TreeLister lister(ensemble);
  TreeColumns columns;
  WalkTables<T> walk(ensemble, columns, combine);
  std::vector<ir::Tree> trees;
  std::vector<SubtreeSize> sizes(ensemble.nodes.size());
  std::set<uint32_t> certain_targets;
  double most_leaves = 0;
  double all_leaves = 0;
  for (size_t i = 0; i < ensemble.roots.size(); ++i) {
    const std::vector<int32_t>& order = lister.list(i);
    for (const int32_t index : order) {
      const Ensemble::Node& node = ensemble.nodes[index];
      if (node.kind == Ensemble::Kind::kLeaf) continue;
      const uint32_t steps = node.kind == Ensemble::Kind::kEqual ? 2 : 1;
      sizes[index] = size_above(sizes[node.if_true], sizes[node.if_false], steps);
      attrs.features = std::max<int64_t>(attrs.features, int64_t{node.feature} + 1);
    }
    ir::Tree& tree = trees.emplace_back(tree_with_targets_of(ensemble, order));
    walk.add(order, tree);
    if (has_full_leaves(ensemble, order, tree)) {
      for (uint32_t target = 0; target < tree.targets; ++target)
        certain_targets.insert(tree.first_target + target);
    }
    const SubtreeSize& size = sizes[order.back()];
    tree.depth = size.depth;
    attrs.steps += std::llround(size.mean_depth);
    most_leaves = std::max(most_leaves, size.leaves);
    all_leaves += size.leaves;
  }

  // Masks spell shared nodes out, which must not multiply them.
  const bool are_small =
      most_leaves <= MaskTables::kMaxLeaves && all_leaves <= 4 * static_cast<double>(ensemble.nodes.size());
  std::optional<MaskTables> masks;
  if (are_small && std::is_same_v<T, float> && combine == ir::Forest::kSum) {
    masks.emplace(ensemble, columns);
    for (size_t i = 0; i < trees.size(); ++i) masks->add(ensemble.roots[i], trees[i]);
  }
  ForestTables tables = {attrs, {}, std::ssize(certain_targets) < ensemble.targets};
  tables.operands.push_back(table_literal(trees));
  tables.operands.push_back(table_literal(columns.all()));
  walk.append_to(tables.operands);
  if (masks) masks->append_to(tables.operands);
  return tables;
}

}  // namespace

ForestTables make_forest_tables(const Ensemble& ensemble, DType dtype, ir::Forest::Combine combine) {
  return (dtype == DType::kFloat32 ? make_tables_for<float> : make_tables_for<double>)(ensemble, combine);
}

}  // namespace hr::lower
