#include "train/step_compiler.h"

#include <algorithm>
#include <numeric>

#include "autodiff/differentiate.h"
#include "autodiff/schedule.h"
#include "base/fail.h"
#include "passes/passes.h"

namespace hr::train {

using ir::Op, ir::Value, ir::Values;

// One derivation. Between its halves, the outputs are those of Result, and what each update reads.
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
    outputs = purpose_ == Purpose::kGradients ? with_gradients(loss) : with_operands_of_updates(loss);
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
  /// The scales of gradients and of statistics are NaN to make every update pass.
  struct Result {
    enum : uint8_t { kLoss, kGradientScale, kStatisticScale, kIsOverLimit, kCount };
  };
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
  Value control(size_t index) {
    const Value all =
        extra(Extra::kControls, {DType::kFloat64, {Control::kShares + std::ssize(signature_.targets)}});
    return b_.pick(all, 0, static_cast<int64_t>(index));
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
      const Value share = control(Control::kShares + (&target - signature_.targets.data()));
      Value loss = b_.cast(owner_.objective_.loss(b_, target, prediction, expected,
                                                  extra(Extra::kEntropy, {DType::kUInt32, {2}})),
                           DType::kFloat64);
      if (!owner_.settings_.sums()) loss = b_.mul(loss, share);
      made[0] = made[0] ? b_.add(made[0], loss) : loss;
      if (const Value accuracy = Objective::accuracy(b_, target, prediction, expected))
        made.push_back(b_.mul(accuracy, share));
    }
    return made;
  }

  // As in PyTorch, the running variance is the unbiased one. A single value has none, and changes nothing.
  Values statistics_of(Value loss) {
    Values outputs;
    const std::vector<bool> is_needed = ancestors_of(b_.program(), loss);
    for (int32_t id = 0; id < loss.id; ++id) {
      const ir::Node& node = b_.node({id});
      if (node.op != Op::kBatchNorm || !is_needed[id] || node.type.size() == node.type.shape.back()) continue;
      if (node.origin < 0) continue;  // It is the loss's, which has no statistics to keep.
      const NodeDef& source = *owner_.compiler_.source().nodes()[node.origin].def;
      const auto rows = static_cast<double>(product(node.type.shape, 0, node.type.rank() - 1));
      const double momentum = lower::NodeView(source, 0).number("momentum", 0.9);
      if (!(momentum >= 0 && momentum <= 1))
        fail<ModelError>(describe(source), " has a momentum of ", momentum, ", which must be from 0 to 1");
      b_.set_origin(node.origin);
      const autodiff::Moments moments = autodiff::moments_of(b_, node.inputs[0]);
      for (const size_t i : {kFirstStatistic, kFirstStatistic + 1}) {
        const size_t index = std::ranges::find(owner_.parameters_, source.inputs[i], &Parameter::name) -
                             owner_.parameters_.begin();
        if (index == owner_.parameters_.size()) continue;
        const Value fresh = i == kFirstStatistic ? moments.mean : b_.mul(moments.variance, rows / (rows - 1));
        outputs.push_back(b_.reshape(b_.cast(fresh, type_of(index).dtype), type_of(index).shape));
        updates_.push_back({index, momentum});
      }
    }
    return outputs;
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

  Values with_gradients(Value loss) {
    Values outputs = {loss};
    for (size_t i = 0; const Value gradient : gradients_of(loss)) {
      const ir::Type type = type_of(i++);
      outputs.push_back(gradient ? gradient : b_.filled(type.dtype, type.shape, 0));
    }
    return outputs;
  }

  // As float64. Each tensor takes one kernel, which reads it once.
  Value sum_of_squares(const Values& tensors) {
    constexpr int64_t kMostColumns = 64, kLeastColumns = 16;
    std::map<DType, Values> sums;
    for (const Value tensor : tensors) {
      const ir::Type& type = b_.type(tensor);
      if (type.size() == 0) continue;
      int64_t columns = std::gcd(type.size(), kMostColumns);
      if (columns < kLeastColumns && type.rank() > 0) columns = type.shape.back();
      const Value rows = b_.reshape(tensor, {type.size() / columns, columns});
      sums[type.dtype].push_back(autodiff::column_sums(b_, rows, rows));
    }
    Value total = b_.scalar(DType::kFloat64, 0);
    for (const auto& [dtype, parts] : sums) {
      const Value sum = b_.reduce(ir::Reduction::kSum, b_.concat(parts, 1), {1});
      total = b_.add(total, b_.cast(b_.reshape(b_.pick(sum, 0, 1), {}), DType::kFloat64));
    }
    return total;
  }

  Value clipped(Value scale, Value squares) {
    const Value norm = b_.mul(b_.unary(Op::kSqrt, squares), scale),
                limit = b_.scalar_like(scale, owner_.settings_.clip_norm.value());
    return b_.add(b_.mul(scale, b_.min(b_.div(limit, b_.add(norm, 1e-6)), b_.scalar_like(scale, 1))),
                  b_.mul(norm, 0));
  }

  Values with_operands_of_updates(Value loss) {
    const Values statistics = statistics_of(loss);
    Values gradients;
    for (size_t i = 0; const Value gradient : gradients_of(loss)) {
      if (gradient) {
        gradients.push_back(gradient);
        updates_.push_back({i});
      }
      ++i;
    }
    const Value squares = sum_of_squares(gradients);
    const Value norm = b_.unary(Op::kSqrt, b_.add(squares, sum_of_squares(statistics)));
    const Value is_over_limit = b_.less(
        control(Control::kNormLimit), b_.select(b_.equal(norm, norm), norm, b_.scalar_like(norm, INFINITY)));
    // Ranks exchange each sum as soon as it is there, so they cannot wait for the norm, and undo a batch
    // instead.
    Value gate = b_.add(b_.mul(loss, 0), 1);
    if (owner_.settings_.distributed != true)
      gate = b_.select(is_over_limit, b_.scalar_like(gate, NAN), gate);
    Value scale = b_.mul(control(Control::kScale), gate);
    if (purpose_ == Purpose::kStep && owner_.settings_.clip_norm) scale = clipped(scale, squares);
    Values outputs = {loss, scale, gate, b_.reshape(b_.cast(is_over_limit, DType::kFloat32), {1})};
    outputs.insert(outputs.end(), statistics.begin(), statistics.end());
    outputs.insert(outputs.end(), gradients.begin(), gradients.end());
    return outputs;
  }

  ir::Program from_sums() {
    const Value scale = control(Control::kScale);
    Values sums;
    for (size_t i = 0; i < owner_.trained_count_; ++i) {
      sums.push_back(slot(i, Slot::kSum));
      updates_.push_back({i});
    }
    Values outputs = {scale, owner_.settings_.clip_norm ? clipped(scale, sum_of_squares(sums)) : scale, scale,
                      b_.filled(DType::kFloat32, {1}, 0)};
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
          b_.emit(Op::kUpdate, operands_of(updates_[i], given[Result::kCount + i],
                                           given[Result::kGradientScale], given[Result::kStatisticScale]));
    failures.push_back(given[Result::kIsOverLimit]);
    const Values outputs = {given[Result::kLoss], b_.concat(failures, 0)};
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
  hasher.add(settings.distributed == true);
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
