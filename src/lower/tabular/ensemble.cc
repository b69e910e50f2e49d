#include "lower/tabular/ensemble.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "base/fail.h"
#include "base/interrupt.h"
#include "lower/host/host_call.h"

namespace hr::lower {
namespace {

using TreeKind = Ensemble::Kind;

// In the order of TreeEnsemble's numbers.
enum class SplitMode : uint8_t { kLessEqual, kLess, kGreaterEqual, kGreater, kEqual, kNotEqual, kMember };
constexpr std::string_view kSplitModeNames[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                                "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
// Each may become four nodes, whose indices are int32.
constexpr size_t kMaxEnsembleItems = 1 << 28;

int32_t add_tree_node(Ensemble& ensemble, const Ensemble::Node& node) {
  ensemble.nodes.push_back(node);
  return static_cast<int32_t>(ensemble.nodes.size()) - 1;
}

// `split` has all but its kind. The result may have children of its own, which are added.
Ensemble::Node simplified_split(Ensemble& ensemble, SplitMode mode, Ensemble::Node split) {
  if (mode == SplitMode::kNotEqual) {
    // A NaN differs from everything, whether the node says so or not.
    std::swap(split.if_true, split.if_false);
    split.missing_is_true = false;
    mode = SplitMode::kEqual;
  }
  split.kind = static_cast<TreeKind>(mode);
  if (std::isnan(split.threshold)) {
    // No number passes either of these.
    split.kind = TreeKind::kLess;
    split.threshold = -INFINITY;
  }
  if (split.kind != TreeKind::kEqual || !split.missing_is_true) return split;

  // "Equal or NaN" is "neither less nor greater".
  split.missing_is_true = false;
  std::swap(split.if_true, split.if_false);
  split.kind = TreeKind::kGreater;
  split.if_false = add_tree_node(ensemble, split);
  split.kind = TreeKind::kLess;
  return split;
}

// A binary search among `members`, which are sorted.
Ensemble::Node membership_split(Ensemble& ensemble, std::span<const double> members, Ensemble::Node split) {
  if (members.size() <= 1) {
    split.threshold = members.empty() ? NAN : members[0];
    return simplified_split(ensemble, SplitMode::kEqual, split);
  }
  const size_t half = members.size() / 2;
  const Ensemble::Node lower = membership_split(ensemble, members.first(half), split);
  const Ensemble::Node upper = membership_split(ensemble, members.subspan(half), split);
  split.kind = TreeKind::kLess;
  split.threshold = members[half];
  split.if_true = add_tree_node(ensemble, lower);
  split.if_false = add_tree_node(ensemble, upper);
  return split;
}

uint32_t checked_feature(int64_t feature) {
  if (feature < 0 || feature > INT32_MAX)
    fail<ModelError>("a tree reads feature ", feature, ", which cannot exist");
  return static_cast<uint32_t>(feature);
}

int32_t checked_target(int64_t target, int64_t targets) {
  if (target < 0 || target >= targets)
    fail<ModelError>("a leaf has a weight for class or target ", target, ", but there are ", targets);
  return static_cast<int32_t>(target);
}

// Lists of attributes that have one item for each node, or for each weight.
class ParallelLists {
 public:
  ParallelLists(const NodeView& node, std::string first)
      : node_(node), first_(std::move(first)), size_(node.items<int64_t>(first_).size()) {
    if (size_ > kMaxEnsembleItems) fail<ModelError>(first_, " has more than 2^28 items");
  }

  int32_t size() const { return static_cast<int32_t>(size_); }

  template <class List>
  List checked(std::string_view name, List list) const {
    if (list.size() != size_)
      fail<ModelError>(name, " has ", count_of(list.size(), "item"), ", but ", first_, " has ", size_);
    return list;
  }
  std::span<const int64_t> integers(std::string_view name) const {
    return checked(name, node_.items<int64_t>(name));
  }
  std::vector<double> tensor(std::string_view name) const {
    const auto* found = node_.find<Tensor>(name);
    return checked(name, found != nullptr ? elements_of<double>(*found) : std::vector<double>());
  }
  /// All zeros if it is absent.
  std::vector<int64_t> flags(std::string_view name) const {
    return node_.items<int64_t>(name).empty() ? std::vector<int64_t>(size_)
                                              : checked(name, node_.integers(name));
  }

 private:
  const NodeView& node_;
  std::string first_;
  size_t size_;
};

// Finds a node by the ids of its tree and of itself.
class NodeFinder {
 public:
  NodeFinder(std::span<const int64_t> trees, std::span<const int64_t> ids) {
    for (size_t i = 0; i < ids.size(); ++i)
      entries_.push_back(Entry{Name{trees[i], ids[i]}, static_cast<int32_t>(i)});
    if (!std::ranges::is_sorted(entries_, {}, &Entry::name)) std::ranges::sort(entries_, {}, &Entry::name);
    const auto twice = std::ranges::adjacent_find(entries_, {}, &Entry::name);
    if (twice != entries_.end())
      fail<ModelError>("tree ", twice->name.first, " has two nodes with the id ", twice->name.second);
  }

  /// `reader` is what names the node.
  int32_t find(int64_t tree, int64_t id, std::string_view reader) const {
    const auto found = std::ranges::lower_bound(entries_, Name{tree, id}, {}, &Entry::name);
    if (found == entries_.end() || found->name != Name{tree, id})
      fail<ModelError>(reader, " names node ", id, " of tree ", tree, ", which does not exist");
    return found->index;
  }

 private:
  using Name = std::pair<int64_t, int64_t>;
  struct Entry {
    Name name;
    int32_t index;
  };
  std::vector<Entry> entries_;
};

SplitMode split_mode_named(std::string_view name) {
  const std::string_view* found = std::ranges::find(kSplitModeNames, name);
  if (found == std::end(kSplitModeNames)) {
    fail<ModelError>("a node's mode is ", quote(name), ", but must be LEAF or one of ",
                     std::vector(std::begin(kSplitModeNames), std::end(kSplitModeNames)));
  }
  return static_cast<SplitMode>(found - std::begin(kSplitModeNames));
}

void read_listed_weights(const NodeView& node, std::string_view prefix, const NodeFinder& finder,
                         Ensemble& ensemble) {
  const ParallelLists lists(node, join(prefix, "_ids"));
  const std::span<const int64_t> targets = lists.integers(join(prefix, "_ids"));
  const std::span<const int64_t> trees = lists.integers(join(prefix, "_treeids"));
  const std::span<const int64_t> ids = lists.integers(join(prefix, "_nodeids"));
  const std::string values_name = join(prefix, "_weights");
  const std::vector<double> values = lists.checked(values_name, floats_or_tensor(node, values_name));

  // Pairs of a leaf and a place in the lists.
  std::vector<std::pair<int32_t, int32_t>> owners;
  for (int32_t i = 0; i < lists.size(); ++i) {
    poll_after(32);
    const int32_t owner = finder.find(trees[i], ids[i], "a weight");
    // Old converters gave weights to inner nodes too, where they mean nothing.
    if (ensemble.nodes[owner].kind == TreeKind::kLeaf) owners.emplace_back(owner, i);
  }
  if (!std::ranges::is_sorted(owners)) std::ranges::sort(owners);
  for (const auto& [owner, i] : owners) {
    Ensemble::Node& leaf = ensemble.nodes[owner];
    // With one target, ONNX Runtime reads only a leaf's first weight. skl2onnx's decision paths rely on that.
    if (ensemble.targets == 1 && leaf.weight_count == 1) continue;
    if (leaf.weight_count == 0) leaf.first_weight = static_cast<int32_t>(ensemble.weights.size());
    ++leaf.weight_count;
    ensemble.weights.push_back({checked_target(targets[i], ensemble.targets), values[i]});
  }
}

// The sets follow each other in the order of their nodes, and a NaN ends each.
std::vector<double> take_next_set(std::span<const double>& rest) {
  if (rest.empty()) fail<ModelError>("membership_values has fewer sets than there are nodes that need one");
  const auto end = std::ranges::find_if(rest, [](double value) { return std::isnan(value); });
  std::vector<double> members(rest.begin(), end);
  rest = rest.subspan(std::min(members.size() + 1, rest.size()));
  std::ranges::sort(members);
  return members;
}

}  // namespace

std::vector<double> floats_or_tensor(const NodeView& node, std::string_view name) {
  std::vector<double> numbers = node.numbers(name);
  for (double& number : numbers) number = static_cast<float>(number);
  const auto* tensor = node.find<Tensor>(join(name, "_as_tensor"));
  if (tensor == nullptr || tensor->size() == 0) return numbers;
  if (!numbers.empty()) fail<ModelError>("it has both ", name, " and ", name, "_as_tensor");
  return elements_of<double>(*tensor);
}

Ensemble read_listed_trees(const NodeView& node, std::string_view prefix, int64_t targets) {
  const ParallelLists lists(node, "nodes_nodeids");
  const std::span<const int64_t> trees = lists.integers("nodes_treeids");
  const std::span<const int64_t> features = lists.integers("nodes_featureids");
  const std::span<const int64_t> true_ids = lists.integers("nodes_truenodeids");
  const std::span<const int64_t> false_ids = lists.integers("nodes_falsenodeids");
  const std::vector<int64_t> missing_is_true = lists.flags("nodes_missing_value_tracks_true");
  const std::span<const std::string> modes =
      lists.checked("nodes_modes", node.items<std::string>("nodes_modes"));
  const std::vector<double> thresholds =
      lists.checked("nodes_values", floats_or_tensor(node, "nodes_values"));
  if (lists.size() == 0) fail<ModelError>("it has no trees");
  const NodeFinder finder(trees, lists.integers("nodes_nodeids"));

  Ensemble ensemble = {.nodes = std::vector<Ensemble::Node>(lists.size()), .targets = targets};
  std::set<int64_t> known_trees;
  for (int32_t i = 0; i < lists.size(); ++i) {
    poll_after(64);
    // A tree's first node is its root.
    if (known_trees.insert(trees[i]).second) ensemble.roots.push_back(i);
    if (modes[i] == "LEAF") continue;
    const Ensemble::Node split =
        simplified_split(ensemble, split_mode_named(modes[i]),
                         {.missing_is_true = missing_is_true[i] != 0,
                          .feature = checked_feature(features[i]),
                          .threshold = thresholds[i],
                          .if_true = finder.find(trees[i], true_ids[i], "a branch"),
                          .if_false = finder.find(trees[i], false_ids[i], "a branch")});
    ensemble.nodes[i] = split;
  }
  read_listed_weights(node, prefix, finder, ensemble);
  return ensemble;
}

Ensemble read_tree_ensemble(const NodeView& node) {
  const ParallelLists splits(node, "nodes_featureids");
  const ParallelLists leaves(node, "leaf_targetids");
  // The splits come first, and the leaves after them.
  Ensemble ensemble = {.nodes = std::vector<Ensemble::Node>(splits.size()),
                       .targets = node.count("n_targets", 1)};
  const std::span<const int64_t> targets = leaves.integers("leaf_targetids");
  const std::vector<double> values = leaves.tensor("leaf_weights");
  for (int32_t i = 0; i < leaves.size(); ++i) {
    ensemble.nodes.push_back({.first_weight = i, .weight_count = 1});
    ensemble.weights.push_back({checked_target(targets[i], ensemble.targets), values[i]});
  }
  const auto index_of = [&](int64_t id, bool is_leaf) {
    if (id < 0 || id >= (is_leaf ? leaves : splits).size())
      fail<ModelError>("a tree names ", is_leaf ? "leaf " : "node ", id, ", which does not exist");
    return static_cast<int32_t>(is_leaf ? splits.size() + id : id);
  };
  for (const int64_t root : node.items<int64_t>("tree_roots"))
    ensemble.roots.push_back(index_of(root, false));
  if (ensemble.roots.empty()) fail<ModelError>("it has no trees");

  const std::span<const int64_t> features = splits.integers("nodes_featureids");
  const std::span<const int64_t> true_ids = splits.integers("nodes_truenodeids");
  const std::span<const int64_t> true_is_leaf = splits.integers("nodes_trueleafs");
  const std::span<const int64_t> false_ids = splits.integers("nodes_falsenodeids");
  const std::span<const int64_t> false_is_leaf = splits.integers("nodes_falseleafs");
  const std::vector<int64_t> missing_is_true = splits.flags("nodes_missing_value_tracks_true");
  const std::vector<double> modes = splits.tensor("nodes_modes");
  const std::vector<double> thresholds = splits.tensor("nodes_splits");
  const auto* membership = node.find<Tensor>("membership_values");
  const std::vector<double> sets =
      membership != nullptr ? elements_of<double>(*membership) : std::vector<double>();
  if (sets.size() > kMaxEnsembleItems) fail<ModelError>("membership_values has more than 2^28 items");
  std::span<const double> unread_sets = sets;
  for (int32_t i = 0; i < splits.size(); ++i) {
    poll_after(16);
    if (!(modes[i] >= 0 && modes[i] <= static_cast<double>(SplitMode::kMember)))
      fail<ModelError>("a node's mode is ", modes[i], ", but must be from 0 to 6");
    const auto mode = static_cast<SplitMode>(static_cast<int>(modes[i]));
    const Ensemble::Node given = {.missing_is_true = missing_is_true[i] != 0,
                                  .feature = checked_feature(features[i]),
                                  .threshold = thresholds[i],
                                  .if_true = index_of(true_ids[i], true_is_leaf[i] != 0),
                                  .if_false = index_of(false_ids[i], false_is_leaf[i] != 0)};
    const Ensemble::Node split = mode == SplitMode::kMember
                                     ? membership_split(ensemble, take_next_set(unread_sets), given)
                                     : simplified_split(ensemble, mode, given);
    ensemble.nodes[i] = split;
  }
  return ensemble;
}

}  // namespace hr::lower
