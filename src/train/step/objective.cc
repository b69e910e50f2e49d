#include "train/step/objective.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/element.h"
#include "base/fail.h"
#include "cache/fingerprint.h"
#include "engine/inputs.h"
#include "graph/graph_builder.h"
#include "lower/driver/stage.h"
#include "lower/driver/unroll.h"
#include "passes/passes.h"
#include "train/network/graph_edits.h"
#include "train/step/losses.h"

namespace hr::train {
namespace {

using ir::Op;
using ir::Value;

void check_loss_name(const std::string& name) {
  const Names known = {"mse", "cross_entropy", "binary_cross_entropy"};
  if (std::ranges::count(known, name) == 0)
    fail<InputError>("there is no loss ", quote(name), suggest(name, known));
}

void check_loss_graph(const GraphDef& graph) {
  if (graph.inputs.size() == 2 && graph.outputs.size() == 1 && graph.variables.empty()) return;
  fail<InputError>(
      "a loss graph must have two inputs, the prediction and then its target, one output and no variables");
}

Shape without_axis(Shape shape, int64_t axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

// Axes of size 1 do not count.
bool fits_shape(const std::optional<ir::Type>& given, Shape wanted) {
  if (!given) return true;
  Shape shape = given->shape;
  std::erase(shape, 1);
  std::erase(wanted, 1);
  return shape == wanted;
}

// Images are channels-last inside the program, so a closing transpose tells most.
bool is_likely_channels_first(const ir::Program& program, Value prediction) {
  const ir::Node& node = program[prediction];
  const int64_t rank = node.type.rank();
  if (node.op == Op::kTranspose) return node.get<ir::Permutation>().axes[1] == rank - 1;
  return rank >= 4 && node.op != Op::kConv && closing_node(program, prediction).op != Op::kSoftmax;
}

// The axes that may run over the classes, the likelier first.
Axes possible_class_axes(const ir::Program& program, Value prediction) {
  const Shape& shape = program[prediction].type.shape;
  const int64_t last = std::ssize(shape) - 1;
  Axes axes = is_likely_channels_first(program, prediction) ? Axes{1, last} : Axes{last, 1};
  std::erase_if(axes, [&](int64_t axis) { return shape[axis] == 1; });
  return axes;
}

// What `value` must be and is not, for a message.
std::optional<std::string> broken_rule(const Target& target, double value) {
  if (target.kind == Target::kLabels) {
    const bool is_class =
        value >= 0 && value < static_cast<double>(target.classes) && value == std::floor(value);
    if (is_class || value == kIgnoredLabel) return std::nullopt;
    return join("a whole number from 0 to ", target.classes - 1, ", or ", kIgnoredLabel, " to leave it out");
  }
  const bool is_probability = target.kind == Target::kBinary || target.kind == Target::kProbabilities;
  if (is_probability && !(value >= 0 && value <= 1)) return "from 0 to 1";
  if (!std::isfinite(value)) return "finite";
  if (target.type.dtype == DType::kFloat32 && std::abs(value) > std::numeric_limits<float>::max())
    return "within the range of float32";
  return std::nullopt;
}

ir::Program lower_custom_loss(const lower::Source& source, const Shape& prediction,
                              const ir::Type& expected) {
  const lower::Data inputs = {placeholder({source.graph().inputs[0].dtype, prediction}),
                              placeholder(expected)};
  lower::Stage stage;
  try {
    stage = lower_stage(source, first_entry(source), inputs, lower::Mode::kTrain);
  } catch (const ShapeError& error) {
    fail<InputError>("the loss cannot compare shapes ", prediction, " and ", expected.shape, ": ",
                     error.what());
  }
  if (stage.exit.next) lower::refuse_to_train(source, stage.exit);
  return ir::widen_halves(std::move(stage.program));
}

// Copies `program` into `b`, with `arguments` for its inputs. Returns its first output.
Value inline_program(ir::Builder& b, const ir::Program& program, const ir::Values& arguments) {
  ir::Values copies;
  for (ir::Node node : program.nodes) {
    if (node.op == Op::kInput) {
      copies.push_back(b.cast(arguments[node.get<ir::InputIndex>().index], node.type.dtype));
      continue;
    }
    for (Value& input : node.inputs) input = copies[input.id];
    // It comes from none of the model's nodes.
    node.origin = -1;
    copies.push_back(b.append(std::move(node)));
  }
  return copies[program.outputs[0].id];
}

}  // namespace

Tensor placeholder(const ir::Type& type) {
  static constexpr int64_t kNeverRead = 0;
  return Tensor::view(type.dtype, type.shape, &kNeverRead);
}

Objective::Objective(const Settings& settings, const GraphDef& model) : settings_(settings), model_(model) {
  if (settings.loss.size() > 1 && settings.loss.size() != model.outputs.size()) {
    fail<InputError>("there are ", settings.loss.size(), " losses, but the model has ",
                     count_of(model.outputs.size(), "output"));
  }
  Hasher hasher;
  hasher.add(settings.sums_losses());
  hasher.add(settings.sums_sample_means);
  for (size_t i = 0; i < settings.loss.size(); ++i) {
    if (const auto* name = std::get_if<std::string>(&settings.loss[i])) {
      check_loss_name(*name);
      continue;
    }
    const Graph& graph = std::get<Graph>(settings.loss[i]);
    custom_losses_.try_emplace(i, with_weights_in_memory(GraphBuilder::of(graph).graph()));
    lower::Source& source = custom_losses_.at(i);
    check_loss_graph(source.graph());
    const cache::Fingerprint fingerprint = cache::fingerprint_of(source.graph(), /*threads=*/1);
    source.key_weights([&](const Tensor& weight) { return fingerprint.key_of(weight); });
    hasher.add(i);
    hasher.add(fingerprint.graph);
    hasher.add(fingerprint.weights);
  }
  key_ = hasher.finish();
}

std::string Objective::loss_name(const ir::Program& forward, size_t output,
                                 const std::optional<ir::Type>& given, bool is_binary) const {
  if (!settings_.loss.empty()) return std::get<std::string>(settings_.loss[loss_index(output)]);
  const Value prediction = forward.outputs[output];
  const ir::Type& type = forward[prediction].type;
  if (is_binary && fits_shape(given, type.shape) && ends_in_sigmoid(forward, prediction))
    return "binary_cross_entropy";

  const bool has_softmax = closing_node(forward, prediction).op == Op::kSoftmax;
  const bool has_new_classes = output == 0 && settings_.classes > 1;
  const bool has_labels = given && !is_float(given->dtype) && type.size() > given->size();
  return has_softmax || has_new_classes || has_labels ? "cross_entropy" : "mse";
}

Target Objective::cross_entropy_target(const ir::Program& forward, size_t output,
                                       const std::optional<ir::Type>& given) const {
  const Value prediction = forward.outputs[output];
  const ir::Type& type = forward[prediction].type;
  const std::string name = quote(model_.outputs[output].name);
  if (type.rank() < 2 || type.size() == type.shape[0]) {
    fail<InputError>("cross_entropy needs a score for each class, but output ", name, " has shape ",
                     type.shape, "; use binary_cross_entropy for one score");
  }
  const Axes axes = possible_class_axes(forward, prediction);
  for (const int64_t axis : axes) {
    const ir::Type labels = {DType::kInt64, without_axis(type.shape, axis)};
    if (fits_shape(given, labels.shape)) return {output, Target::kLabels, labels, axis, type.shape[axis]};
  }
  if (axes.empty() || !fits_shape(given, type.shape)) {
    fail<InputError>("the targets for ", name, " have shape ", given.value_or(type).shape,
                     ", but must be class numbers, or rows like the output's ", type.shape);
  }
  return {output, Target::kProbabilities, type, axes[0], type.shape[axes[0]]};
}

Target Objective::target_for(const ir::Program& forward, size_t output, const std::optional<ir::Type>& given,
                             bool is_binary) const {
  const ir::Type& type = forward[forward.outputs[output]].type;
  const std::string name = quote(model_.outputs[output].name);
  if (!is_float(type.dtype)) {
    fail<InputError>("output ", name, " is ", type.dtype,
                     ", which has no gradient; train a model that ends in scores");
  }
  if (const auto custom = custom_losses_.find(loss_index(output)); custom != custom_losses_.end()) {
    const DType dtype = custom->second.graph().inputs[1].dtype;
    return {output, Target::kCustom, ir::Type{dtype, given.value_or(type).shape}};
  }

  const std::string loss = loss_name(forward, output, given, is_binary);
  if (loss == "cross_entropy") return cross_entropy_target(forward, output, given);
  if (!fits_shape(given, type.shape)) {
    fail<InputError>("the targets for ", name, " have shape ", given->shape, ", but ", loss,
                     " needs the output's, ", type.shape,
                     "; for class numbers, choose the loss cross_entropy");
  }
  return {output, loss == "mse" ? Target::kSquaredError : Target::kBinary, type};
}

Tensor Objective::conformed(const Target& target, const Tensor& given) const {
  const std::string& name = model_.outputs[target.output].name;
  if (target.kind == Target::kCustom)
    return converted_harmlessly(given, target.type.dtype, "the target for " + quote(name), "the loss");

  const int64_t samples = given.shape()[0];
  const Load<double> read = loader<double>(given.dtype());
  for (int64_t i = 0; i < given.size(); ++i) {
    const double value = read(given.data(), i);
    if (const std::optional<std::string> rule = broken_rule(target, value)) {
      const int64_t row = i / (given.size() / samples);
      fail<InputError>("the ", target.kind == Target::kLabels ? "label" : "target", " in row ", row, " for ",
                       quote(name), " is ", value, ", but must be ", *rule);
    }
  }
  Shape shape = target.type.shape;
  shape[0] = samples;
  if (given.dtype() == target.type.dtype && is_aligned(given)) return given.reshaped(shape);
  return convert(given, target.type.dtype).reshaped(shape);
}

Value Objective::loss(ir::Builder& b, const Target& target, Value prediction, Value expected,
                      Value entropy) const {
  const ir::Reduction::Kind reduction = settings_.sums_losses() ? ir::Reduction::kSum : ir::Reduction::kMean;
  switch (target.kind) {
    case Target::kSquaredError: {
      const Value error = b.sub(prediction, expected);
      const Value total = reduce_all(b, reduction, b.mul(error, error));
      if (!settings_.sums_sample_means) return total;
      const int64_t sample_size = product(b.shape(error), 1, b.rank(error));
      return b.div(total, static_cast<double>(sample_size));
    }
    case Target::kLabels: {
      const Value terms = cross_entropy_with_labels(b, prediction, expected, target.class_axis);
      const Value total = reduce_all(b, ir::Reduction::kSum, terms);
      if (settings_.sums_losses()) return total;
      return b.div(total, b.cast(count_labels(b, expected), b.dtype(total)));
    }
    case Target::kProbabilities:
      return reduce_all(b, reduction,
                        cross_entropy_with_probabilities(b, prediction, expected, target.class_axis));
    case Target::kBinary: return reduce_all(b, reduction, binary_cross_entropy(b, prediction, expected));
    case Target::kCustom: break;
  }
  const lower::Source& source = custom_losses_.at(loss_index(target.output));
  const ir::Program program = lower_custom_loss(source, b.shape(prediction), b.type(expected));
  const Value terms = inline_program(b, program, {prediction, expected, entropy});
  return reduce_all(b, reduction, b.cast(terms, b.dtype(prediction)));
}

Value Objective::accuracy(ir::Builder& b, const Target& target, Value prediction, Value expected) {
  const auto best_class = [&](Value scores) {
    return b.emit(Op::kArgMax, {scores}, ir::ArgMax{.axis = target.class_axis});
  };
  const auto reduce_flags = [&](ir::Reduction::Kind kind, Value flags) {
    return reduce_all(b, kind, b.cast(flags, DType::kFloat64));
  };
  if (target.kind == Target::kBinary)
    return reduce_flags(ir::Reduction::kMean, is_right_binary_answer(b, prediction, expected));
  if (target.kind == Target::kProbabilities)
    return reduce_flags(ir::Reduction::kMean, b.equal(best_class(prediction), best_class(expected)));
  const Value is_right = b.equal(best_class(prediction), b.expand(expected, target.class_axis));
  return b.div(reduce_flags(ir::Reduction::kSum, is_right), count_labels(b, expected));
}

}  // namespace hr::train
