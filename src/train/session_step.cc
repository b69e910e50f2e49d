// A step of training, which happens whole or not at all.
//
// A plan applies nothing until it knows the loss and the norm of all gradients. With a norm below
// kOrdinaryNorm, StateBounds shows that no update can fail. Any other step is made with a backup.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>
#include <span>
#include <string_view>

#include "base/fail.h"
#include "train/session.h"

namespace hr::train {
namespace {

constexpr double kOrdinaryNorm = 1e12;
constexpr std::string_view kDivergenceAdvice =
    ", so training stops with the last good weights; check the data, lower the rate, or set clip_norm";

// Points `current` at a span for as long as it lives.
class SharedSpan {
 public:
  explicit SharedSpan(std::optional<trace::Span>*& current) : current_(current) { current_ = &span_; }
  SharedSpan(const SharedSpan&) = delete;
  SharedSpan& operator=(const SharedSpan&) = delete;
  ~SharedSpan() { current_ = nullptr; }

  void end() { span_.reset(); }

 private:
  std::optional<trace::Span> span_;
  std::optional<trace::Span>*& current_;
};

}  // namespace

struct Session::Backup {
  Position position;
  NamedTensors state;
};

Session::Backup Session::back_up() {
  Backup backup;
  backup.position = position;
  backup.state = state();
  for (auto& [name, tensor] : backup.state) tensor = tensor.clone();
  return backup;
}

void Session::roll_back(const Backup& backup) {
  position = backup.position;
  for (auto& [name, tensor] : state())
    std::memcpy(tensor.mutable_data(), backup.state.at(name).data(), tensor.byte_size());
}

StateBounds Session::measure_bounds() {
  const std::vector<Parameter>& parameters = network().parameters();
  const Slots no_slots;
  StateBounds bounds = {.weight = 0};
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Slots& slots = i < slots_.size() ? slots_[i] : no_slots;
    bounds.include(parameters[i].value, slots[OptimizerSlot::kFirstMoment],
                   slots[OptimizerSlot::kSecondMoment], slots[OptimizerSlot::kGradientSum]);
  }
  return bounds;
}

// Bounds only ever grow, so they are measured anew before they are given up.
std::optional<StateBounds> Session::safe_bounds_after(const std::function<StateBounds(StateBounds)>& change) {
  if (const StateBounds changed = change(bounds_); changed.is_safe()) return changed;
  bounds_ = measure_bounds();
  if (const StateBounds changed = change(bounds_); changed.is_safe()) return changed;
  return std::nullopt;
}

void Session::check_updates(const Tensor& flags, int64_t batch_number) const {
  const std::span<const float> has_failed = flags.values<float>();
  for (size_t i = 0; i < network_.parameters().size(); ++i) {
    if (has_failed[i] != 1) continue;
    fail<Error>("the update of ", quote(network_.parameters()[i].name), " is not finite in batch ",
                batch_number, kDivergenceAdvice);
  }
}

void Session::clear_sums() {
  for (Slots& slots : slots_) device_state_.fill_with_zeros(slots[OptimizerSlot::kGradientSum]);
}

Session::PreparedUpdate Session::prepare_update() {
  PreparedUpdate update = {settings_.coefficients(position.updates)};
  if (keeps_sums()) update.stage = stage_for(PlanKind::kApply, {});
  return update;
}

Session::PreparedStep Session::prepare_step(const BatchSource& source) {
  PreparedStep step;
  step.batch = source();
  if (step.batch) {
    step.signature = conform(*step.batch);
    step.local_counts = LossCounts::of(*step.batch, step.signature.targets, model().outputs.size());
    step.global_counts = step.local_counts;
  }
  if (position.pending_batches + 1 >= settings_.accumulate) step.update = prepare_update();
  return step;
}

Position Session::position_after(const LossCounts& batch) const {
  Position next = position;
  ++next.batches;
  if (!keeps_sums()) {
    ++next.updates;
    return next;
  }
  // The first pending batch sets the unit, so that every label counts the same in all of them.
  if (next.terms_per_sample == 0) next.terms_per_sample = batch.terms() / static_cast<double>(batch.samples);
  ++next.pending_batches;
  next.pending_samples += batch.samples;
  next.pending_weight += batch.valid_terms() / next.terms_per_sample;
  return next;
}

// A batch's mean gradient goes into the sums times its weight, and the sums are later divided by the total.
double Session::scale_of_batch(const LossCounts& batch) const {
  if (!keeps_sums() || settings_.sums_losses()) return 1;
  return batch.valid_terms() / position_after(batch).terms_per_sample;
}

double Session::scale_of_sums(const Position& at) const {
  if (settings_.sums_losses() || at.pending_weight == 0) return 1;
  return 1 / at.pending_weight;
}

std::optional<double> Session::run_batch(const PreparedStep& step, double norm_limit) {
  Controls controls = {.scale = scale_of_batch(step.global_counts), .norm_limit = norm_limit};
  controls.shares = step.local_counts.shares_of(step.global_counts, step.signature.targets);
  if (step.update) controls.coefficients = step.update->coefficients;
  const StagePointer stage = stage_for(training_plan(), step.signature);
  const std::vector<Tensor> results = run(training_plan(), stage, &step.batch.value(), controls);

  const int64_t batch_number = position.batches + 1;
  const double loss = results[0].values<double>()[0];
  if (!std::isfinite(loss))
    fail<Error>("the loss is not finite (", loss, ") in batch ", batch_number, kDivergenceAdvice);
  const Tensor& flags = results[1];
  const bool is_over_limit = flags.values<float>().back() != 0;
  if (is_over_limit) return std::nullopt;
  check_updates(flags, batch_number);
  return loss;
}

std::optional<double> Session::train_batch(const PreparedStep& step, double norm_limit) {
  const std::optional<double> loss =
      group_ != nullptr ? run_batch_distributed(step, norm_limit) : run_batch(step, norm_limit);
  if (loss) position = position_after(step.global_counts);
  return loss;
}

void Session::apply_sums(const PreparedUpdate& update, bool may_fail) {
  const auto apply = [&] {
    Controls controls = {.scale = scale_of_sums(position)};
    controls.coefficients = update.coefficients;
    const std::vector<Tensor> results = run(PlanKind::kApply, update.stage, nullptr, controls);
    check_updates(results[1], position.batches);
  };
  if (may_fail && group_ != nullptr) {
    group_->rendezvous(ProcessGroup::Action::kUpdate, [&](ProcessGroup::Contribution&) { apply(); });
  } else {
    apply();
  }
  clear_sums();
  position.pending_batches = 0;
  position.pending_samples = 0;
  position.pending_weight = 0;
  position.terms_per_sample = 0;
  ++position.updates;
}

double Session::train_on_huge_gradients(const PreparedStep& step, const Backup& backup) {
  if (!step.update) {
    // Once in the sums, a gradient that cannot be applied would stop every later step. So it is tried first.
    train_batch(step, INFINITY);
    apply_sums(prepare_update(), /*may_fail=*/true);
    roll_back(backup);
  }
  return train_batch(step, INFINITY).value();
}

double Session::train_atomically(const PreparedStep& step) {
  const std::optional<StateBounds> bounds = safe_bounds_after([&](StateBounds next) {
    next.gradient_sum += scale_of_batch(step.global_counts) * kOrdinaryNorm * rank_count();
    if (!step.update || !next.is_safe()) return next;
    const double scale = keeps_sums() ? scale_of_sums(position_after(step.global_counts)) : 1;
    return next.updated(step.update->coefficients, settings_.moment_count(), next.gradient_sum * scale);
  });
  std::optional<Backup> backup;
  if (!bounds) backup = back_up();
  try {
    std::optional<double> loss = train_batch(step, kOrdinaryNorm);
    if (!loss) {
      if (!backup) backup = back_up();
      loss = train_on_huge_gradients(step, *backup);
    }
    if (step.update && keeps_sums()) apply_sums(*step.update, /*may_fail=*/backup.has_value());
    bounds_ = backup ? StateBounds() : bounds.value();
    return *loss;
  } catch (...) {
    if (backup) roll_back(*backup);
    throw;
  }
}

StepResult Session::step(const BatchSource& source) {
  SharedSpan span(step_span_);
  std::unique_lock<std::recursive_mutex> group_lock;
  if (group_ != nullptr) group_lock = std::unique_lock(group_->mutex);
  const PreparedStep prepared = group_ != nullptr ? prepare_step_distributed(source) : prepare_step(source);
  const double loss = train_atomically(prepared);

  const LossCounts& counts = prepared.global_counts;
  for (size_t i = 0; i < target_values_.size(); ++i) {
    const LossCounts::Output& output = counts.outputs[i];
    if (output.terms > 0) target_values_[i] = output.is_binary ? TargetValues::kBinary : TargetValues::kAny;
  }
  span.end();
  if (group_ != nullptr) group_->relay_profile();
  const double ignored_share = 1 - counts.valid_terms() / counts.terms();
  return {loss, counts.samples, ignored_share * static_cast<double>(counts.samples)};
}

void Session::flush() {
  if (position.pending_batches == 0) return;
  const PreparedUpdate update = prepare_update();
  const std::optional<StateBounds> bounds = safe_bounds_after([&](const StateBounds& now) {
    if (!now.is_safe()) return now;
    const double gradient = now.gradient_sum * scale_of_sums(position);
    return now.updated(update.coefficients, settings_.moment_count(), gradient);
  });
  std::optional<Backup> backup;
  if (!bounds) backup = back_up();
  try {
    apply_sums(update, /*may_fail=*/backup.has_value());
  } catch (...) {
    if (backup) roll_back(*backup);
    throw;
  }
  bounds_ = bounds.value_or(StateBounds());
}

}  // namespace hr::train
