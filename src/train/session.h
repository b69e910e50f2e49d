#pragma once

#include <mutex>

#include "train/buckets.h"
#include "train/dataset.h"
#include "train/device_state.h"
#include "train/ranks.h"
#include "train/step_compiler.h"

namespace hr::train {

/// How far training has come. A checkpoint holds all of it.
struct Position {
  uint64_t seed = 0;
  /// Batches draw random numbers, and updates follow the schedule.
  int64_t batches = 0, updates = 0;
  /// What the sums of the gradients hold.
  int64_t pending_batches = 0, pending_samples = 0;
  /// Whole epochs, and of the present one its samples so far, their loss, and how many it has in all.
  int64_t epochs = 0, samples_done = 0, samples = 0;
  double loss_so_far = 0;
  /// Of `Session::best`, and the epochs since.
  double best_loss = 0;
  int64_t stale_epochs = 0;
};

/// Gives this rank's part of a batch, unless the batch has too few samples for all.
using BatchSource = std::function<std::optional<Dataset>()>;

/// Over all ranks.
struct Stepped {
  double loss = 0;
  int64_t samples = 0;
};

/// What stands behind a Trainer. Callers hold `mutex`.
class Session {
 public:
  Session(GraphDef graph, const TrainerOptions& options, const std::filesystem::path& path);

  std::recursive_mutex mutex;
  Position position;
  /// The parameters after the best epoch so far of a fit with patience. Empty once that has returned.
  std::vector<Tensor> best;

  const Settings& settings() const { return settings_; }
  /// With its parameters brought from the device.
  Network& network() { return device_state_.to_host(), network_; }
  void check_export(const std::filesystem::path& path) const { network_.exports_as_onnx(path); }
  const GraphDef& model() const { return network_.model(); }
  ModelStats stats();
  /// Null unless it trains together with others.
  Ranks* ranks() const { return ranks_; }
  int rank() const { return ranks_ != nullptr ? ranks_->mpi.rank() : 0; }
  int rank_count() const { return ranks_ != nullptr ? ranks_->mpi.size() : 1; }

  /// Checks the shapes of a batch. Throws InputError.
  Signature signature_of(const Dataset& batch);
  /// Checks and converts all targets of `data`, which has batches of this signature.
  void conform_targets(Dataset& data, const Signature& signature) const;
  StagePointer compile(const Signature& signature) { return plans_.stage_for(training_purpose(), signature); }
  ModelSummary compile(const NamedShapes& shapes);

  Stepped step(const BatchSource& source);
  /// Makes the update for the batches that have accumulated, if any have.
  void flush();
  NamedTensors gradients(Dataset batch);
  Metrics evaluate(Dataset batch);

  void save(const std::filesystem::path& path);
  void restore(const std::filesystem::path& path);

 private:
  bool keeps_sums() const { return settings_.accumulate > 1 || ranks_ != nullptr; }
  Purpose training_purpose() const { return keeps_sums() ? Purpose::kAccumulate : Purpose::kStep; }
  /// Checks all of a batch, and converts its tensors to what plans read.
  Signature conform(Dataset& batch);
  std::vector<Tensor> run(Purpose purpose, const Signature& signature, const Dataset* batch, double scale);
  double finite_loss(const Tensor& result) const;
  void check_updates(const Tensor& failures);
  void clear_sums();
  void read_checkpoint(const std::filesystem::path& path);
  void join_ranks();
  void copy_from_first_rank();
  Stepped step_together(const BatchSource& source);
  /// The parameters and the optimizer's state, under a checkpoint's names and on the host.
  NamedTensors state();

  const Settings settings_;
  Network network_;
  const Objective objective_;
  StepCompiler plans_;
  DeviceState device_state_;
  Executor executor_;
  /// During a step, so that its plans are one run in a profile.
  std::optional<trace::Span>* step_span_ = nullptr;
  Ranks* const ranks_;
  /// Among the trainers that the ranks have made together.
  int64_t serial_ = 0;
  std::optional<Buckets> buckets_;
  /// Those that the optimizer does not use are empty.
  std::vector<std::array<Tensor, Slot::kCount>> slots_;
  /// By the types of the batch as it is given.
  std::unordered_map<Digest, Signature, Digest::Hash> signatures_;
};

History fit(Session& session, const Dataset& data, const FitOptions& options);
/// A batch at a time.
Metrics evaluate(Session& session, const Dataset& data);

}  // namespace hr::train
