#include "train/objective.h"

#include <algorithm>
#include <limits>

#include "base/element.h"
#include "base/fail.h"
#include "cache/fingerprint.h"
#include "engine/inputs.h"
#include "graph/graph_builder.h"
#include "lower/stage.h"
#include "lower/unroll.h"
#include "passes/passes.h"
#include "train/graph_edits.h"

namespace hr::train {
namespace {

using ir::Builder, ir::Op, ir::Value;

// The node that makes `value`, apart from rearranging it.
Value closing_node(const ir::Program& program, Value value) {
  while (program[value].op == Op::kReshape || program[value].op == Op::kTranspose)
    value = program[value].inputs[0];
  return value;
}

bool ends_in_softmax(const ir::Program& program, Value value) {
  const ir::Node& last = program[closing_node(program, value)];
  return last.op == Op::kSoftmax && !last.get<ir::Softmax>().log;
}

// `value`, with `replacement` for its closing node.
Value rearranged(Builder& b, Value value, Value replacement) {
  const ir::Node& node = b.node(value);
  return value == closing_node(b.program(), value)
             ? replacement
             : b.emit(node.op, {rearranged(b, node.inputs[0], replacement)}, node.attrs);
}

// With the classes last.
Value log_shares(Builder& b, Value prediction, int64_t axis) {
  const auto last = [&](Value x) { return b.move_axis(x, axis, b.rank(x) - 1); };
  if (!ends_in_softmax(b.program(), prediction))
    return b.emit(Op::kSoftmax, {last(prediction)}, ir::Softmax{true});
  const Value logits = b.node(closing_node(b.program(), prediction)).inputs[0];
  return last(rearranged(b, prediction, b.emit(Op::kSoftmax, {logits}, ir::Softmax{true})));
}

// How many of its first operands a node takes its elements from, unchanged.
size_t passed_operands(const ir::Program& program, const ir::Node& node) {
  switch (node.op) {
    case Op::kReshape:
    case Op::kTranspose:
    case Op::kSlice:
    case Op::kGather: return 1;
    case Op::kCast: return is_float(program[node.inputs[0]].type.dtype) ? 1 : 0;
    case Op::kConcat: return node.inputs.size();
    default: return 0;
  }
}

// The nodes from the sigmoids that make all of `value` up to that, in order. None if there are no such.
std::set<int32_t> closing_sigmoids(const ir::Program& program, Value value) {
  std::set<int32_t> found;
  for (ir::Values pending = {value}; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    const ir::Node& node = program[next];
    if (!found.insert(next.id).second || node.op == Op::kSigmoid) continue;
    const size_t count = passed_operands(program, node);
    if (count == 0) return {};
    std::copy_n(node.inputs.begin(), count, std::back_inserter(pending));
  }
  return found;
}

Value binary_logits(Builder& b, Value prediction) {
  std::map<int32_t, Value> logits;
  for (const int32_t id : closing_sigmoids(b.program(), prediction)) {
    const ir::Node& node = b.node({id});
    ir::Values operands = node.inputs;
    for (size_t i = 0; i < passed_operands(b.program(), node); ++i) operands[i] = logits.at(operands[i].id);
    logits[id] = node.op == Op::kSigmoid ? operands[0] : b.emit(node.op, operands, node.attrs);
  }
  if (!logits.empty()) return logits.at(prediction.id);
  if (!ends_in_softmax(b.program(), prediction)) return prediction;
  const Value p = b.clamp(prediction, 1e-7F, 1 - 1e-7F);
  return b.unary(Op::kLog, b.div(p, b.sub(b.scalar_like(p, 1), p)));
}

Value binary_terms(Builder& b, Value prediction, Value expected) {
  const Value x = binary_logits(b, prediction);
  const Value tail = b.unary(Op::kLog1p, b.unary(Op::kExp, b.unary(Op::kNeg, b.unary(Op::kAbs, x))));
  return b.add(b.sub(b.max(x, b.scalar_like(x, 0)), b.mul(x, expected)), tail);
}

Value overall(Builder& b, ir::Reduction::Kind kind, Value x) {
  return b.reshape(b.reduce(kind, x, axis_range(0, b.rank(x))), {});
}

Value is_ignored(Builder& b, Value labels) { return b.equal(labels, b.integer(kIgnoredLabel)); }

// Of at least 1, so that a mean over none is 0.
Value count_labels(Builder& b, Value labels) {
  const Value counts = b.cast(b.logical_not(is_ignored(b, labels)), DType::kFloat64);
  return b.max(overall(b, ir::Reduction::kSum, counts), b.scalar(DType::kFloat64, 1));
}

Value label_terms(Builder& b, Value logs, Value labels) {
  const int64_t last = b.rank(logs) - 1;
  const Value column = b.expand(labels, last);
  const Value skips = is_ignored(b, column);
  const Value picked =
      b.emit(Op::kGatherElements, {logs, b.select(skips, b.integer(0), column)}, ir::AlongAxis{last});
  return b.select(skips, b.scalar_like(logs, 0), b.unary(Op::kNeg, picked));
}

Shape without(Shape shape, int64_t axis) { return shape.erase(shape.begin() + axis), shape; }

Shape squeezed(Shape shape) { return std::erase(shape, 1), shape; }

// The likelier first. Images end channels-last inside, so a closing transpose tells most.
Axes class_axes(const ir::Program& program, Value prediction) {
  const ir::Node& node = program[prediction];
  const int64_t last = node.type.rank() - 1;
  const bool is_second = node.op == Op::kTranspose
                             ? node.get<ir::Permutation>().axes[1] == last
                             : last >= 3 && program[closing_node(program, prediction)].op != Op::kSoftmax &&
                                   node.op != Op::kConv;
  return is_second ? Axes{1, last} : Axes{last, 1};
}

}  // namespace

Tensor placeholder(const ir::Type& type) {
  static constexpr int64_t kNeverRead = 0;
  return Tensor::view(type.dtype, type.shape, &kNeverRead);
}

Objective::Objective(const Settings& settings, const GraphDef& model) : settings_(settings), model_(model) {
  if (settings.loss.size() > 1 && settings.loss.size() != model.outputs.size())
    fail<InputError>("there are ", settings.loss.size(), " losses, but the model has ",
                     count_of(model.outputs.size(), "output"));
  Hasher hasher;
  hasher.add(settings.sums()), hasher.add(settings.sums_means);
  for (size_t i = 0; i < settings.loss.size(); ++i) {
    if (const auto* name = std::get_if<std::string>(&settings.loss[i])) {
      const Names known = {"mse", "cross_entropy", "binary_cross_entropy"};
      if (std::ranges::count(known, *name) == 0)
        fail<InputError>("there is no loss ", quote(*name), suggest(*name, known));
      continue;
    }
    lower::Source& source =
        graphs_.try_emplace(i, detached(GraphBuilder::of(std::get<Graph>(settings.loss[i])).graph()))
            .first->second;
    if (source.graph().inputs.size() != 2 || source.graph().outputs.size() != 1 ||
        !source.graph().variables.empty())
      fail<InputError>(
          "a loss graph must have two inputs, the prediction and then its target, one output and no "
          "variables");
    const cache::Fingerprint print = cache::fingerprint_of(source.graph(), 1);
    source.key_weights([&](const Tensor& weight) { return print.key_of(weight); });
    hasher.add(i), hasher.add(print.graph), hasher.add(print.weights);
  }
  key_ = hasher.finish();
}

Target Objective::target_for(const ir::Program& forward, size_t output, const std::optional<ir::Type>& given,
                             bool is_binary) const {
  const Value prediction = forward.outputs[output];
  const ir::Type& type = forward[prediction].type;
  const std::string name = quote(model_.outputs[output].name);
  if (!is_float(type.dtype))
    fail<InputError>("output ", name, " is ", type.dtype,
                     ", which has no gradient; train a model that ends in scores");
  if (const auto custom = graphs_.find(loss_of(output)); custom != graphs_.end())
    return {output, Target::kCustom,
            ir::Type{custom->second.graph().inputs[1].dtype, given.value_or(type).shape}};
  const bool has_classes = forward[closing_node(forward, prediction)].op == Op::kSoftmax ||
                           (output == 0 && settings_.classes > 1) ||
                           (given && !is_float(given->dtype) && type.size() > given->size());
  const auto fits = [&](const Shape& shape) { return !given || squeezed(given->shape) == squeezed(shape); };
  const bool has_flags = is_binary && fits(type.shape) && !closing_sigmoids(forward, prediction).empty();
  const std::string loss = !settings_.loss.empty() ? std::get<std::string>(settings_.loss[loss_of(output)])
                           : has_flags             ? "binary_cross_entropy"
                           : has_classes           ? "cross_entropy"
                                                   : "mse";
  if (loss != "cross_entropy") {
    if (!fits(type.shape))
      fail<InputError>("the targets for ", name, " have shape ", given->shape, ", but ", loss,
                       " needs the output's, ", type.shape,
                       "; for class numbers, choose the loss cross_entropy");
    return {output, loss == "mse" ? Target::kSquares : Target::kBinary, type};
  }
  if (type.rank() < 2 || type.size() == type.shape[0])
    fail<InputError>("cross_entropy needs a score for each class, but output ", name, " has shape ",
                     type.shape, "; use binary_cross_entropy for one score");
  Axes axes = class_axes(forward, prediction);
  std::erase_if(axes, [&](int64_t axis) { return type.shape[axis] == 1; });
  for (const int64_t axis : axes) {
    if (fits(without(type.shape, axis)))
      return {output, Target::kLabels, ir::Type{DType::kInt64, without(type.shape, axis)}, axis,
              type.shape[axis]};
  }
  if (axes.empty() || !fits(type.shape))
    fail<InputError>("the targets for ", name, " have shape ", given.value_or(type).shape,
                     ", but must be class numbers, or rows like the output's ", type.shape);
  return {output, Target::kShares, type, axes[0], type.shape[axes[0]]};
}

Tensor Objective::conformed(const Target& target, const Tensor& given) const {
  const std::string& name = model_.outputs[target.output].name;
  Shape shape = target.type.shape;
  shape[0] = given.shape()[0];
  if (target.kind == Target::kCustom)
    return converted_harmlessly(given, target.type.dtype, "the target for " + quote(name), "the loss");
  const Load<double> read = loader<double>(given.dtype());
  for (int64_t i = 0; i < given.size(); ++i) {
    const double value = read(given.data(), i);
    const auto refuse = [&](const auto&... rule) {
      fail<InputError>("the ", target.kind == Target::kLabels ? "label" : "target", " in row ",
                       i / (given.size() / shape[0]), " for ", quote(name), " is ", value, ", but must be ",
                       rule...);
    };
    if (target.kind == Target::kLabels && value != kIgnoredLabel &&
        !(value >= 0 && value < static_cast<double>(target.classes) && value == std::floor(value)))
      refuse("a whole number from 0 to ", target.classes - 1, ", or ", kIgnoredLabel, " to leave it out");
    if ((target.kind == Target::kBinary || target.kind == Target::kShares) && !(value >= 0 && value <= 1))
      refuse("from 0 to 1");
    if (!std::isfinite(value)) refuse("finite");
    if (target.type.dtype == DType::kFloat32 && std::abs(value) > std::numeric_limits<float>::max())
      refuse("within the range of float32");
  }
  return (given.dtype() == target.type.dtype && is_aligned(given) ? given : convert(given, target.type.dtype))
      .reshaped(shape);
}

// `operands` stand for the inputs of the graph's program: its own two, and the entropy.
Value Objective::custom_terms(Builder& b, size_t output, const ir::Values& operands) const {
  const lower::Source& source = graphs_.at(loss_of(output));
  const lower::Data inputs = {placeholder({source.graph().inputs[0].dtype, b.shape(operands[0])}),
                              placeholder(b.type(operands[1]))};
  lower::Stage stage;
  try {
    stage = lower_stage(source, first_entry(source), inputs, lower::Mode::kTrain);
  } catch (const ShapeError& error) {
    fail<InputError>("the loss cannot compare shapes ", b.shape(operands[0]), " and ", b.shape(operands[1]),
                     ": ", error.what());
  }
  if (stage.exit.next) lower::refuse_to_train(source, stage.exit);
  const ir::Program program = ir::widen_halves(std::move(stage.program));
  ir::Values made;
  for (ir::Node node : program.nodes) {
    for (Value& input : node.inputs) input = made[input.id];
    node.origin = -1;
    made.push_back(node.op == Op::kInput ? b.cast(operands[node.get<ir::InputIndex>().index], node.type.dtype)
                                         : b.append(node));
  }
  return b.cast(made[program.outputs[0].id], b.dtype(operands[0]));
}

Value Objective::loss(Builder& b, const Target& target, Value prediction, Value expected,
                      Value entropy) const {
  const ir::Reduction::Kind kind = settings_.sums() ? ir::Reduction::kSum : ir::Reduction::kMean;
  if (target.kind == Target::kCustom)
    return overall(b, kind, custom_terms(b, target.output, {prediction, expected, entropy}));
  if (target.kind == Target::kBinary) return overall(b, kind, binary_terms(b, prediction, expected));
  if (target.kind == Target::kSquares) {
    const Value error = b.sub(prediction, expected), total = overall(b, kind, b.mul(error, error));
    return settings_.sums_means ? b.div(total, static_cast<double>(product(b.shape(error), 1, b.rank(error))))
                                : total;
  }
  const Value logs = log_shares(b, prediction, target.axis);
  const int64_t last = b.rank(logs) - 1;
  if (target.kind == Target::kLabels) {
    const Value total = overall(b, ir::Reduction::kSum, label_terms(b, logs, expected));
    return settings_.sums() ? total : b.div(total, b.cast(count_labels(b, expected), b.dtype(total)));
  }
  const Value shares = b.move_axis(expected, target.axis, last), zero = b.scalar_like(logs, 0);
  return b.unary(Op::kNeg,
                 overall(b, kind,
                         b.reduce(ir::Reduction::kSum,
                                  b.select(b.equal(shares, zero), zero, b.mul(shares, logs)), {last})));
}

Value Objective::accuracy(Builder& b, const Target& target, Value prediction, Value expected) {
  if (target.kind == Target::kSquares || target.kind == Target::kCustom) return {};
  const auto best = [&](Value x) { return b.emit(Op::kArgMax, {x}, ir::ArgMax{target.axis, false, false}); };
  const Value is_right =
      target.kind == Target::kBinary
          ? b.equal(b.less(b.scalar_like(prediction, 0), binary_logits(b, prediction)),
                    b.less(b.scalar_like(expected, 0.5), expected))
          : b.equal(best(prediction),
                    target.kind == Target::kLabels ? b.expand(expected, target.axis) : best(expected));
  const Value scores = b.cast(is_right, DType::kFloat64);
  if (target.kind != Target::kLabels) return overall(b, ir::Reduction::kMean, scores);
  return b.div(overall(b, ir::Reduction::kSum, scores), count_labels(b, expected));
}

}  // namespace hr::train
