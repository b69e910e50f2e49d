// Decision trees, forests and boosted trees.
#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/element.h"
#include "base/fail.h"
#include "ir/forest.h"
#include "lower/common/literals.h"
#include "lower/lowering.h"
#include "lower/tabular/forest_tables.h"
#include "lower/tabular/scores.h"

namespace hr::lower {
namespace {

using Combine = ir::Forest::Combine;

// An ensemble, and the tables that have been made of it.
class Trees {
 public:
  // The usual tables are made at once, since that also checks the trees.
  Trees(Ensemble ensemble, Combine combine) : ensemble_(std::move(ensemble)) {
    tables(DType::kFloat32, combine);
  }

  const Ensemble& ensemble() const { return ensemble_; }

  // A model is lowered by one thread at a time.
  const ForestTables& tables(DType dtype, Combine combine) const {
    const std::pair key(dtype, combine);
    if (!tables_.contains(key)) tables_.emplace(key, make_forest_tables(ensemble_, dtype, combine));
    return tables_.at(key);
  }

  Value apply(Builder& b, Value rows, Combine combine) const {
    const ForestTables& made = tables(b.dtype(rows), combine);
    const int64_t features = b.shape(rows)[1];
    if (features < made.attrs.features) {
      throw ir::MissingFeatureError(
          join("a tree reads feature ", made.attrs.features - 1, ", but the rows have ",
               count_of(features, "feature"), ", which count from 0"),
          features);
    }
    Values operands = {rows};
    for (const ir::Literal& table : made.operands) operands.push_back(b.constant(table));
    return b.emit(Op::kForest, std::move(operands), made.attrs);
  }

 private:
  Ensemble ensemble_;
  mutable std::map<std::pair<DType, Combine>, ForestTables> tables_;
};

// Doubles are compared as they are. Integers become float32, as in ONNX Runtime.
Value rows_for_trees(Builder& b, const NodeContext& node) {
  const bool is_double = b.dtype(node.input(0)) == DType::kFloat64;
  return rows_of_features(b, node, is_double ? DType::kFloat64 : DType::kFloat32);
}

Value add_base_values(Builder& b, Value scores, const std::vector<double>& base) {
  return base.empty() ? scores : b.add(scores, b.constant(convert(Tensor::of(base), b.dtype(scores))));
}

// ---- Regressors

// In the order of TreeEnsemble's numbers.
enum class Aggregate : uint8_t { kAverage, kSum, kMin, kMax };

Combine combine_for(Aggregate aggregate) {
  if (aggregate == Aggregate::kMin) return ir::Forest::kMin;
  return aggregate == Aggregate::kMax ? ir::Forest::kMax : ir::Forest::kSum;
}

struct TreeRegressor {
  TreeRegressor(Ensemble ensemble, Aggregate aggregate, PostTransform transform,
                std::vector<double> base = {})
      : trees(std::move(ensemble), combine_for(aggregate)),
        aggregate(aggregate),
        transform(transform),
        base(std::move(base)) {}

  Value apply(Builder& b, const NodeContext& node) const {
    const Combine combine = combine_for(aggregate);
    Value scores = trees.apply(b, rows_for_trees(b, node), combine);
    if (aggregate == Aggregate::kAverage)
      scores = b.div(scores, static_cast<double>(trees.ensemble().roots.size()));
    if (combine != ir::Forest::kSum) {
      const Value has_no_weight = b.equal(scores, b.scalar_like(scores, ir::identity_of<double>(combine)));
      scores = b.select(has_no_weight, b.scalar_like(scores, 0), scores);
    }
    return transform_scores(b, add_base_values(b, scores, base), transform);
  }

  Trees trees;
  Aggregate aggregate;
  PostTransform transform;
  std::vector<double> base;
};

Prepared prepare_tree_regressor(const NodeView& node, StringTable&) {
  const int64_t targets = node.count("n_targets", 1);
  std::vector<double> base = floats_or_tensor(node, "base_values");
  if (!base.empty() && std::ssize(base) != targets)
    fail<ModelError>("it has ", count_of(base.size(), "base value"), " for ", count_of(targets, "target"));
  const std::string_view name = node.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
  Aggregate aggregate = Aggregate::kSum;
  if (name == "AVERAGE") aggregate = Aggregate::kAverage;
  if (name == "MIN") aggregate = Aggregate::kMin;
  if (name == "MAX") aggregate = Aggregate::kMax;
  return std::make_shared<const TreeRegressor>(read_listed_trees(node, "target", targets), aggregate,
                                               post_transform_of(node), std::move(base));
}

template <class Enum>
Enum numbered_choice(const NodeView& node, std::string_view name, Enum fallback, Enum last) {
  const int64_t number = node.integer(name, static_cast<int64_t>(fallback));
  if (number < 0 || number > static_cast<int64_t>(last))
    fail<ModelError>(name, " is ", number, ", but must be from 0 to ", static_cast<int64_t>(last));
  return static_cast<Enum>(number);
}

Prepared prepare_tree_ensemble(const NodeView& node, StringTable&) {
  return std::make_shared<const TreeRegressor>(
      read_tree_ensemble(node), numbered_choice(node, "aggregate_function", Aggregate::kSum, Aggregate::kMax),
      numbered_choice(node, "post_transform", PostTransform::kNone, PostTransform::kProbit));
}

Values lower_tree_regressor(Builder& b, const NodeContext& node) {
  return {b.cast(node.prepared<TreeRegressor>().apply(b, node), DType::kFloat32)};
}

Values lower_tree_ensemble(Builder& b, const NodeContext& node) {
  return {b.cast(node.prepared<TreeRegressor>().apply(b, node), b.dtype(node.input(0)))};
}

// ---- Classifiers

class TreeClassifier {
 public:
  TreeClassifier(const NodeView& node, StringTable& strings)
      : labels_(keyed_by_contents(only_list(node, "classlabels", strings))),
        transform_(post_transform_of(node)),
        base_(floats_or_tensor(node, "base_values")),
        trees_(read_ensemble(node), ir::Forest::kSum),
        has_negative_weights_(std::ranges::any_of(
            trees_.ensemble().weights, [](const Ensemble::Weight& weight) { return weight.value < 0; })) {
    const bool has_one_base_for_two = classes() == 2 && base_.size() == 1;
    if (!base_.empty() && std::ssize(base_) != classes() && !has_one_base_for_two)
      fail<ModelError>("it has ", count_of(base_.size(), "base value"), " for ", classes(), " classes");
    if (!base_.empty()) base_.resize(trees_.ensemble().targets);
  }

  Values apply(Builder& b, const NodeContext& node) const {
    const Value rows = rows_for_trees(b, node);
    const Value sums = add_base_values(b, trees_.apply(b, rows, ir::Forest::kSum), base_);
    const auto results = [&](Value label, Value scores) {
      return Values{label, b.cast(scores, DType::kFloat32)};
    };
    // Without a negative weight, a lone score is taken for a probability.
    const double threshold = has_negative_weights_ ? 0 : 0.5;
    if (classes() == 2 && b.shape(sums)[1] == 1) {
      return results(label_of_two(b, sums, threshold, labels_),
                     scores_of_two_classes(b, sums, transform_, !has_negative_weights_));
    }
    const Value label = classes() == 2 && has_weights_only_for(trees_.ensemble(), 1)
                            ? label_of_two(b, b.slice(sums, 1, 1, 1), threshold, labels_)
                            : label_of_greatest(b, without_unreached_classes(b, rows, sums), labels_);
    return results(label, transform_scores(b, sums, transform_));
  }

 private:
  int64_t classes() const { return labels_.tensor.size(); }

  static bool has_weights_only_for(const Ensemble& ensemble, int32_t target) {
    return std::ranges::count(ensemble.weights, target, &Ensemble::Weight::target) ==
           std::ssize(ensemble.weights);
  }

  Ensemble read_ensemble(const NodeView& node) const {
    if (classes() == 0) fail<ModelError>("it has no class labels");
    Ensemble ensemble = read_listed_trees(node, "class", classes());
    // For two classes, converters write the second one's score alone, under the id of the first.
    if (classes() == 2 && has_weights_only_for(ensemble, 0)) ensemble.targets = 1;
    return ensemble;
  }

  // A class that a row has reached no weight for cannot win, although its 0 may be the greatest sum.
  Value without_unreached_classes(Builder& b, Value rows, Value sums) const {
    const bool may_miss_a_class = trees_.tables(b.dtype(rows), ir::Forest::kSum).may_miss_a_target;
    if (!may_miss_a_class || !has_negative_weights_ || !base_.empty()) return sums;
    const Value greatest_weights = trees_.apply(b, rows, ir::Forest::kMax);
    return b.select(b.equal(greatest_weights, b.scalar_like(sums, -INFINITY)), greatest_weights, sums);
  }

  ir::Literal labels_;
  PostTransform transform_;
  std::vector<double> base_;
  Trees trees_;
  bool has_negative_weights_;
};

Values lower_tree_classifier(Builder& b, const NodeContext& node) {
  return node.prepared<TreeClassifier>().apply(b, node);
}

}  // namespace

// The attributes that the two older operators share. Hit rates are only hints.
#define HR_LISTED_TREES                                                                                   \
  "base_values:floats base_values_as_tensor:tensor nodes_falsenodeids:ints nodes_featureids:ints "        \
  "nodes_hitrates:floats nodes_hitrates_as_tensor:tensor nodes_missing_value_tracks_true:ints "           \
  "nodes_modes:strings nodes_nodeids:ints nodes_treeids:ints nodes_truenodeids:ints nodes_values:floats " \
  "nodes_values_as_tensor:tensor post_transform:string "

std::span<const Lowering> tree_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "TreeEnsemble",
       .since = 5,
       .code = lower_tree_ensemble,
       .attributes =
           "aggregate_function:int leaf_targetids:ints leaf_weights:tensor membership_values:tensor "
           "n_targets:int nodes_falseleafs:ints nodes_falsenodeids:ints nodes_featureids:ints "
           "nodes_hitrates:tensor nodes_missing_value_tracks_true:ints nodes_modes:tensor "
           "nodes_splits:tensor nodes_trueleafs:ints nodes_truenodeids:ints post_transform:int "
           "tree_roots:ints",
       .domain = kMlDomain,
       .prepare = prepare_tree_ensemble},
      {.op = "TreeEnsembleClassifier",
       .since = 1,
       .code = lower_tree_classifier,
       .attributes = HR_LISTED_TREES
       "class_ids:ints class_nodeids:ints class_treeids:ints class_weights:floats "
       "class_weights_as_tensor:tensor classlabels_int64s:ints classlabels_strings:strings",
       .outputs = 2,
       .domain = kMlDomain,
       .prepare = prepare_as<TreeClassifier>},
      {.op = "TreeEnsembleRegressor",
       .since = 1,
       .code = lower_tree_regressor,
       .attributes =
           HR_LISTED_TREES "aggregate_function:string n_targets:int target_ids:ints target_nodeids:ints "
                           "target_treeids:ints target_weights:floats target_weights_as_tensor:tensor",
       .domain = kMlDomain,
       .prepare = prepare_tree_regressor},
  };
  return kTable;
}

#undef HR_LISTED_TREES

}  // namespace hr::lower
