// Support vector machines, and the distances that neighbours are found by.
#include <optional>
#include <string>
#include <utility>

#include "base/fail.h"
#include "lower/common/literals.h"
#include "lower/lowering.h"
#include "lower/tabular/scores.h"

namespace hr::lower {
namespace {

// `points` is [n, features].
Value squared_distances(Builder& b, Value rows, Value points) {
  if (b.shape(rows)[1] != b.shape(points)[1])
    fail<ShapeError>("the rows have ", count_of(b.shape(rows)[1], "feature"), ", but must have ",
                     b.shape(points)[1]);
  return b.emit(Op::kDistances, {rows, b.transpose(points, {1, 0})});
}

// As many of the attribute's numbers as fill `shape`.
ir::Literal leading_floats(const NodeView& node, std::string_view name, const Shape& shape) {
  const std::span<const double> numbers = node.items<double>(name);
  const int64_t count = checked_size(shape);
  if (std::ssize(numbers) < count)
    fail<ModelError>(name, " has ", count_of(numbers.size(), "value"), ", but needs ", count);
  return keyed_by_contents(floats_in_shape(numbers.first(count), shape));
}

// The kernel function between each row and each of some vectors.
class SvmKernel {
 public:
  // Without support vectors the machine is linear, and its coefficients are `linear_rows` vectors.
  SvmKernel(const NodeView& node, int64_t support_vectors, int64_t linear_rows)
      : type_(node.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"})) {
    const bool is_linear = support_vectors == 0;
    const std::string_view name = is_linear ? "coefficients" : "support_vectors";
    const int64_t count = is_linear ? linear_rows : support_vectors;
    const int64_t size = std::ssize(node.items<double>(name));
    if (count < 1 || size == 0 || size % count != 0)
      fail<ModelError>("the ", count_of(size, "value"), " of ", name, " do not make ", count,
                       " equal vectors");
    vectors_ = leading_floats(node, name, {count, size / count});
    if (is_linear) type_ = "LINEAR";
    if (type_ == "LINEAR") return;
    const std::span<const double> parameters = node.items<double>("kernel_params");
    if (parameters.size() != 3) fail<ModelError>("kernel_params must be gamma, coef0 and the degree");
    gamma_ = parameters[0];
    offset_ = parameters[1];
    degree_ = parameters[2];
  }

  Value apply(Builder& b, const NodeContext& node) const {
    const Value rows = rows_of_features(b, node);
    const Value vectors = b.constant(vectors_);
    if (type_ == "RBF") return b.unary(Op::kExp, b.mul(squared_distances(b, rows, vectors), -gamma_));
    const Value products = b.matmul(rows, b.transpose(vectors, {1, 0}));
    if (type_ == "LINEAR") return products;
    const Value base = b.add(b.mul(products, gamma_), offset_);
    if (type_ == "SIGMOID") return b.unary(Op::kTanh, base);
    return node.as(b, "Pow", {base, b.scalar_like(base, degree_)})[0];
  }

 private:
  std::string type_;
  ir::Literal vectors_;
  double gamma_ = 0;
  double offset_ = 0;
  double degree_ = 0;
};

struct SvmRegressor {
  explicit SvmRegressor(const NodeView& node)
      : kernel(node, node.integer("n_supports", 0), 1),
        rho(leading_floats(node, "rho", {1})),
        transform(post_transform_of(node)) {
    if (const int64_t vectors = node.integer("n_supports", 0); vectors > 0)
      coefficients = leading_floats(node, "coefficients", {vectors, 1});
  }

  SvmKernel kernel;
  ir::Literal rho;
  PostTransform transform;
  std::optional<ir::Literal> coefficients;
};

Values lower_svm_regressor(Builder& b, const NodeContext& node) {
  const auto& svm = node.prepared<SvmRegressor>();
  Value score = svm.kernel.apply(b, node);
  if (svm.coefficients) score = b.matmul(score, b.constant(*svm.coefficients));
  score = b.add(score, b.constant(svm.rho));
  if (!node.flag("one_class")) return {transform_scores(b, score, svm.transform)};
  return {
      b.select(b.less(b.scalar_like(score, 0), score), b.scalar_like(score, 1), b.scalar_like(score, -1))};
}

// Each pair of classes has a machine, which reads the support vectors of those two. The tables below have a
// place for each class and each of its rivals.
class SvmClassifier {
 public:
  SvmClassifier(const NodeView& node, StringTable& strings)
      : labels_(keyed_by_contents(only_list(node, "classlabels", strings))),
        classes_(labels_.tensor.size()),
        transform_(post_transform_of(node)),
        vectors_of_class_(node.integers("vectors_per_class", Shape())),
        vectors_(count_vectors()),
        kernel_(node, vectors_, classes_) {
    const int64_t pairs = classes_ * (classes_ - 1) / 2;
    rho_ = leading_floats(node, "rho", {vectors_ > 0 ? pairs : 1});
    if (vectors_ == 0) return;
    if (classes_ < 2 || std::ssize(vectors_of_class_) != classes_)
      fail<ModelError>("vectors_per_class must have a count for each of two or more class labels");
    coefficients_ = leading_floats(node, "coefficients", {classes_ - 1, vectors_});
    if (!node.items<double>("prob_a").empty() || !node.items<double>("prob_b").empty())
      platt_ = std::pair(leading_floats(node, "prob_a", {pairs}), leading_floats(node, "prob_b", {pairs}));
    number_pairs(pairs);
  }

  Values apply(Builder& b, const NodeContext& node) const {
    const Value kernels = kernel_.apply(b, node);
    if (vectors_ == 0) {
      const Value scores = b.add(kernels, b.constant(rho_));
      return {label_of_greatest(b, scores, labels_), transform_scores(b, scores, transform_)};
    }
    const Value scores = scores_of_pairs(b, kernels);
    const Value label = label_of_greatest(b, count_votes(b, scores), labels_);
    if (platt_) return {label, transform_scores(b, probabilities(b, scores), transform_)};
    if (classes_ > 2) return {label, transform_scores(b, scores, transform_)};
    return {label, scores_of_two_classes(b, scores, transform_, transform_ != PostTransform::kNone)};
  }

 private:
  int64_t count_vectors() const {
    int64_t total = 0;
    for (const int64_t count : vectors_of_class_) {
      if (count < 0 || count > INT32_MAX) fail<ModelError>("a class cannot have ", count, " support vectors");
      total += count;
    }
    return total;
  }

  void number_pairs(int64_t pairs) {
    const auto place_of = [&](int64_t own, int64_t rival) {
      return own * (classes_ - 1) + rival - (rival > own ? 1 : 0);
    };
    std::vector<int64_t> places(2 * pairs);
    std::vector<int64_t> sides(2 * pairs);
    int64_t pair = 0;
    for (int64_t first = 0; first < classes_; ++first) {
      for (int64_t second = first + 1; second < classes_; ++second) {
        places[pair] = place_of(first, second);
        places[pairs + pair] = place_of(second, first);
        ++pair;
      }
    }
    for (int64_t side = 0; side < 2 * pairs; ++side) sides[places[side]] = side;
    places_of_sides_ = keyed_by_contents(Tensor::of(places, {2, pairs}));
    sides_of_places_ = keyed_by_contents(Tensor::of(sides, {classes_, classes_ - 1}));
  }

  Value scores_of_pairs(Builder& b, Value kernels) const {
    const Value coefficients = b.transpose(b.constant(coefficients_), {1, 0});
    if (classes_ == 2) return b.add(b.matmul(kernels, coefficients), b.constant(rho_));
    Values against_rivals;
    int64_t first = 0;
    for (const int64_t count : vectors_of_class_) {
      against_rivals.push_back(
          b.matmul(b.slice(kernels, 1, first, count), b.slice(coefficients, 0, first, count)));
      first += count;
    }
    const Value sides = b.gather(b.concat(against_rivals, 1), b.constant(places_of_sides_), 1);
    return b.add(b.add(b.pick(sides, 1, 0), b.pick(sides, 1, 1)), b.constant(rho_));
  }

  // A positive score is a vote for the first class of its pair.
  Value count_votes(Builder& b, Value scores) const {
    const Value first_wins = b.cast(b.less(b.scalar_like(scores, 0), scores), DType::kFloat32);
    const Value wins = b.concat({first_wins, b.sub(b.scalar_like(scores, 1), first_wins)}, 1);
    const Value votes = b.reduce(ir::Reduction::kSum, b.gather(wins, b.constant(sides_of_places_), 1), {2});
    return b.reshape(votes, {b.shape(scores)[0], classes_});
  }

  Value probabilities(Builder& b, Value scores) const {
    constexpr float kLeast = 1e-7F;
    const Value exponent = b.add(b.mul(scores, b.constant(platt_->first)), b.constant(platt_->second));
    const Value wins = b.clamp(b.unary(Op::kSigmoid, b.unary(Op::kNeg, exponent)), kLeast, 1 - kLeast);
    return b.emit(Op::kCouple, {wins}, ir::Coupling{classes_});
  }

  ir::Literal labels_;
  int64_t classes_;
  PostTransform transform_;
  Shape vectors_of_class_;
  int64_t vectors_;
  SvmKernel kernel_;
  ir::Literal rho_;
  ir::Literal coefficients_;
  /// The slope and the offset of the sigmoid that turns each pair's score into a probability.
  std::optional<std::pair<ir::Literal, ir::Literal>> platt_;
  /// The sides are the first classes of all pairs, and then the second ones.
  ir::Literal places_of_sides_;
  ir::Literal sides_of_places_;
};

Values lower_svm_classifier(Builder& b, const NodeContext& node) {
  return node.prepared<SvmClassifier>().apply(b, node);
}

std::string_view distance_metric(const NodeView& node) {
  return node.choice("metric", {"sqeuclidean", "euclidean"});
}

Values lower_cdist(Builder& b, const NodeContext& node) {
  const Value squares = squared_distances(b, node.input(0, {-1, -1}), node.input(1, {-1, -1}));
  return {distance_metric(node) == "euclidean" ? b.unary(Op::kSqrt, squares) : squares};
}

}  // namespace

std::span<const Lowering> svm_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "CDist",
       .since = 1,
       .code = lower_cdist,
       .inputs = {2, 2},
       .attributes = "metric:string",
       .domain = kMicrosoft,
       .check = [](const NodeView& node) { distance_metric(node); }},
      {.op = "SVMClassifier",
       .since = 1,
       .code = lower_svm_classifier,
       .attributes =
           "classlabels_ints:ints classlabels_strings:strings coefficients:floats kernel_params:floats "
           "kernel_type:string post_transform:string prob_a:floats prob_b:floats rho:floats "
           "support_vectors:floats vectors_per_class:ints",
       .outputs = 2,
       .domain = kMlDomain,
       .prepare = prepare_as<SvmClassifier>},
      {.op = "SVMRegressor",
       .since = 1,
       .code = lower_svm_regressor,
       .attributes =
           "coefficients:floats kernel_params:floats kernel_type:string n_supports:int one_class:int "
           "post_transform:string rho:floats support_vectors:floats",
       .domain = kMlDomain,
       .prepare = prepare_as<SvmRegressor>},
  };
  return kTable;
}

}  // namespace hr::lower
