#include "train/step/step_builder.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "autodiff/differentiate.h"
#include "autodiff/schedule.h"
#include "base/fail.h"
#include "lower/lowering.h"
#include "passes/passes.h"
#include "train/network/graph_edits.h"
#include "train/step/forward.h"

namespace hr::train {
namespace {

using ir::Op;
using ir::Value;
using ir::Values;

// As float64. Each tensor takes one kernel, which reads it once.
Value sum_of_squares(ir::Builder& b, const Values& tensors) {
  // The kernel's vectors run along the columns.
  constexpr int64_t kMaxColumns = 64;
  constexpr int64_t kMinColumns = 16;
  std::map<DType, Values> column_sums;
  for (const Value tensor : tensors) {
    const ir::Type& type = b.type(tensor);
    if (type.size() == 0) continue;
    int64_t columns = std::gcd(type.size(), kMaxColumns);
    if (columns < kMinColumns && type.rank() > 0) columns = type.shape.back();
    const Value rows = b.reshape(tensor, {type.size() / columns, columns});
    column_sums[type.dtype].push_back(autodiff::column_sums(b, rows, rows));
  }
  Value total = b.scalar(DType::kFloat64, 0);
  for (const auto& [dtype, parts] : column_sums) {
    const Value sums = b.reduce(ir::Reduction::kSum, b.concat(parts, 1), {1});
    const Value squares = b.reshape(b.pick(sums, 0, 1), {});
    total = b.add(total, b.cast(squares, DType::kFloat64));
  }
  return total;
}

// NaN unless `x` is finite, and otherwise 0.
Value nan_unless_finite(ir::Builder& b, Value x) { return b.mul(x, 0); }

// As PyTorch's clip_grad_norm_. `squares` is the gradients' sum of squares before `scale`.
Value clipped_scale(ir::Builder& b, Value scale, Value squares, double clip_norm) {
  constexpr double kNormEpsilon = 1e-6;
  const Value norm = b.mul(b.unary(Op::kSqrt, squares), scale);
  const Value ratio = b.div(b.scalar_like(scale, clip_norm), b.add(norm, kNormEpsilon));
  const Value clipped = b.mul(scale, b.min(ratio, b.scalar_like(scale, 1)));
  return b.add(clipped, nan_unless_finite(b, norm));
}

double momentum_of(const NodeDef& batch_norm) {
  const double momentum = lower::NodeView(batch_norm, 0).number("momentum", 0.9);
  if (!(momentum >= 0 && momentum <= 1))
    fail<ModelError>(describe(batch_norm), " has a momentum of ", momentum, ", which must be from 0 to 1");
  return momentum;
}

Value constant_coefficients(ir::Builder& b, const ir::Coefficients& coefficients) {
  return b.constant(Tensor::view(DType::kFloat64, {ir::Coefficients::kCount}, &coefficients).clone());
}

}  // namespace

ir::Program StepBuilder::build_before_passes() {
  if (kind_ == PlanKind::kApply) {
    const Values outputs = outputs_for_applying_sums();
    return std::move(b_).finish(outputs);
  }
  const lower::Mode mode = kind_ == PlanKind::kEvaluate ? lower::Mode::kEvaluate : lower::Mode::kTrain;
  continue_program(lower_forward_pass(context_.compiler, context_.network, signature_.inputs, mode));
  dump("before_loss_insertion", b_.program().outputs);

  const Values metrics = loss_and_accuracies();
  if (kind_ == PlanKind::kEvaluate) return std::move(b_).finish(metrics);
  const Value loss = metrics[0];
  dump("after_loss_insertion", {loss});

  const Values outputs = kind_ == PlanKind::kGradients ? loss_and_gradients(loss) : outputs_for_updates(loss);
  verify(b_.program());
  dump("after_initializing_training_usedefs", outputs);
  return autodiff::expand_batch_norms(std::move(b_).finish(outputs));
}

Plan StepBuilder::plan_after_passes(ir::Program program, const Derivation::Planner& make_plan) {
  if (kind_ == PlanKind::kEvaluate) return make_plan(std::move(program));
  // The steps of an unrolled sequence pack the same weights.
  program = ir::remove_dead_code(ir::merge_common_subexpressions(std::move(program)));

  const Settings& settings = context_.settings;
  const int64_t budget = kind_ == PlanKind::kApply ? INT64_MAX : settings.memory_budget.value_or(INT64_MAX);
  int64_t least_bytes = INT64_MAX;
  for (const int segments : {1, 2, 3, 4, 6, 8, 12, 16, 24, 32}) {
    ir::Program ordered = autodiff::with_recomputation(program, segments);
    if (kind_ != PlanKind::kGradients) ordered = with_updates(std::move(ordered));
    Plan plan = make_plan(std::move(ordered));
    const int64_t bytes = plan.arena.bytes + plan.device_arena.bytes;
    if (bytes <= budget) return plan;
    least_bytes = std::min(least_bytes, bytes);
  }
  fail<InputError>("a step needs at least ", least_bytes, " bytes, but memory_budget is ", budget,
                   "; use a smaller batch, and accumulate",
                   settings.model.executor == "linear" ? "" : ", or the linear executor");
}

// An input may have only one node, or gradients and readers would be missed.
void StepBuilder::continue_program(ir::Program program) {
  b_ = ir::Builder(std::move(program));
  inputs_.clear();
  for (int32_t id = 0; id < b_.program().size(); ++id) {
    const ir::Node& node = b_.node({id});
    if (node.op == Op::kInput) inputs_[node.get<ir::InputIndex>().index] = {id};
  }
}

Value StepBuilder::input(size_t position, const ir::Type& type) {
  Value& value = inputs_[position];
  if (!value) value = b_.input(static_cast<int64_t>(position), type);
  return value;
}

ir::Type StepBuilder::parameter_type(size_t index) const {
  const Tensor& value = context_.network.parameters()[index].value;
  return {value.dtype(), value.shape()};
}

Value StepBuilder::parameter(size_t index) {
  return input(context_.layout.parameter(index), parameter_type(index));
}

Value StepBuilder::slot(size_t weight, size_t which) {
  return input(context_.layout.slot(weight, which), parameter_type(weight));
}

Value StepBuilder::control(size_t index) {
  const int64_t count = Control::kShares + std::ssize(signature_.targets);
  const Value controls = input(context_.layout.controls(), {DType::kFloat64, {count}});
  return b_.pick(controls, 0, static_cast<int64_t>(index));
}

void StepBuilder::dump(std::string_view tag, const Values& outputs) const {
  if (kind_ == PlanKind::kEvaluate || context_.settings.model.dump_level <= 0) return;
  context_.compiler.dump(tag, {b_.program().nodes, outputs});
}

Values StepBuilder::loss_and_accuracies() {
  Value total;
  Values accuracies;
  for (size_t i = 0; i < signature_.targets.size(); ++i) {
    const Target& target = signature_.targets[i];
    const Value prediction = b_.program().outputs[target.output];
    const Value expected = input(context_.layout.target(i), target.type);
    const Value share = control(Control::kShares + i);
    const Value entropy = input(context_.layout.entropy(), {DType::kUInt32, {2}});

    Value loss = b_.cast(context_.objective.loss(b_, target, prediction, expected, entropy), DType::kFloat64);
    if (!context_.settings.sums_losses()) loss = b_.mul(loss, share);
    total = total ? b_.add(total, loss) : loss;
    if (target.has_accuracy())
      accuracies.push_back(b_.mul(Objective::accuracy(b_, target, prediction, expected), share));
  }
  Values outputs = {total};
  outputs.insert(outputs.end(), accuracies.begin(), accuracies.end());
  return outputs;
}

Values StepBuilder::gradients_of(Value loss) {
  Values weights;
  for (size_t i = 0; i < context_.layout.trained_weights; ++i) weights.push_back(parameter(i));
  b_.set_origin(-1);
  Values gradients = autodiff::differentiate(b_, loss, weights);
  b_.set_origin(-1);

  const std::vector<bool> affects_loss = ancestors_of(b_.program(), loss);
  for (size_t i = 0; i < weights.size(); ++i) {
    if (gradients[i] || !affects_loss[weights[i].id]) continue;
    const Value obstacle = autodiff::find_obstacle(b_.program(), loss, weights[i]);
    if (!obstacle) continue;
    const ir::Node& node = b_.node(obstacle);
    const std::string label =
        node.origin < 0 ? join("the loss's ", name_of(node.op)) : context_.compiler.labels()(node.origin);
    fail<ModelError>(label, " has no gradient, so ", quote(context_.network.parameters()[i].name),
                     " cannot be trained; leave it out of trainable, or change the model");
  }
  if (std::ranges::count(gradients, Value()) == std::ssize(gradients))
    fail<InputError>("the loss depends on none of the trainable weights");
  return gradients;
}

Values StepBuilder::loss_and_gradients(Value loss) {
  const Values gradients = gradients_of(loss);
  Values outputs = {loss};
  for (size_t i = 0; i < gradients.size(); ++i) {
    const ir::Type type = parameter_type(i);
    outputs.push_back(gradients[i] ? gradients[i] : b_.filled(type.dtype, type.shape, 0));
  }
  return outputs;
}

// The batch's mean and variance for each running statistic that is a parameter. As in PyTorch, the running
// variance is the unbiased one. A single value has none, and so changes nothing.
Values StepBuilder::batch_statistics(Value loss) {
  const std::vector<Parameter>& parameters = context_.network.parameters();
  std::unordered_map<std::string_view, size_t> parameter_named;
  for (size_t i = 0; i < parameters.size(); ++i) parameter_named.emplace(parameters[i].name, i);

  Values statistics;
  const std::vector<bool> affects_loss = ancestors_of(b_.program(), loss);
  for (int32_t id = 0; id < loss.id; ++id) {
    const ir::Node& node = b_.node({id});
    // A batch norm without an origin is in a custom loss, which keeps no statistics.
    if (node.op != Op::kBatchNorm || !affects_loss[id] || node.origin < 0) continue;
    if (node.type.size() == node.type.shape.back()) continue;
    const auto rows = static_cast<double>(product(node.type.shape, 0, node.type.rank() - 1));
    const NodeDef& source = *context_.compiler.source().nodes()[node.origin].def;
    const double momentum = momentum_of(source);

    b_.set_origin(node.origin);
    const autodiff::Moments moments = autodiff::moments_of(b_, node.inputs[0]);
    for (const size_t position : {kRunningMeanInput, kRunningMeanInput + 1}) {
      const auto found = parameter_named.find(source.inputs[position]);
      if (found == parameter_named.end()) continue;
      const Value fresh =
          position == kRunningMeanInput ? moments.mean : b_.mul(moments.variance, rows / (rows - 1));
      const ir::Type type = parameter_type(found->second);
      statistics.push_back(b_.reshape(b_.cast(fresh, type.dtype), type.shape));
      updates_.push_back({found->second, momentum});
    }
  }
  return statistics;
}

Values StepBuilder::outputs_for_updates(Value loss) {
  const Settings& settings = context_.settings;
  const Values statistics = batch_statistics(loss);
  const Values all_gradients = gradients_of(loss);
  Values gradients;
  for (size_t i = 0; i < all_gradients.size(); ++i) {
    if (!all_gradients[i]) continue;
    gradients.push_back(all_gradients[i]);
    updates_.push_back({i});
  }

  const Value squares = sum_of_squares(b_, gradients);
  const Value norm = b_.unary(Op::kSqrt, b_.add(squares, sum_of_squares(b_, statistics)));
  const Value norm_without_nan = b_.select(b_.equal(norm, norm), norm, b_.scalar_like(norm, INFINITY));
  const Value is_over_limit = b_.less(control(Control::kNormLimit), norm_without_nan);

  // It is 1 to let the updates happen, and otherwise NaN. Ranks exchange each sum as soon as it is there, so
  // they cannot wait for the norm, and undo a batch instead.
  Value gate = b_.add(nan_unless_finite(b_, loss), 1);
  if (!settings.is_distributed()) gate = b_.select(is_over_limit, b_.scalar_like(gate, NAN), gate);
  Value scale = b_.mul(control(Control::kScale), gate);
  if (kind_ == PlanKind::kStep && settings.clip_norm)
    scale = clipped_scale(b_, scale, squares, *settings.clip_norm);

  Values outputs(Output::kCount);
  outputs[Output::kLoss] = loss;
  outputs[Output::kGradientScale] = scale;
  outputs[Output::kStatisticScale] = gate;
  outputs[Output::kIsOverLimit] = b_.reshape(b_.cast(is_over_limit, DType::kFloat32), {1});
  outputs.insert(outputs.end(), statistics.begin(), statistics.end());
  outputs.insert(outputs.end(), gradients.begin(), gradients.end());
  return outputs;
}

Values StepBuilder::outputs_for_applying_sums() {
  const Value scale = control(Control::kScale);
  Values sums;
  for (size_t i = 0; i < context_.layout.trained_weights; ++i) {
    sums.push_back(slot(i, OptimizerSlot::kGradientSum));
    updates_.push_back({i});
  }
  // There is no loss and no statistic, so any float64 serves for those outputs.
  Values outputs(Output::kCount, scale);
  if (const std::optional<double> clip_norm = context_.settings.clip_norm)
    outputs[Output::kGradientScale] = clipped_scale(b_, scale, sum_of_squares(b_, sums), *clip_norm);
  outputs[Output::kIsOverLimit] = b_.filled(DType::kFloat32, {1}, 0);
  outputs.insert(outputs.end(), sums.begin(), sums.end());
  return outputs;
}

// See ir::UpdateOperand. A running average and a sum are both steps of SGD, with a negative rate.
Values StepBuilder::update_operands(const Update& update, Value change, const Values& outputs) {
  const size_t index = update.parameter;
  if (index >= context_.layout.trained_weights) {
    const ir::Coefficients average = {.rate = update.momentum - 1, .keep = update.momentum};
    return {parameter(index), change, outputs[Output::kStatisticScale], constant_coefficients(b_, average)};
  }
  const Value scale = outputs[Output::kGradientScale];
  if (kind_ == PlanKind::kAccumulate)
    return {slot(index, OptimizerSlot::kGradientSum), change, scale, constant_coefficients(b_, {.rate = -1})};

  Values operands = {parameter(index), change, scale};
  operands.push_back(input(context_.layout.coefficients(), {DType::kFloat64, {ir::Coefficients::kCount}}));
  for (size_t moment = 0; moment < context_.settings.moment_count(); ++moment)
    operands.push_back(slot(index, moment));
  return operands;
}

ir::Program StepBuilder::with_updates(ir::Program program) {
  const Values outputs = program.outputs;
  continue_program(std::move(program));
  Values flags(context_.layout.parameters, b_.filled(DType::kFloat32, {1}, 0));
  for (size_t i = 0; i < updates_.size(); ++i) {
    const Update& update = updates_[i];
    flags[update.parameter] =
        b_.emit(Op::kUpdate, update_operands(update, outputs[Output::kCount + i], outputs));
  }
  flags.push_back(outputs[Output::kIsOverLimit]);
  const Value all_flags = b_.concat(flags, 0);
  return autodiff::with_early_updates(std::move(b_).finish({outputs[Output::kLoss], all_flags}));
}

}  // namespace hr::train
