// Linear classifiers and regressors.
#include <optional>

#include "base/fail.h"
#include "lower/common/literals.h"
#include "lower/lowering.h"
#include "lower/tabular/scores.h"

namespace hr::lower {
namespace {

class LinearModel {
 public:
  LinearModel(const NodeView& node, int64_t targets) : transform(post_transform_of(node)) {
    const std::span<const double> coefficients = node.items<double>("coefficients");
    const std::span<const double> intercepts = node.items<double>("intercepts");
    if (targets == 0 || coefficients.empty() || std::ssize(coefficients) % targets != 0)
      fail<ModelError>("its ", count_of(coefficients.size(), "coefficient"), " do not make ", targets,
                       " equal rows");
    weights_ =
        keyed_by_contents(floats_in_shape(coefficients, {targets, std::ssize(coefficients) / targets}));
    if (intercepts.empty()) return;
    if (std::ssize(intercepts) != targets)
      fail<ModelError>("it has ", count_of(intercepts.size(), "intercept"), " for ",
                       count_of(targets, "target"));
    bias_ = keyed_by_contents(floats_in_shape(intercepts, {targets}));
  }

  Value scores(Builder& b, const NodeContext& node) const {
    const Value products = b.matmul(rows_of_features(b, node), b.transpose(b.constant(weights_), {1, 0}));
    return bias_ ? b.add(products, b.constant(*bias_)) : products;
  }

  const PostTransform transform;

 private:
  ir::Literal weights_;
  std::optional<ir::Literal> bias_;
};

Prepared prepare_linear_regressor(const NodeView& node, StringTable&) {
  return std::make_shared<const LinearModel>(node, node.count("targets", 1));
}

Values lower_linear_regressor(Builder& b, const NodeContext& node) {
  const auto& model = node.prepared<LinearModel>();
  return {transform_scores(b, model.scores(b, node), model.transform)};
}

struct LinearClassifier {
  LinearClassifier(const NodeView& node, StringTable& strings)
      : labels(keyed_by_contents(only_list(node, "classlabels", strings))),
        has_one_score_for_two(labels.tensor.size() == 2 && node.items<double>("intercepts").size() == 1),
        model(node, has_one_score_for_two ? 1 : labels.tensor.size()) {}

  ir::Literal labels;
  bool has_one_score_for_two;
  LinearModel model;
};

Values lower_linear_classifier(Builder& b, const NodeContext& node) {
  const auto& [labels, has_one_score_for_two, model] = node.prepared<LinearClassifier>();
  const Value scores = model.scores(b, node);
  if (!has_one_score_for_two)
    return {label_of_greatest(b, scores, labels), transform_scores(b, scores, model.transform)};
  return {label_of_two(b, scores, 0, labels),
          scores_of_two_classes(b, scores, model.transform, /*is_probability=*/true)};
}

}  // namespace

std::span<const Lowering> linear_model_lowerings() {
  static constexpr Lowering kTable[] = {
      // `multi_class` only says how the model was trained.
      {.op = "LinearClassifier",
       .since = 1,
       .code = lower_linear_classifier,
       .attributes =
           "classlabels_ints:ints classlabels_strings:strings coefficients:floats intercepts:floats "
           "multi_class:int post_transform:string",
       .outputs = 2,
       .domain = kMlDomain,
       .prepare = prepare_as<LinearClassifier>},
      {.op = "LinearRegressor",
       .since = 1,
       .code = lower_linear_regressor,
       .attributes = "coefficients:floats intercepts:floats post_transform:string targets:int",
       .domain = kMlDomain,
       .prepare = prepare_linear_regressor},
  };
  return kTable;
}

}  // namespace hr::lower
