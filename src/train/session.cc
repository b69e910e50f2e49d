#include "train/session.h"

#include <algorithm>
#include <cstring>

#include "base/bytes.h"
#include "base/fail.h"
#include "engine/inputs.h"
#include "headrace/interrupt.h"

namespace hr::train {

Session::Session(GraphDef graph, const TrainerOptions& options, const std::filesystem::path& path)
    : position{options.seed},
      settings_(options, graph),
      network_(std::move(graph), settings_),
      objective_(settings_, network_.model()),
      path_(path),
      plans_(std::make_unique<StepCompiler>(network_, objective_, settings_, path)),
      ranks_(*settings_.distributed ? &Ranks::of_job() : nullptr),
      slots_(network_.trained_count()),
      target_values_(network_.model().outputs.size()) {
  if (ranks_ != nullptr) buckets_.emplace(network_, ranks_->mpi);
  for (size_t i = 0; i < slots_.size(); ++i) {
    const Tensor& weight = network_.parameters()[i].value;
    for (size_t slot = 0; slot < Slot::kCount; ++slot) {
      if (slot == Slot::kSum ? keeps_sums() : slot < settings_.moments())
        slots_[i][slot] = slot == Slot::kSum && buckets_ ? buckets_->sum_of(i)
                                                         : Tensor::zeros(weight.dtype(), weight.shape());
    }
  }
  const auto keep = [&](const Tensor& tensor, size_t parameter, bool is_sum) {
    if (tensor.size() > 0 && plans_->side_of(parameter, is_sum) == ir::Side::kDevice)
      device_state_.add(tensor, *plans_->compiler().backend().device());
  };
  for (size_t i = 0; i < network_.parameters().size(); ++i) {
    keep(network_.parameters()[i].value, i, false);
    for (size_t slot = 0; i < slots_.size() && slot < Slot::kCount; ++slot)
      keep(slots_[i][slot], i, slot == Slot::kSum);
  }
  if (ranks_ != nullptr) join_ranks();
}

ModelStats Session::stats() {
  ModelStats stats = plans_->compiler().stats();
  stats.arena_bytes = executor_.arena_bytes();
  for (const Parameter& parameter : network_.parameters()) stats.weight_bytes += parameter.value.byte_size();
  for (const auto& slots : slots_) {
    for (const Tensor& slot : slots) stats.weight_bytes += slot.byte_size();
  }
  return stats;
}

// Any number of samples may stand where the model declares its batch.
static void check_sample_shape(TensorSpec spec, const Shape& shape) {
  if (spec.shape && !spec.shape->empty()) spec.shape->front() = "batch";
  check_input_shape(spec, shape);
}

bool Session::is_binary(size_t output, bool in_batch) const {
  const TargetValues known = target_values_[output];
  return known == TargetValues::kUnknown ? in_batch : known == TargetValues::kBinary;
}

Signature Session::signature_of(const Dataset& batch) {
  constexpr size_t kMostSignatures = 256;
  if (batch.inputs.size() != model().inputs.size())
    fail<InputError>("a batch has ", batch.inputs.size(), " arrays, but the model has ",
                     count_of(model().inputs.size(), "input"));
  Signature signature;
  Hasher hasher;
  for (size_t i = 0; i < batch.inputs.size(); ++i) {
    hasher.add(
        signature.inputs.emplace_back(ir::Type{model().inputs[i].dtype, batch.inputs[i].shape()}).shape);
  }
  for (size_t i = 0; i < batch.targets.size(); ++i) {
    hasher.add(batch.outputs[i]);
    hasher.add(batch.targets[i].dtype());
    hasher.add(batch.targets[i].shape());
    hasher.add(is_binary(batch.outputs[i], batch.is_binary[i]));
  }
  const Digest key = hasher.finish();
  if (!signatures_.contains(key)) {
    for (size_t i = 0; i < batch.inputs.size(); ++i) {
      check_sample_shape(model().inputs[i], batch.inputs[i].shape());
      if (batch.inputs[i].shape().empty() || batch.inputs[i].shape()[0] != batch.targets[0].shape()[0])
        fail<InputError>("input ", quote(model().inputs[i].name),
                         " does not have as many samples as the targets");
    }
    const ir::Program forward = plans_->forward(signature.inputs, lower::Mode::kEvaluate);
    for (size_t i = 0; i < batch.targets.size(); ++i)
      signature.targets.push_back(objective_.target_for(
          forward, batch.outputs[i], ir::Type{batch.targets[i].dtype(), batch.targets[i].shape()},
          is_binary(batch.outputs[i], batch.is_binary[i])));
    if (signatures_.size() == kMostSignatures) signatures_.clear();
    signatures_[key] = std::move(signature);
  }
  return signatures_[key];
}

Signature Session::conform(Dataset& batch) {
  Signature signature = signature_of(batch);
  for (size_t i = 0; i < batch.inputs.size(); ++i) {
    const TensorSpec& spec = model().inputs[i];
    if (Tensor& tensor = batch.inputs[i]; tensor.dtype() != spec.dtype || !is_aligned(tensor))
      tensor = converted_harmlessly(tensor, spec.dtype, "input " + quote(spec.name), "the model");
  }
  conform_targets(batch, signature);
  return signature;
}

void Session::conform_targets(Dataset& data, const Signature& signature) const {
  for (size_t i = 0; i < data.targets.size(); ++i)
    data.targets[i] = objective_.conformed(signature.targets[i], data.targets[i]);
}

ModelSummary Session::compile(const NamedShapes& shapes) {
  GraphDef declared = {.inputs = model().inputs};
  for (TensorSpec& spec : declared.inputs) {
    if (spec.shape && !spec.shape->empty())
      spec.shape->front() = shapes.contains(spec.name) ? Dim("batch") : Dim(*settings_.batch_size);
  }
  Signature signature;
  for (const Datum& input : placeholders(declared, shapes)) {
    const auto& tensor = std::get<Tensor>(input);
    signature.inputs.push_back({tensor.dtype(), tensor.shape()});
    if (tensor.shape().empty() || checked_size(tensor.shape()) == 0 ||
        tensor.shape()[0] != signature.inputs[0].shape[0])
      fail<InputError>("all inputs need the same number of samples along their first axis, and at least one");
  }
  const ThreadPool::Caller caller(ThreadPool::shared());
  const ir::Program forward = plans_->forward(signature.inputs, lower::Mode::kEvaluate);
  ModelSummary summary = {.is_static = true, .outputs = model().outputs};
  for (size_t i = 0; i < summary.outputs.size(); ++i) {
    const Shape& shape = forward[forward.outputs[i]].type.shape;
    summary.outputs[i].shape.emplace(shape.begin(), shape.end());
    if (i == 0 || settings_.loss.size() > 1)
      signature.targets.push_back(objective_.target_for(forward, i, std::nullopt, is_binary(i, true)));
  }
  summary.arena_bytes = compile(signature)->plan.arena_bytes();
  summary.weight_bytes = stats().weight_bytes;
  return summary;
}

StagePointer Session::stage_for(Purpose purpose, const Signature& signature) {
  const ThreadPool::Caller caller(ThreadPool::shared());
  return plans_->stage_for(purpose, signature);
}

static size_t first_update_of(const Plan& plan) {
  const auto updates = [&](const Step& step) { return plan.program[step.value].op == ir::Op::kUpdate; };
  const auto found = std::ranges::find_if(plan.steps, updates);
  return found == plan.steps.end() ? SIZE_MAX : found - plan.steps.begin();
}

std::vector<Tensor> Session::run(Purpose purpose, const StagePointer& stage, const Dataset* batch,
                                 const Controls& controls) {
  constexpr uint32_t kRankStride = 0x9E3779B9;  // Each rank draws masks of its own.
  // Once a batch is in the sums, or the other ranks expect it, the step must be finished.
  const bool reduces = buckets_ && purpose == Purpose::kAccumulate;
  const bool must_finish = reduces || purpose == Purpose::kApply;
  if (!must_finish) InterruptScope::poll();
  executor_.ignore_interruptions(must_finish ? 0 : first_update_of(stage->plan));
  std::vector<double> numbers = {controls.scale, controls.norm_limit};
  numbers.insert(numbers.end(), controls.shares.begin(), controls.shares.end());
  const std::array entropy = {
      static_cast<uint32_t>(position.batches),
      static_cast<uint32_t>(position.seed ^ position.seed >> 32) + kRankStride * rank()};
  std::vector<const void*> addresses(model().inputs.size());
  if (batch != nullptr) std::ranges::transform(batch->inputs, addresses.begin(), &Tensor::data);
  for (const Parameter& parameter : network_.parameters())
    addresses.push_back(device_state_.address_of(parameter.value));
  addresses.insert(addresses.end(), {entropy.data(), &controls.coefficients, numbers.data()});
  for (const auto& slots : slots_) {
    for (const Tensor& slot : slots) addresses.push_back(device_state_.address_of(slot));
  }
  if (batch != nullptr) std::ranges::transform(batch->targets, std::back_inserter(addresses), &Tensor::data);

  Compiler& compiler = plans_->compiler();
  std::optional<trace::Span> own_span;
  if (std::optional<trace::Span>& span = step_span_ != nullptr ? *step_span_ : own_span; !span) {
    span.emplace(trace::kRuns, [&] {
      return trace::Event{trace::Kind::kRun, 0,
                          purpose == Purpose::kEvaluate ? "Trainer.evaluate" : "Trainer.step",
                          compiler.subject()};
    });
  }
  const ThreadPool::Caller caller(ThreadPool::shared());
  device_state_.to_device();
  executor_.after_each_step = nullptr;
  if (reduces) executor_.after_each_step = [this](const void* updated) { buckets_->advance(updated); };
  return executor_.run(stage->plan, compiler.backend(), compiler.threads(), addresses, compiler.labels(),
                       compiler.tracing_for(*stage));
}

// Plans hold constants folded, so they are all made anew.
void Session::change_constants(const NamedTensors& values) {
  const NamedTensors before = network_.changed_constants();
  const auto is_same = [](const auto& a, const auto& b) {
    return a.first == b.first && bytes_in(a.second) == bytes_in(b.second);
  };
  if (std::ranges::equal(before, values, is_same)) return;
  try {
    network_.change_constants(values);
    plans_ = std::make_unique<StepCompiler>(network_, objective_, settings_, path_);
  } catch (...) {
    network_.change_constants(before);
    throw;
  }
}

void Session::keep_as_best() {
  std::vector<Tensor> copies;
  for (const Parameter& parameter : network().parameters()) copies.push_back(parameter.value.clone());
  best_constants_ = network_.changed_constants();
  best_ = std::move(copies);
}

void Session::go_back_to_best() {
  change_constants(best_constants_);
  bounds_ = {};
  for (size_t i = 0; i < best_.size(); ++i)
    std::memcpy(network().parameters()[i].value.mutable_data(), best_[i].data(), best_[i].byte_size());
}

void Session::forget_best() {
  best_.clear();
  best_constants_.clear();
  position.stale_epochs = 0;
  position.best_loss = 0;
}

NamedTensors Session::gradients(Dataset batch) {
  const Signature signature = conform(batch);
  Controls controls;
  controls.shares.assign(signature.targets.size(), 1);
  const std::vector<Tensor> results =
      run(Purpose::kGradients, stage_for(Purpose::kGradients, signature), &batch, controls);
  NamedTensors named;
  for (size_t i = 1; i < results.size(); ++i) named[network_.parameters()[i - 1].name] = results[i];
  return named;
}

Metrics Session::evaluate(Dataset batch, const Tally& whole) {
  const Signature signature = conform(batch);
  Controls controls;
  controls.shares =
      Tally::of(batch, signature.targets, model().outputs.size()).shares_of(whole, signature.targets);
  const std::vector<Tensor> results =
      run(Purpose::kEvaluate, stage_for(Purpose::kEvaluate, signature), &batch, controls);
  Metrics metrics = {{"loss", results[0].values<double>()[0]}};
  for (size_t next = 1; const Target& target : signature.targets) {
    if (target.kind == Target::kSquares || target.kind == Target::kCustom) continue;
    metrics[results.size() > 2 ? "accuracy_" + model().outputs[target.output].name : "accuracy"] =
        results[next++].values<double>()[0];
  }
  return metrics;
}

}  // namespace hr::train
