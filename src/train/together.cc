// What a session does with the other ranks of its job.
#include <cstring>

#include "base/fail.h"
#include "train/session.h"

namespace hr::train {

void Session::join_ranks() {
  static int64_t trainers = 0;
  const std::lock_guard lock(ranks_->mutex);
  ranks_->meet(Ranks::Act::kCreate, [&](Ranks::Word& word) {
    Hasher hasher;
    hasher.add(network_.identity()), hasher.add(objective_.key()), hasher.add(settings_.optimizer_name());
    hasher.add(*settings_.batch_size), hasher.add(settings_.accumulate),
        hasher.add(settings_.clip_norm.value_or(0));
    for (const Parameter& parameter : network_.parameters())
      hasher.add(parameter.name), hasher.add(parameter.value.dtype()), hasher.add(parameter.value.shape());
    word.digest = hasher.finish();
  });
  serial_ = ++trainers;
  copy_from_first_rank();
}

void Session::copy_from_first_rank() {
  const Mpi& mpi = ranks_->mpi;
  size_t kept = best.size();
  mpi.broadcast(&position, sizeof(position)), mpi.broadcast(&kept, sizeof(kept));
  for (auto& [name, tensor] : state()) mpi.broadcast(tensor.mutable_data(), tensor.byte_size());
  best.resize(kept);
  for (size_t i = 0; i < kept; ++i) {
    if (mpi.rank() != 0) best[i] = network_.parameters()[i].value.clone();
    mpi.broadcast(best[i].mutable_data(), best[i].byte_size());
  }
}

void Session::restore(const std::filesystem::path& path) {
  if (ranks_ == nullptr) return read_checkpoint(path);
  const std::lock_guard lock(ranks_->mutex);
  ranks_->meet(Ranks::Act::kRestore, [&](Ranks::Word& word) {
    word.digest.low = serial_;
    if (rank() == 0) read_checkpoint(path);
  });
  copy_from_first_rank();
}

// Between steps every rank holds the sums over all ranks, so that any checkpoint is whole.
Stepped Session::step_together(const BatchSource& source) {
  const std::lock_guard lock(ranks_->mutex);
  std::optional<Dataset> batch;
  Signature signature;
  Stepped all;
  for (const Ranks::Word& word : ranks_->meet(Ranks::Act::kStep, [&](Ranks::Word& own) {
         const ir::Coefficients coefficients = settings_.coefficients(position.updates);
         Hasher hasher;
         hasher.add(serial_), hasher.add_bytes(&coefficients, sizeof(coefficients));
         own.digest = hasher.finish();
         if ((batch = source())) signature = conform(*batch), own.count = batch->size();
       }))
    all.samples += word.count;
  const double samples = batch ? static_cast<double>(batch->size()) : 0,
               share = samples / static_cast<double>(all.samples);
  if (rank() != 0 && position.pending_batches > 0) clear_sums();

  const auto add_gradients = [&](Ranks::Word& own) {
    std::vector<Tensor> results;
    std::exception_ptr failure;
    try {
      batch ? void(results = run(Purpose::kAccumulate, signature, &*batch, settings_.sums() ? 1 : samples))
            : buckets_->finish();
    } catch (const std::exception&) {
      // The others are waiting for these buckets.
      failure = std::current_exception(), buckets_->finish();
    }
    buckets_->average_statistics(share);
    if (failure) std::rethrow_exception(failure);
    if (batch)
      own.value = finite_loss(results[0]) * (settings_.sums() ? 1 : share), check_updates(results[1]);
  };
  try {
    for (const Ranks::Word& word : ranks_->meet(Ranks::Act::kEndStep, add_gradients)) all.loss += word.value;
  } catch (const std::exception&) {
    clear_sums(), position.pending_batches = position.pending_samples = 0;
    throw;
  }
  ++position.batches, ++position.pending_batches, position.pending_samples += all.samples;
  if (position.pending_batches >= settings_.accumulate) flush();
  step_span_->reset(), ranks_->relay_profile();
  return all;
}

}  // namespace hr::train
