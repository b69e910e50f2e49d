#include "train/session.h"

#include <algorithm>

#include "base/fail.h"
#include "engine/inputs.h"
#include "headrace/interrupt.h"

namespace hr::train {

Session::Session(GraphDef graph, const TrainerOptions& options, const std::filesystem::path& path)
    : position{options.seed},
      settings_(options, graph),
      network_(std::move(graph), settings_),
      objective_(settings_, network_.model()),
      plans_(network_, objective_, settings_, path),
      ranks_(*settings_.distributed ? &Ranks::of_job() : nullptr),
      slots_(network_.trained_count()) {
  executor_.ignore_interruptions();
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
    if (tensor.size() > 0 && plans_.side_of(parameter, is_sum) == ir::Side::kDevice)
      device_state_.add(tensor, *plans_.compiler().backend().device());
  };
  for (size_t i = 0; i < network_.parameters().size(); ++i) {
    keep(network_.parameters()[i].value, i, false);
    for (size_t slot = 0; i < slots_.size() && slot < Slot::kCount; ++slot)
      keep(slots_[i][slot], i, slot == Slot::kSum);
  }
  if (ranks_ != nullptr) join_ranks();
}

ModelStats Session::stats() {
  ModelStats stats = plans_.compiler().stats();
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
  for (size_t i = 0; i < batch.targets.size(); ++i)
    hasher.add(batch.outputs[i]), hasher.add(batch.targets[i].dtype()), hasher.add(batch.targets[i].shape());
  const Digest key = hasher.finish();
  if (!signatures_.contains(key)) {
    for (size_t i = 0; i < batch.inputs.size(); ++i) {
      check_sample_shape(model().inputs[i], batch.inputs[i].shape());
      if (batch.inputs[i].shape().empty() || batch.inputs[i].shape()[0] != batch.targets[0].shape()[0])
        fail<InputError>("input ", quote(model().inputs[i].name),
                         " does not have as many samples as the targets");
    }
    const ir::Program forward = plans_.forward(signature.inputs, lower::Mode::kEvaluate);
    for (size_t i = 0; i < batch.targets.size(); ++i)
      signature.targets.push_back(objective_.target_for(
          forward, batch.outputs[i], ir::Type{batch.targets[i].dtype(), batch.targets[i].shape()}));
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
  const ir::Program forward = plans_.forward(signature.inputs, lower::Mode::kEvaluate);
  ModelSummary summary = {.is_static = true, .outputs = model().outputs};
  for (size_t i = 0; i < summary.outputs.size(); ++i) {
    const Shape& shape = forward[forward.outputs[i]].type.shape;
    summary.outputs[i].shape.emplace(shape.begin(), shape.end());
    if (i == 0 || settings_.loss.size() > 1)
      signature.targets.push_back(objective_.target_for(forward, i, std::nullopt));
  }
  summary.arena_bytes = compile(signature)->plan.arena_bytes();
  summary.weight_bytes = stats().weight_bytes;
  return summary;
}

std::vector<Tensor> Session::run(Purpose purpose, const Signature& signature, const Dataset* batch,
                                 double scale) {
  constexpr uint32_t kRankStride = 0x9E3779B9;  // Each rank draws masks of its own.
  InterruptScope::poll();
  const bool updates = purpose == Purpose::kStep || purpose == Purpose::kApply;
  const ir::Coefficients coefficients =
      updates ? settings_.coefficients(position.updates) : ir::Coefficients();
  const std::array entropy = {
      static_cast<uint32_t>(position.batches),
      static_cast<uint32_t>(position.seed ^ position.seed >> 32) + kRankStride * rank()};
  std::vector<const void*> addresses(model().inputs.size());
  if (batch != nullptr) std::ranges::transform(batch->inputs, addresses.begin(), &Tensor::data);
  for (const Parameter& parameter : network_.parameters())
    addresses.push_back(device_state_.address_of(parameter.value));
  addresses.insert(addresses.end(), {entropy.data(), &coefficients, &scale});
  for (const auto& slots : slots_) {
    for (const Tensor& slot : slots) addresses.push_back(device_state_.address_of(slot));
  }
  if (batch != nullptr) std::ranges::transform(batch->targets, std::back_inserter(addresses), &Tensor::data);

  Compiler& compiler = plans_.compiler();
  std::optional<trace::Span> own_span;
  if (std::optional<trace::Span>& span = step_span_ != nullptr ? *step_span_ : own_span; !span) {
    span.emplace(trace::kRuns, [&] {
      return trace::Event{trace::Kind::kRun, 0,
                          purpose == Purpose::kEvaluate ? "Trainer.evaluate" : "Trainer.step",
                          compiler.subject()};
    });
  }
  const ThreadPool::Caller caller(ThreadPool::shared());
  const StagePointer stage = plans_.stage_for(purpose, signature);
  device_state_.to_device();
  const bool reduces = buckets_ && purpose == Purpose::kAccumulate;
  executor_.after_each_step = nullptr;
  if (reduces) executor_.after_each_step = [this](const void* updated) { buckets_->advance(updated); };
  std::vector<Tensor> results = executor_.run(stage->plan, compiler.backend(), compiler.threads(), addresses,
                                              compiler.labels(), compiler.tracing_for(*stage));
  if (reduces) buckets_->finish();
  return results;
}

double Session::finite_loss(const Tensor& result) const {
  const double loss = result.values<double>()[0];
  if (!std::isfinite(loss)) {
    fail<Error>(
        "the loss is not finite (", loss, ") in batch ", position.batches + 1,
        ", so training stops with the last good weights; check the data, lower the rate, or set clip_norm");
  }
  return loss;
}

void Session::clear_sums() {
  for (auto& slots : slots_) device_state_.fill_with_zeros(slots[Slot::kSum]);
}

void Session::check_updates(const Tensor& failures) {
  const std::span<const float> flags = failures.values<float>();
  if (const auto failed = std::ranges::find(flags, 1); failed != flags.end()) {
    fail<Error>(
        "the update of ", quote(network_.parameters()[failed - flags.begin()].name),
        " is not finite in batch ", position.batches,
        ", so training stops, and those elements keep their last values; lower the rate, or set clip_norm");
  }
}

Stepped Session::step(const BatchSource& source) {
  std::optional<trace::Span> span;
  const std::shared_ptr<void> scope(step_span_ = &span, [this](void*) { step_span_ = nullptr; });
  if (ranks_ != nullptr) return step_together(source);
  Dataset batch = source().value();
  const Signature signature = conform(batch);
  const bool weighs = settings_.accumulate > 1 && !settings_.sums();
  const std::vector<Tensor> results =
      run(training_purpose(), signature, &batch, weighs ? static_cast<double>(batch.size()) : 1);
  const double loss = finite_loss(results[0]);
  ++position.batches;
  settings_.accumulate > 1 ? (++position.pending_batches, position.pending_samples += batch.size())
                           : ++position.updates;
  check_updates(results[1]);
  if (position.pending_batches >= settings_.accumulate) flush();
  return {loss, batch.size()};
}

void Session::flush() {
  if (position.pending_batches == 0) return;
  const std::vector<Tensor> results = run(
      Purpose::kApply, {}, nullptr, settings_.sums() ? 1 : 1 / static_cast<double>(position.pending_samples));
  clear_sums();
  position.pending_batches = position.pending_samples = 0, ++position.updates;
  check_updates(results[1]);
}

NamedTensors Session::gradients(Dataset batch) {
  const std::vector<Tensor> results = run(Purpose::kGradients, conform(batch), &batch, 1);
  NamedTensors named;
  for (size_t i = 1; i < results.size(); ++i) named[network_.parameters()[i - 1].name] = results[i];
  return named;
}

Metrics Session::evaluate(Dataset batch) {
  const Signature signature = conform(batch);
  const std::vector<Tensor> results = run(Purpose::kEvaluate, signature, &batch, 1);
  Metrics metrics = {{"loss", results[0].values<double>()[0]}};
  for (size_t next = 1; const Target& target : signature.targets) {
    if (target.kind == Target::kSquares || target.kind == Target::kCustom) continue;
    metrics[results.size() > 2 ? "accuracy_" + model().outputs[target.output].name : "accuracy"] =
        results[next++].values<double>()[0];
  }
  return metrics;
}

}  // namespace hr::train
