// What a session does with the other ranks of its job.
#include <algorithm>

#include "base/fail.h"
#include "formats/json.h"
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

NamedTensors Session::first_ranks_constants(const NamedTensors& own) const {
  NamedTensors copies;
  for (const std::string& name : network_.constants()) {
    bool is_changed = own.contains(name);
    ranks_->mpi.broadcast(&is_changed, sizeof(is_changed));
    if (!is_changed) continue;
    Tensor& copy = copies[name];
    copy = (rank() == 0 ? own.at(name) : network_.constant(name)).clone();
    ranks_->mpi.broadcast(copy.mutable_data(), copy.byte_size());
  }
  return copies;
}

void Session::copy_from_first_rank() {
  const Mpi& mpi = ranks_->mpi;
  size_t kept = best_.size();
  mpi.broadcast(&position, sizeof(position));
  mpi.broadcast(target_values_.data(), target_values_.size() * sizeof(TargetValues));
  mpi.broadcast(&kept, sizeof(kept));
  for (auto& [name, tensor] : state()) mpi.broadcast(tensor.mutable_data(), tensor.byte_size());
  bounds_ = {};
  best_.resize(kept);
  for (size_t i = 0; i < kept; ++i) {
    if (mpi.rank() != 0) best_[i] = network_.parameters()[i].value.clone();
    mpi.broadcast(best_[i].mutable_data(), best_[i].byte_size());
  }
  best_constants_ = first_ranks_constants(best_constants_);
  change_constants(first_ranks_constants(network_.changed_constants()));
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

Session::Work Session::prepare_together(const BatchSource& source) {
  using Entries = std::vector<std::tuple<int64_t, int64_t, bool>>;
  Work work;
  const std::vector<Ranks::Word> words = ranks_->meet(Ranks::Act::kStep, [&](Ranks::Word& own) {
    work = prepare(source);
    Hasher hasher;
    hasher.add(serial_);
    if (work.update) hasher.add_bytes(&work.update->coefficients, sizeof(ir::Coefficients));
    own.digest = hasher.finish();
    own.count = work.own.samples;
    Entries entries;
    for (const Tally::Output& output : work.own.outputs)
      entries.emplace_back(output.terms, output.counted, output.is_binary);
    own.text = to_text(Json(entries));
  });
  work.all = {};
  for (const Ranks::Word& word : words) {
    Tally tally;
    tally.samples = word.count;
    for (const auto& [terms, counted, is_binary] : Json::parse(word.text).get<Entries>())
      tally.outputs.push_back({terms, counted, is_binary});
    work.all.add(tally);
  }
  if (!work.batch) return work;
  // One rank's targets may be 0 and 1 by chance.
  for (size_t i = 0; i < work.batch->targets.size(); ++i) {
    const size_t output = work.batch->outputs[i];
    if (!work.own.outputs[output].is_binary || work.all.outputs[output].is_binary) continue;
    work.batch->is_binary[i] = false;
    work.signature = conform(*work.batch);
  }
  return work;
}

// Between steps every rank holds the sums over all ranks, so that any checkpoint is whole.
std::optional<double> Session::run_batch_together(const Work& work, double norm_limit) {
  const bool has_sums = position.pending_batches > 0;
  const std::vector<Tensor> before = buckets_->copy_state(has_sums);
  if (rank() != 0 && has_sums) clear_sums();

  const auto add_gradients = [&](Ranks::Word& own) {
    std::optional<double> loss = 0;
    std::exception_ptr failure;
    try {
      if (work.batch) loss = run_batch(work, norm_limit);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    // The others wait for these, whatever has happened here.
    buckets_->finish();
    buckets_->average_statistics(static_cast<double>(work.own.samples) /
                                 static_cast<double>(work.all.samples));
    if (failure) std::rethrow_exception(failure);
    own.value = loss.value_or(0);
    own.count = loss ? 1 : 0;
  };
  try {
    const std::vector<Ranks::Word> words = ranks_->meet(Ranks::Act::kEndStep, add_gradients);
    double loss = 0;
    for (const Ranks::Word& word : words) loss += word.value;
    if (std::ranges::count(words, 0, &Ranks::Word::count) == 0) return loss;
  } catch (const std::exception&) {
    buckets_->restore_state(before);
    throw;
  }
  buckets_->restore_state(before);
  return std::nullopt;
}

}  // namespace hr::train
