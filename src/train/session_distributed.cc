// What a session does with the other ranks of its job.
#include <exception>
#include <mutex>
#include <tuple>

#include "data/description.h"
#include "formats/json.h"
#include "train/session.h"

namespace hr::train {
namespace {

using Contribution = ProcessGroup::Contribution;
using CountRows = std::vector<std::tuple<int64_t, int64_t, bool>>;

void contribute_counts(const LossCounts& counts, Contribution& contribution) {
  CountRows rows;
  for (const LossCounts::Output& output : counts.outputs)
    rows.emplace_back(output.terms, output.valid_terms, output.is_binary);
  contribution.count = counts.samples;
  contribution.text = to_text(Json(rows));
}

LossCounts counts_in(const Contribution& contribution) {
  LossCounts counts;
  counts.samples = contribution.count;
  for (const auto& [terms, valid_terms, is_binary] : Json::parse(contribution.text).get<CountRows>())
    counts.outputs.push_back({terms, valid_terms, is_binary});
  return counts;
}

// A rank contributes a count of 0 if its gradients' norm was over the limit.
std::optional<double> total_loss(const std::vector<Contribution>& contributions) {
  double loss = 0;
  for (const Contribution& contribution : contributions) {
    if (contribution.count == 0) return std::nullopt;
    loss += contribution.value;
  }
  return loss;
}

std::string broadcast_text(const Mpi& mpi, std::string text) {
  size_t size = text.size();
  mpi.broadcast(&size, sizeof(size));
  text.resize(size);
  mpi.broadcast(text.data(), size);
  return text;
}

}  // namespace

void Session::join_group() {
  // The group's mutex guards it.
  static int64_t trainer_count = 0;
  const std::lock_guard lock(group_->mutex);
  group_->rendezvous(ProcessGroup::Action::kCreate, [&](Contribution& local) {
    Hasher hasher;
    hasher.add(network_.identity());
    hasher.add(objective_.key());
    hasher.add(settings_.optimizer_name());
    hasher.add(*settings_.batch_size);
    hasher.add(settings_.accumulate);
    hasher.add(settings_.clip_norm.value_or(0));
    for (const Parameter& parameter : network_.parameters()) {
      hasher.add(parameter.name);
      hasher.add(parameter.value.dtype());
      hasher.add(parameter.value.shape());
    }
    local.digest = hasher.finish();
  });
  ++trainer_count;
  serial_ = trainer_count;
  broadcast_state();
}

// Returns copies of rank 0's `local`.
NamedTensors Session::broadcast_constants(const NamedTensors& local) const {
  NamedTensors copies;
  for (const std::string& name : network_.constants()) {
    bool is_changed = local.contains(name);
    group_->mpi.broadcast(&is_changed, sizeof(is_changed));
    if (!is_changed) continue;
    Tensor& copy = copies[name];
    copy = rank() == 0 ? local.at(name).clone() : network_.constant(name).clone();
    group_->mpi.broadcast(copy.mutable_data(), copy.byte_size());
  }
  return copies;
}

// Every rank takes over all that rank 0's checkpoint would hold.
void Session::broadcast_state() {
  const Mpi& mpi = group_->mpi;
  mpi.broadcast(&position, sizeof(position));
  description = data::decode_description(broadcast_text(mpi, data::encode_description(description)));
  mpi.broadcast(target_values_.data(), target_values_.size() * sizeof(TargetValues));
  for (auto& [name, tensor] : state()) mpi.broadcast(tensor.mutable_data(), tensor.byte_size());
  bounds_ = {};

  size_t best_count = best_.parameters.size();
  mpi.broadcast(&best_count, sizeof(best_count));
  best_.parameters.resize(best_count);
  for (size_t i = 0; i < best_count; ++i) {
    Tensor& best = best_.parameters[i];
    if (mpi.rank() != 0) best = network_.parameters()[i].value.clone();
    mpi.broadcast(best.mutable_data(), best.byte_size());
  }
  best_.constants = broadcast_constants(best_.constants);
  change_constants(broadcast_constants(network_.changed_constants()));
}

void Session::restore_distributed(const std::filesystem::path& path) {
  const std::lock_guard lock(group_->mutex);
  group_->rendezvous(ProcessGroup::Action::kRestore, [&](Contribution& local) {
    local.digest.low = serial_;
    if (rank() == 0) restore_locally(path);
  });
  broadcast_state();
}

Session::PreparedStep Session::prepare_step_distributed(const BatchSource& source) {
  PreparedStep step;
  const auto prepare = [&](Contribution& local) {
    step = prepare_step(source);
    Hasher hasher;
    hasher.add(serial_);
    if (step.update) hasher.add_bytes(&step.update->coefficients, sizeof(ir::Coefficients));
    local.digest = hasher.finish();
    contribute_counts(step.local_counts, local);
  };
  const std::vector<Contribution> contributions =
      group_->rendezvous(ProcessGroup::Action::kStartStep, prepare);
  step.global_counts = {};
  for (const Contribution& contribution : contributions) step.global_counts.add(counts_in(contribution));
  if (!step.batch) return step;

  // One rank's targets may be 0 and 1 by chance.
  for (size_t i = 0; i < step.batch->targets.size(); ++i) {
    const size_t output = step.batch->outputs[i];
    if (step.local_counts.outputs[output].is_binary && !step.global_counts.outputs[output].is_binary) {
      step.batch->is_binary[i] = false;
      step.signature = conform(*step.batch);
    }
  }
  return step;
}

// Between steps every rank holds the sums over all ranks, so that any rank's state is whole.
std::optional<double> Session::run_batch_distributed(const PreparedStep& step, double norm_limit) {
  const bool has_sums = position.pending_batches > 0;
  const GradientBuckets::Snapshot before = buckets_->snapshot(has_sums);
  // The earlier batches must go into the all-reduce only once.
  if (rank() != 0 && has_sums) clear_sums();

  const auto add_gradients = [&](Contribution& local) {
    std::optional<double> loss = 0;
    std::exception_ptr failure;
    try {
      if (step.batch) loss = run_batch(step, norm_limit);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    // The other ranks wait for these, whatever has happened here.
    buckets_->finish();
    buckets_->average_statistics(static_cast<double>(step.local_counts.samples) /
                                 static_cast<double>(step.global_counts.samples));
    if (failure) std::rethrow_exception(failure);
    local.value = loss.value_or(0);
    local.count = loss ? 1 : 0;
  };

  std::optional<double> loss;
  try {
    loss = total_loss(group_->rendezvous(ProcessGroup::Action::kEndStep, add_gradients));
  } catch (const std::exception&) {
    buckets_->restore(before);
    throw;
  }
  if (!loss) buckets_->restore(before);
  return loss;
}

}  // namespace hr::train
