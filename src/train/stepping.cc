// A step of training, which happens whole or not at all.
//
// A plan applies nothing until it knows the loss and the norm of all gradients. With a norm below
// kUsualNorm, StateBounds shows that no update can fail. Any other step is made with a copy to go back to.
#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "train/session.h"

namespace hr::train {

static constexpr double kUsualNorm = 1e12;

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

void Session::go_back_to(const Backup& backup) {
  position = backup.position;
  for (auto& [name, tensor] : state())
    std::memcpy(tensor.mutable_data(), backup.state.at(name).data(), tensor.byte_size());
}

// Bounds only ever grow, so they are measured anew before they are given up.
std::optional<StateBounds> Session::safe_bounds(const std::function<StateBounds(StateBounds)>& change) {
  if (const StateBounds changed = change(bounds_); changed.is_safe()) return changed;
  bounds_ = {.weight = 0};
  const std::array<Tensor, Slot::kCount> none;
  for (size_t i = 0; const Parameter& parameter : network().parameters()) {
    const auto& slots = i < slots_.size() ? slots_[i] : none;
    bounds_.include(parameter.value, slots[Slot::kFirstMoment], slots[Slot::kSecondMoment],
                    slots[Slot::kSum]);
    ++i;
  }
  const StateBounds changed = change(bounds_);
  return changed.is_safe() ? std::optional(changed) : std::nullopt;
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

void Session::check_updates(const Tensor& flags, int64_t batch) {
  const std::span<const float> failures = flags.values<float>().first(network_.parameters().size());
  if (const auto failed = std::ranges::find(failures, 1); failed != failures.end()) {
    fail<Error>("the update of ", quote(network_.parameters()[failed - failures.begin()].name),
                " is not finite in batch ", batch,
                ", so training stops with the last good weights; check the data, lower the rate, or set "
                "clip_norm");
  }
}

void Session::clear_sums() {
  for (auto& slots : slots_) device_state_.fill_with_zeros(slots[Slot::kSum]);
}

Session::Update Session::next_update() {
  Update update = {settings_.coefficients(position.updates)};
  if (keeps_sums()) update.stage = stage_for(Purpose::kApply, {});
  return update;
}

Session::Work Session::prepare(const BatchSource& source) {
  Work work;
  work.batch = source();
  if (work.batch) {
    work.signature = conform(*work.batch);
    work.own = Tally::of(*work.batch, work.signature.targets, model().outputs.size());
    work.all = work.own;
  }
  if (position.pending_batches + 1 >= settings_.accumulate) work.update = next_update();
  return work;
}

// In samples of the first batch that is waiting, so that every label counts the same in all of them.
Position Session::position_after(const Tally& batch) const {
  Position next = position;
  ++next.batches;
  if (!keeps_sums()) {
    ++next.updates;
    return next;
  }
  if (next.terms_per_sample == 0) next.terms_per_sample = batch.terms() / static_cast<double>(batch.samples);
  ++next.pending_batches;
  next.pending_samples += batch.samples;
  next.pending_weight += batch.counted() / next.terms_per_sample;
  return next;
}

double Session::batch_scale(const Tally& batch) const {
  return keeps_sums() && !settings_.sums() ? batch.counted() / position_after(batch).terms_per_sample : 1;
}

double Session::scale_of_sums(const Position& at) const {
  return settings_.sums() || at.pending_weight == 0 ? 1 : 1 / at.pending_weight;
}

std::optional<double> Session::run_batch(const Work& work, double norm_limit) {
  Controls controls = {.scale = batch_scale(work.all), .norm_limit = norm_limit};
  controls.shares = work.own.shares_of(work.all, work.signature.targets);
  if (work.update) controls.coefficients = work.update->coefficients;
  const std::vector<Tensor> results =
      run(training_purpose(), stage_for(training_purpose(), work.signature), &work.batch.value(), controls);
  const double loss = finite_loss(results[0]);
  if (results[1].values<float>().back() != 0) return std::nullopt;
  check_updates(results[1], position.batches + 1);
  return loss;
}

std::optional<double> Session::take_batch(const Work& work, double norm_limit) {
  const std::optional<double> loss =
      ranks_ != nullptr ? run_batch_together(work, norm_limit) : run_batch(work, norm_limit);
  if (loss) position = position_after(work.all);
  return loss;
}

void Session::apply_sums(const Update& update, bool may_fail) {
  const auto apply = [&] {
    Controls controls = {.scale = scale_of_sums(position)};
    controls.coefficients = update.coefficients;
    check_updates(run(Purpose::kApply, update.stage, nullptr, controls)[1], position.batches);
  };
  if (may_fail && ranks_ != nullptr) {
    ranks_->meet(Ranks::Act::kUpdate, [&](Ranks::Word&) { apply(); });
  } else {
    apply();
  }
  clear_sums();
  position.pending_batches = position.pending_samples = 0;
  position.pending_weight = position.terms_per_sample = 0;
  ++position.updates;
}

double Session::train_on(const Work& work) {
  const std::optional<StateBounds> bounds = safe_bounds([&](StateBounds next) {
    next.sum += batch_scale(work.all) * kUsualNorm * rank_count();
    if (!work.update || !next.is_safe()) return next;
    const double gradient = next.sum * (keeps_sums() ? scale_of_sums(position_after(work.all)) : 1);
    return next.updated(work.update->coefficients, settings_.moments(), gradient);
  });
  std::optional<Backup> backup;
  if (!bounds) backup = back_up();
  try {
    std::optional<double> loss = take_batch(work, kUsualNorm);
    if (!loss) {
      if (!backup) backup = back_up();
      if (!work.update) {
        // Once in the sums, a gradient that cannot be applied would stop every later step.
        take_batch(work, INFINITY);
        apply_sums(next_update(), true);
        go_back_to(*backup);
      }
      loss = take_batch(work, INFINITY);
    }
    if (work.update && keeps_sums()) apply_sums(*work.update, backup.has_value());
    bounds_ = backup ? StateBounds() : bounds.value();
    return loss.value();
  } catch (...) {
    if (backup) go_back_to(*backup);
    throw;
  }
}

Stepped Session::step(const BatchSource& source) {
  std::optional<trace::Span> span;
  const std::shared_ptr<void> scope(step_span_ = &span, [this](void*) { step_span_ = nullptr; });
  std::unique_lock<std::recursive_mutex> lock;
  if (ranks_ != nullptr) lock = std::unique_lock(ranks_->mutex);
  const Work work = ranks_ != nullptr ? prepare_together(source) : prepare(source);
  const double loss = train_on(work);
  for (size_t i = 0; i < target_values_.size(); ++i) {
    const Tally::Output& output = work.all.outputs[i];
    if (output.terms > 0) target_values_[i] = output.is_binary ? TargetValues::kBinary : TargetValues::kAny;
  }
  span.reset();
  if (ranks_ != nullptr) ranks_->relay_profile();
  const double ignored = 1 - work.all.counted() / work.all.terms();
  return {loss, work.all.samples, ignored * static_cast<double>(work.all.samples)};
}

void Session::flush() {
  if (position.pending_batches == 0) return;
  const Update update = next_update();
  const std::optional<StateBounds> bounds = safe_bounds([&](const StateBounds& now) {
    if (!now.is_safe()) return now;
    return now.updated(update.coefficients, settings_.moments(), now.sum * scale_of_sums(position));
  });
  std::optional<Backup> backup;
  if (!bounds) backup = back_up();
  try {
    apply_sums(update, backup.has_value());
  } catch (...) {
    if (backup) go_back_to(*backup);
    throw;
  }
  bounds_ = bounds.value_or(StateBounds());
}

}  // namespace hr::train
