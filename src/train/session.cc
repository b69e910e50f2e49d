// Setting a session up, checking batches and running plans.
#include "train/session.h"

#include <algorithm>
#include <cstring>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/thread_pool.h"
#include "data/description.h"
#include "engine/inputs.h"
#include "headrace/interrupt.h"

namespace hr::train {
namespace {

// Any number of samples may stand where the model declares its batch.
void check_sample_shape(TensorSpec spec, const Shape& shape) {
  if (spec.shape && !spec.shape->empty()) spec.shape->front() = "batch";
  check_input_shape(spec, shape);
}

// An input that `shapes` does not name has its declared shape, with `batch_size` samples.
std::vector<ir::Type> input_types(const GraphDef& model, const NamedShapes& shapes, int64_t batch_size) {
  GraphDef declared = {.inputs = model.inputs};
  for (TensorSpec& spec : declared.inputs) {
    if (spec.shape && !spec.shape->empty())
      spec.shape->front() = shapes.contains(spec.name) ? Dim("batch") : Dim(batch_size);
  }
  std::vector<ir::Type> types;
  for (const Datum& input : placeholders(declared, shapes)) {
    const auto& tensor = std::get<Tensor>(input);
    const Shape& shape = tensor.shape();
    types.push_back({tensor.dtype(), shape});
    if (shape.empty() || checked_size(shape) == 0 || shape[0] != types[0].shape[0])
      fail<InputError>("all inputs need the same number of samples along their first axis, and at least one");
  }
  return types;
}

size_t first_update_step(const Plan& plan) {
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    if (plan.program[plan.steps[i].value].op == ir::Op::kUpdate) return i;
  }
  return SIZE_MAX;
}

// Each batch and each rank draws random numbers of its own.
std::array<uint32_t, 2> entropy_for(const Position& position, int rank) {
  constexpr uint32_t kRankStride = 0x9E3779B9;
  const auto folded_seed = static_cast<uint32_t>(position.seed ^ (position.seed >> 32));
  return {static_cast<uint32_t>(position.batches), folded_seed + kRankStride * rank};
}

}  // namespace

Session::Session(GraphDef graph, const TrainerOptions& options, const std::filesystem::path& path)
    : position{.seed = options.seed},
      description(data::description_of(graph)),
      settings_(options, graph),
      network_(std::move(graph), settings_),
      objective_(settings_, network_.model()),
      path_(path),
      plans_(std::make_unique<StepCompiler>(network_, objective_, settings_, path)),
      group_(settings_.is_distributed() ? &ProcessGroup::world() : nullptr),
      slots_(network_.trained_count()),
      target_values_(network_.model().outputs.size()) {
  if (options.classes) description.classes.clear();
  if (group_ != nullptr) buckets_.emplace(network_, group_->mpi);
  allocate_slots();
  mirror_state_on_device();
  if (group_ != nullptr) join_group();
}

void Session::allocate_slots() {
  for (size_t weight = 0; weight < slots_.size(); ++weight) {
    const Tensor& value = network_.parameters()[weight].value;
    const auto zeros = [&] { return Tensor::zeros(value.dtype(), value.shape()); };
    Slots& slots = slots_[weight];
    for (size_t moment = 0; moment < settings_.moment_count(); ++moment) slots[moment] = zeros();
    if (keeps_sums()) slots[OptimizerSlot::kGradientSum] = buckets_ ? buckets_->sum_of(weight) : zeros();
  }
}

void Session::mirror_state_on_device() {
  const auto mirror = [&](const Tensor& tensor, ir::Side side) {
    if (tensor.size() > 0 && side == ir::Side::kDevice)
      device_state_.add(tensor, *plans_->compiler().context().backend().device());
  };
  for (size_t i = 0; i < network_.parameters().size(); ++i)
    mirror(network_.parameters()[i].value, plans_->side_of_parameter(i));
  for (size_t weight = 0; weight < slots_.size(); ++weight) {
    for (size_t slot = 0; slot < OptimizerSlot::kCount; ++slot)
      mirror(slots_[weight][slot], plans_->side_of_slot(weight, slot));
  }
}

Network& Session::network() {
  device_state_.to_host();
  return network_;
}

ModelStats Session::stats() {
  ModelStats stats = plans_->compiler().stats();
  stats.arena_bytes = executor_.arena_bytes();
  for (const Parameter& parameter : network_.parameters()) stats.weight_bytes += parameter.value.byte_size();
  for (const Slots& slots : slots_) {
    for (const Tensor& slot : slots) stats.weight_bytes += slot.byte_size();
  }
  return stats;
}

bool Session::has_binary_targets(size_t output, bool is_batch_binary) const {
  const TargetValues known = target_values_[output];
  return known == TargetValues::kUnknown ? is_batch_binary : known == TargetValues::kBinary;
}

BatchSignature Session::make_signature(const Dataset& batch) const {
  BatchSignature signature;
  for (size_t i = 0; i < batch.inputs.size(); ++i) {
    const TensorSpec& spec = model().inputs[i];
    const Shape& shape = batch.inputs[i].shape();
    check_sample_shape(spec, shape);
    if (shape.empty() || shape[0] != batch.targets[0].shape()[0])
      fail<InputError>("input ", quote(spec.name), " does not have as many samples as the targets");
    signature.inputs.push_back({spec.dtype, shape});
  }
  const ir::Program forward = plans_->forward_pass(signature.inputs);
  for (size_t i = 0; i < batch.targets.size(); ++i) {
    const size_t output = batch.outputs[i];
    const ir::Type given = {batch.targets[i].dtype(), batch.targets[i].shape()};
    const bool is_binary = has_binary_targets(output, batch.is_binary[i]);
    signature.targets.push_back(objective_.target_for(forward, output, given, is_binary));
  }
  return signature;
}

BatchSignature Session::signature_of(const Dataset& batch) {
  if (batch.inputs.size() != model().inputs.size()) {
    fail<InputError>("a batch has ", batch.inputs.size(), " arrays, but the model has ",
                     count_of(model().inputs.size(), "input"));
  }
  Hasher hasher;
  for (const Tensor& input : batch.inputs) hasher.add(input.shape());
  for (size_t i = 0; i < batch.targets.size(); ++i) {
    hasher.add(batch.outputs[i]);
    hasher.add(batch.targets[i].dtype());
    hasher.add(batch.targets[i].shape());
    hasher.add(has_binary_targets(batch.outputs[i], batch.is_binary[i]));
  }
  const Digest key = hasher.finish();
  if (const auto known = signatures_.find(key); known != signatures_.end()) return known->second;

  constexpr size_t kMaxSignatures = 256;
  BatchSignature signature = make_signature(batch);
  if (signatures_.size() == kMaxSignatures) signatures_.clear();
  signatures_[key] = signature;
  return signature;
}

BatchSignature Session::conform(Dataset& batch) {
  BatchSignature signature = signature_of(batch);
  for (size_t i = 0; i < batch.inputs.size(); ++i) {
    const TensorSpec& spec = model().inputs[i];
    Tensor& input = batch.inputs[i];
    if (input.dtype() != spec.dtype || !is_aligned(input))
      input = converted_harmlessly(input, spec.dtype, "input " + quote(spec.name), "the model");
  }
  conform_targets(batch, signature);
  return signature;
}

void Session::conform_targets(Dataset& data, const BatchSignature& signature) const {
  for (size_t i = 0; i < data.targets.size(); ++i)
    data.targets[i] = objective_.conformed(signature.targets[i], data.targets[i]);
}

ModelSummary Session::compile(const NamedShapes& shapes) {
  BatchSignature signature;
  signature.inputs = input_types(model(), shapes, *settings_.batch_size);
  const ThreadPool::Caller caller(ThreadPool::shared());
  const ir::Program forward = plans_->forward_pass(signature.inputs);

  ModelSummary summary = {.is_static = true, .outputs = model().outputs};
  for (size_t i = 0; i < summary.outputs.size(); ++i) {
    const Shape& shape = forward[forward.outputs[i]].type.shape;
    summary.outputs[i].shape.emplace(shape.begin(), shape.end());
    // With no data to go by, only the first output has a target, unless each has been given a loss.
    if (i > 0 && settings_.loss.size() <= 1) continue;
    const bool is_binary = has_binary_targets(i, /*is_batch_binary=*/true);
    signature.targets.push_back(objective_.target_for(forward, i, std::nullopt, is_binary));
  }
  summary.arena_bytes = compile(signature)->plan.arena_bytes();
  summary.weight_bytes = stats().weight_bytes;
  return summary;
}

StagePointer Session::stage_for(PlanKind kind, const BatchSignature& signature) {
  const ThreadPool::Caller caller(ThreadPool::shared());
  return plans_->stage_for(kind, signature);
}

std::vector<Tensor> Session::run(PlanKind kind, const StagePointer& stage, const Dataset* batch,
                                 const Controls& controls) {
  // Once a batch is in the sums, or the other ranks expect it, the step must be finished.
  const bool all_reduces = buckets_ && kind == PlanKind::kAccumulate;
  const bool must_finish = all_reduces || kind == PlanKind::kApply;
  if (!must_finish) InterruptScope::poll();
  executor_.ignore_interruptions(must_finish ? 0 : first_update_step(stage->plan));
  executor_.after_each_step = nullptr;
  if (all_reduces) executor_.after_each_step = [this](const void* updated) { buckets_->advance(updated); };

  std::vector<double> control_values = {controls.scale, controls.norm_limit};
  control_values.insert(control_values.end(), controls.shares.begin(), controls.shares.end());
  const std::array<uint32_t, 2> entropy = entropy_for(position, rank());

  const InputLayout& layout = plans_->layout();
  std::vector<const void*> inputs(layout.target(batch != nullptr ? batch->targets.size() : 0));
  if (batch != nullptr) {
    for (size_t i = 0; i < batch->inputs.size(); ++i) inputs[i] = batch->inputs[i].data();
    for (size_t i = 0; i < batch->targets.size(); ++i) inputs[layout.target(i)] = batch->targets[i].data();
  }
  inputs[layout.entropy()] = entropy.data();
  inputs[layout.coefficients()] = &controls.coefficients;
  inputs[layout.controls()] = control_values.data();
  for (size_t i = 0; i < layout.parameters; ++i)
    inputs[layout.parameter(i)] = device_state_.address_of(network_.parameters()[i].value);
  for (size_t weight = 0; weight < slots_.size(); ++weight) {
    for (size_t slot = 0; slot < OptimizerSlot::kCount; ++slot)
      inputs[layout.slot(weight, slot)] = device_state_.address_of(slots_[weight][slot]);
  }

  const ModelContext& context = plans_->compiler().context();
  std::optional<trace::Span> run_span;
  std::optional<trace::Span>& span = step_span_ != nullptr ? *step_span_ : run_span;
  if (!span) {
    const char* name = kind == PlanKind::kEvaluate ? "Trainer.evaluate" : "Trainer.step";
    span.emplace(trace::kRuns, [&] { return trace::Event{trace::Kind::kRun, 0, name, context.subject()}; });
  }
  const ThreadPool::Caller caller(ThreadPool::shared());
  device_state_.to_device();
  return executor_.run(stage->plan, context.backend(), context.threads(), inputs, context.labels(),
                       context.tracing_for(*stage));
}

// Plans hold constants folded, so they are all made anew.
void Session::change_constants(const NamedTensors& values) {
  const NamedTensors before = network_.changed_constants();
  const auto is_same = [](const auto& a, const auto& b) {
    return a.first == b.first && bytes_in(a.second) == bytes_in(b.second);
  };
  if (std::ranges::equal(before, values, is_same)) return;
  network_.change_constants(values);
  try {
    plans_ = std::make_unique<StepCompiler>(network_, objective_, settings_, path_);
  } catch (...) {
    network_.change_constants(before);
    throw;
  }
}

void Session::keep_as_best() {
  BestEpoch best;
  for (const Parameter& parameter : network().parameters())
    best.parameters.push_back(parameter.value.clone());
  best.constants = network_.changed_constants();
  best_ = std::move(best);
}

void Session::restore_best() {
  change_constants(best_.constants);
  bounds_ = {};
  std::vector<Parameter>& parameters = network().parameters();
  for (size_t i = 0; i < best_.parameters.size(); ++i) {
    const Tensor& best = best_.parameters[i];
    std::memcpy(parameters[i].value.mutable_data(), best.data(), best.byte_size());
  }
}

void Session::forget_best() {
  best_ = {};
  position.stale_epochs = 0;
  position.best_loss = 0;
}

NamedTensors Session::gradients(Dataset batch) {
  const BatchSignature signature = conform(batch);
  Controls controls;
  controls.shares.assign(signature.targets.size(), 1);
  const StagePointer stage = stage_for(PlanKind::kGradients, signature);
  const std::vector<Tensor> results = run(PlanKind::kGradients, stage, &batch, controls);
  NamedTensors named;
  for (size_t i = 0; i < network_.trained_count(); ++i) named[network_.parameters()[i].name] = results[i + 1];
  return named;
}

std::string Session::accuracy_name(const Target& target, const BatchSignature& signature) const {
  const bool is_one_of_several = std::ranges::count_if(signature.targets, &Target::has_accuracy) > 1;
  return is_one_of_several ? "accuracy_" + model().outputs[target.output].name : "accuracy";
}

Metrics Session::evaluate(Dataset batch, const LossCounts& whole) {
  const BatchSignature signature = conform(batch);
  Controls controls;
  const LossCounts counts = LossCounts::of(batch, signature.targets, model().outputs.size());
  controls.shares = counts.shares_of(whole, signature.targets);
  const StagePointer stage = stage_for(PlanKind::kEvaluate, signature);
  const std::vector<Tensor> results = run(PlanKind::kEvaluate, stage, &batch, controls);

  Metrics metrics = {{"loss", results[0].values<double>()[0]}};
  size_t next_result = 1;
  for (const Target& target : signature.targets) {
    if (!target.has_accuracy()) continue;
    metrics[accuracy_name(target, signature)] = results[next_result].values<double>()[0];
    ++next_result;
  }
  return metrics;
}

}  // namespace hr::train
