#include "train/step_compiler.h"

#include <algorithm>

#include "autodiff/differentiate.h"
#include "autodiff/schedule.h"
#include "base/fail.h"
#include "passes/passes.h"

namespace hr::train {

using ir::Op, ir::Value, ir::Values;

// One derivation. Between its halves, the outputs are the loss, the scale, and what each update reads.
class StepCompiler::Step {
 public:
  Step(const StepCompiler& owner, Purpose purpose, const Signature& signature)
      : owner_(owner), purpose_(purpose), signature_(signature) {}

  ir::Program lower() {
    if (purpose_ == Purpose::kApply) return from_sums();
    b_ = ir::Builder(owner_.forward(
        signature_.inputs, purpose_ == Purpose::kEvaluate ? lower::Mode::kEvaluate : lower::Mode::kTrain));
    dump("before_loss_insertion", b_.program().outputs);
    Values outputs = losses();
    if (purpose_ == Purpose::kEvaluate) return std::move(b_).finish(outputs);
    const Value loss = outputs[0];
    outputs = {loss};
    dump("after_loss_insertion", outputs);
    // NaN if the loss is not finite, which makes every update pass.
    const Value gate = b_.mul(loss, 0), scale = b_.add(extra(Extra::kScale, {DType::kFloat64, {}}), gate);
    if (purpose_ != Purpose::kGradients)
      outputs.push_back(scale), outputs.push_back(b_.add(gate, 1)), add_statistics(loss, outputs);
    const Values gradients = gradients_of(loss);
    for (size_t i = 0; i < gradients.size(); ++i) {
      const Tensor& weight = owner_.parameters_[i].value;
      if (purpose_ == Purpose::kGradients)
        outputs.push_back(gradients[i] ? gradients[i] : b_.filled(weight.dtype(), weight.shape(), 0));
      if (purpose_ != Purpose::kGradients && gradients[i])
        outputs.push_back(gradients[i]), updates_.push_back({i});
    }
    if (purpose_ == Purpose::kStep) outputs[1] = clipped(scale, gradients);
    verify(b_.program());
    dump("after_initializing_training_usedefs", outputs);
    return autodiff::expand_batch_norms(std::move(b_).finish(outputs));
  }

  Plan finish(ir::Program program, const Derivation::Planner& plan_of) {
    if (purpose_ == Purpose::kEvaluate) return plan_of(std::move(program));
    // The steps of a sequence pack the same weights.
    program = ir::remove_dead_code(ir::merge_common_subexpressions(std::move(program)));
    const int64_t budget =
        purpose_ == Purpose::kApply ? INT64_MAX : owner_.settings_.memory_budget.value_or(INT64_MAX);
    int64_t least = INT64_MAX;
    for (const int segments : {1, 2, 3, 4, 6, 8, 12, 16, 24, 32}) {
      ir::Program ordered = autodiff::with_recomputation(program, segments);
      Plan plan =
          plan_of(purpose_ == Purpose::kGradients ? std::move(ordered) : with_updates(std::move(ordered)));
      const int64_t bytes = plan.arena.bytes + plan.device_arena.bytes;
      if (bytes <= budget) return plan;
      least = std::min(least, bytes);
    }
    fail<InputError>("a step needs at least ", least, " bytes, but memory_budget is ", budget,
                     "; use a smaller batch, and accumulate",
                     owner_.settings_.model.executor == "linear" ? "" : ", or the linear executor");
  }

 private:
  struct Update {
    size_t parameter;
    /// For a statistic, the share of it that stays.
    double momentum = 0;
  };

  Value input(size_t index, const ir::Type& type) {
    auto& known = inputs_[index];
    return known ? known : known = b_.input(static_cast<int64_t>(index), type);
  }
  Value extra(size_t index, const ir::Type& type) {
    return input(owner_.input_count_ + owner_.parameters_.size() + index, type);
  }
  ir::Type type_of(size_t parameter) const {
    return {owner_.parameters_[parameter].value.dtype(), owner_.parameters_[parameter].value.shape()};
  }
  Value slot(size_t weight, size_t which) {
    return extra(Extra::kCount + Slot::kCount * weight + which, type_of(weight));
  }

  // A value may have one node only, or gradients and readers would be missed.
  void find_inputs() {
    inputs_.clear();
    for (int32_t id = 0; id < b_.program().size(); ++id) {
      if (b_.node({id}).op == Op::kInput) inputs_[b_.node({id}).get<ir::InputIndex>().index] = {id};
    }
  }

  void dump(std::string_view tag, const Values& outputs) const {
    if (purpose_ != Purpose::kEvaluate && owner_.settings_.model.dump_level > 0)
      owner_.compiler_.dump(tag, {b_.program().nodes, outputs});
  }

  // The loss, and then the accuracies.
  Values losses() {
    find_inputs();
    Values made = {{}};
    for (size_t index = Extra::kCount + Slot::kCount * owner_.trained_count_;
         const Target& target : signature_.targets) {
      const Value prediction = b_.program().outputs[target.output], expected = extra(index++, target.type);
      const Value loss = b_.cast(owner_.objective_.loss(b_, target, prediction, expected,
                                                        extra(Extra::kEntropy, {DType::kUInt32, {2}})),
                                 DType::kFloat64);
      made[0] = made[0] ? b_.add(made[0], loss) : loss;
      if (const Value share = Objective::accuracy(b_, target, prediction, expected)) made.push_back(share);
    }
    return made;
  }

  // As in PyTorch, the running variance is the unbiased one. A single value has none, and changes nothing.
  void add_statistics(Value loss, Values& outputs) {
    const std::vector<bool> is_needed = ancestors_of(b_.program(), loss);
    for (int32_t id = 0; id < loss.id; ++id) {
      const ir::Node& node = b_.node({id});
      if (node.op != Op::kBatchNorm || !is_needed[id] || node.type.size() == node.type.shape.back()) continue;
      if (node.origin < 0) continue;  // It is the loss's, which has no statistics to keep.
      const NodeDef& source = *owner_.compiler_.source().nodes()[node.origin].def;
      const auto rows = static_cast<double>(product(node.type.shape, 0, node.type.rank() - 1));
      b_.set_origin(node.origin);
      const autodiff::Moments moments = autodiff::moments_of(b_, node.inputs[0]);
      for (const size_t i : {kFirstStatistic, kFirstStatistic + 1}) {
        const size_t index = std::ranges::find(owner_.parameters_, source.inputs[i], &Parameter::name) -
                             owner_.parameters_.begin();
        if (index == owner_.parameters_.size()) continue;
        const Value fresh = i == kFirstStatistic ? moments.mean : b_.mul(moments.variance, rows / (rows - 1));
        outputs.push_back(b_.reshape(b_.cast(fresh, type_of(index).dtype), type_of(index).shape));
        updates_.push_back({index, lower::NodeView(source, 0).number("momentum", 0.9)});
      }
    }
  }

  Values gradients_of(Value loss) {
    Values weights;
    for (size_t i = 0; i < owner_.trained_count_; ++i)
      weights.push_back(input(owner_.input_count_ + i, type_of(i)));
    b_.set_origin(-1);
    Values gradients = autodiff::differentiate(b_, loss, weights);
    for (size_t i = 0; i < weights.size(); ++i) {
      const Value obstacle = gradients[i] ? Value() : autodiff::find_obstacle(b_.program(), loss, weights[i]);
      if (!obstacle) continue;
      const int32_t origin = b_.node(obstacle).origin;
      fail<ModelError>(
          origin < 0 ? join("the loss's ", name_of(b_.node(obstacle).op)) : owner_.compiler_.labels()(origin),
          " has no gradient, so ", quote(owner_.parameters_[i].name),
          " cannot be trained; leave it out of trainable, or change the model");
    }
    if (std::ranges::count(gradients, Value()) == std::ssize(gradients))
      fail<InputError>("the loss depends on none of the trainable weights");
    b_.set_origin(-1);
    return gradients;
  }

  Value clipped(Value scale, const Values& gradients) {
    if (!owner_.settings_.clip_norm) return scale;
    Value squares = b_.scalar_like(scale, 0);
    for (const Value gradient : gradients) {
      if (!gradient) continue;
      const Value flat = b_.reshape(gradient, {b_.type(gradient).size()});
      squares = b_.add(
          squares,
          b_.cast(b_.reshape(b_.reduce(ir::Reduction::kSum, b_.mul(flat, flat), {0}), {}), DType::kFloat64));
    }
    const Value norm = b_.mul(b_.unary(Op::kSqrt, squares), scale),
                limit = b_.scalar_like(scale, *owner_.settings_.clip_norm);
    return b_.add(b_.mul(scale, b_.min(b_.div(limit, b_.add(norm, 1e-6)), b_.scalar_like(scale, 1))),
                  b_.mul(norm, 0));
  }

  ir::Program from_sums() {
    const Value scale = extra(Extra::kScale, {DType::kFloat64, {}});
    Values sums;
    for (size_t i = 0; i < owner_.trained_count_; ++i)
      sums.push_back(slot(i, Slot::kSum)), updates_.push_back({i});
    Values outputs = {scale, clipped(scale, sums), scale};
    outputs.insert(outputs.end(), sums.begin(), sums.end());
    return std::move(b_).finish(outputs);
  }

  Value constant(const ir::Coefficients& coefficients) {
    return b_.constant(Tensor::view(DType::kFloat64, {ir::Coefficients::kCount}, &coefficients).clone());
  }

  Values operands_of(const Update& update, Value gradient, Value scale, Value gate) {
    const size_t i = update.parameter;
    if (i >= owner_.trained_count_)
      return {input(owner_.input_count_ + i, type_of(i)), gradient, gate,
              constant({.rate = update.momentum - 1, .keep = update.momentum})};
    if (purpose_ == Purpose::kAccumulate)
      return {slot(i, Slot::kSum), gradient, scale, constant({.rate = -1})};
    Values operands = {input(owner_.input_count_ + i, type_of(i)), gradient, scale,
                       extra(Extra::kCoefficients, {DType::kFloat64, {ir::Coefficients::kCount}})};
    for (size_t moment = 0; moment < owner_.settings_.moments(); ++moment)
      operands.push_back(slot(i, moment));
    return operands;
  }

  ir::Program with_updates(ir::Program program) {
    const Values given = program.outputs;
    b_ = ir::Builder(std::move(program));
    find_inputs();
    Values failures(owner_.parameters_.size(), b_.filled(DType::kFloat32, {1}, 0));
    for (size_t i = 0; i < updates_.size(); ++i)
      failures[updates_[i].parameter] =
          b_.emit(Op::kUpdate, operands_of(updates_[i], given[3 + i], given[1], given[2]));
    const Values outputs = {given[0], b_.concat(failures, 0)};
    return autodiff::with_early_updates(std::move(b_).finish(outputs));
  }

  const StepCompiler& owner_;
  const Purpose purpose_;
  const Signature& signature_;
  ir::Builder b_;
  std::map<size_t, Value> inputs_;
  std::vector<Update> updates_;
};

StepCompiler::StepCompiler(Network& network, const Objective& objective, const Settings& settings,
                           const std::filesystem::path& path)
    : parameters_(network.parameters()),
      trained_count_(network.trained_count()),
      input_count_(network.model().inputs.size()),
      objective_(objective),
      settings_(settings),
      compiler_(network.graph_to_compile(), settings.model,
                cache::locate(settings.model.cache_dir, settings.model.key, path.stem().native()),
                path.filename()) {
  Hasher hasher;
  hasher.add(objective.key()), hasher.add(trained_count_), hasher.add(settings.moments());
  hasher.add(settings.model.device != "cpu" && settings.distributed == true);
  hasher.add(settings.clip_norm.value_or(0)), hasher.add(settings.memory_budget.value_or(0));
  for (const Parameter& parameter : parameters_) hasher.add(parameter.value.shape());
  for (const TensorSpec& spec : network.model().inputs) hasher.add(describe(spec));
  key_ = hasher.finish();
}

// What ranks add up stays on the host, where MPI can read it.
ir::Side StepCompiler::side_of(size_t parameter, bool is_sum) const {
  constexpr int64_t kMostOnDevice = int64_t{1} << 30;
  const int64_t size = parameters_[parameter].value.size();
  const bool is_shared = settings_.distributed == true && (is_sum || parameters_[parameter].is_statistic);
  return settings_.model.device == "cpu" || is_shared || size == 0 || size > kMostOnDevice
             ? ir::Side::kHost
             : ir::Side::kDevice;
}

ir::Program StepCompiler::with_sides(ir::Program program) const {
  const size_t first_slot = input_count_ + parameters_.size() + Extra::kCount;
  for (ir::Node& node : program.nodes) {
    if (node.op != Op::kInput) continue;
    const auto index = static_cast<size_t>(node.get<ir::InputIndex>().index);
    if (index >= input_count_ && index < input_count_ + parameters_.size())
      node.side = side_of(index - input_count_, false);
    if (index >= first_slot && index < first_slot + Slot::kCount * trained_count_)
      node.side =
          side_of((index - first_slot) / Slot::kCount, (index - first_slot) % Slot::kCount == Slot::kSum);
  }
  return program;
}

StagePointer StepCompiler::stage_for(Purpose purpose, const Signature& signature) {
  Hasher hasher;
  hasher.add(key_), hasher.add(purpose);
  for (const ir::Type& type : signature.inputs) hasher.add(type.shape);
  for (const Target& target : signature.targets)
    hasher.add(target.output), hasher.add(target.kind), hasher.add(target.axis),
        hasher.add(target.type.shape);
  Step step(*this, purpose, signature);
  const auto describe = [&] {
    constexpr std::string_view kNames[] = {"evaluation", "gradients", "training", "accumulation", "update"};
    std::string text(kNames[static_cast<int>(purpose)]);
    for (size_t i = 0; i < signature.inputs.size(); ++i)
      text += join(", ", quote(compiler_.source().graph().inputs[i].name), " ", signature.inputs[i].shape);
    return text;
  };
  return compiler_.stage_for({hasher.finish(), describe, [&] { return with_sides(step.lower()); },
                              [&](ir::Program program, const Derivation::Planner& plan_of) {
                                return step.finish(std::move(program), [&](ir::Program whole) {
                                  return plan_of(with_sides(std::move(whole)));
                                });
                              },
                              purpose != Purpose::kEvaluate});
}

}  // namespace hr::train
