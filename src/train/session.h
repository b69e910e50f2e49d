#pragma once

#include <mutex>

#include "train/buckets.h"
#include "train/dataset.h"
#include "train/device_state.h"
#include "train/ranks.h"
#include "train/state_bounds.h"
#include "train/step_compiler.h"
#include "train/tally.h"
#include "train/turn_lock.h"

namespace hr::train {

/// How far training has come. A checkpoint holds all of it.
struct Position {
  uint64_t seed = 0;
  /// Batches draw random numbers, and updates follow the schedule.
  int64_t batches = 0, updates = 0;
  /// What the sums of the gradients hold.
  int64_t pending_batches = 0, pending_samples = 0;
  /// The same in terms of the loss that are not ignored, over the terms of a sample in the first of those
  /// batches.
  double pending_weight = 0, terms_per_sample = 0;
  /// Whole epochs, and of the present one its samples so far, their loss, and how many it has in all.
  int64_t epochs = 0, samples_done = 0, samples = 0;
  double loss_so_far = 0;
  /// How many samples the ignored labels among them come to.
  double ignored_so_far = 0;
  /// Of the best epoch, and the epochs since.
  double best_loss = 0;
  int64_t stale_epochs = 0;
};

/// Gives this rank's part of a batch, unless the batch has too few samples for all.
using BatchSource = std::function<std::optional<Dataset>()>;

/// Over all ranks.
struct Stepped {
  double loss = 0;
  int64_t samples = 0;
  /// How many samples the ignored labels among them come to.
  double ignored = 0;
};

/// What an output has been trained on. The default loss follows it, so that no batch can change that.
enum class TargetValues : uint8_t { kUnknown, kBinary, kAny };

/// What stands behind a Trainer. Callers hold `mutex`.
class Session {
 public:
  Session(GraphDef graph, const TrainerOptions& options, const std::filesystem::path& path);

  TurnLock mutex;
  Position position;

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
  StagePointer compile(const Signature& signature) { return stage_for(training_purpose(), signature); }
  ModelSummary compile(const NamedShapes& shapes);

  /// If it throws, nothing has changed.
  Stepped step(const BatchSource& source);
  /// Makes the update for the batches that have accumulated, if any have.
  void flush();
  NamedTensors gradients(Dataset batch);
  /// Its part of the metrics of `whole`.
  Metrics evaluate(Dataset batch, const Tally& whole);

  /// A fit with patience keeps the weights of its best epoch so far, until it returns.
  bool has_best() const { return !best_.empty(); }
  void keep_as_best();
  void go_back_to_best();
  void forget_best();

  void save(const std::filesystem::path& path);
  void restore(const std::filesystem::path& path);

 private:
  /// What a run is told besides its batch. See Control.
  struct Controls {
    double scale = 1, norm_limit = INFINITY;
    std::vector<double> shares = {};
    ir::Coefficients coefficients = {};
  };
  /// All that may fail or take long before an update.
  struct Update {
    ir::Coefficients coefficients;
    /// If it is made from sums.
    StagePointer stage = {};
  };
  /// One step's.
  struct Work {
    std::optional<Dataset> batch;
    Signature signature;
    /// Of this rank's batch, and of all ranks'.
    Tally own, all;
    /// Unless the batch only accumulates.
    std::optional<Update> update;
  };
  struct Backup;

  bool keeps_sums() const { return settings_.accumulate > 1 || ranks_ != nullptr; }
  Purpose training_purpose() const { return keeps_sums() ? Purpose::kAccumulate : Purpose::kStep; }
  bool is_binary(size_t output, bool in_batch) const;
  /// Checks all of a batch, and converts its tensors to what plans read.
  Signature conform(Dataset& batch);
  StagePointer stage_for(Purpose purpose, const Signature& signature);
  std::vector<Tensor> run(Purpose purpose, const StagePointer& stage, const Dataset* batch,
                          const Controls& controls);
  void change_constants(const NamedTensors& values);
  void read_checkpoint(const std::filesystem::path& path);

  Work prepare(const BatchSource& source);
  Update next_update();
  double train_on(const Work& work);
  /// These give the loss. If the norm of the gradients is past the limit, they give none and change nothing.
  std::optional<double> take_batch(const Work& work, double norm_limit);
  std::optional<double> run_batch(const Work& work, double norm_limit);
  std::optional<double> run_batch_together(const Work& work, double norm_limit);
  void apply_sums(const Update& update, bool may_fail);
  Position position_after(const Tally& batch) const;
  double batch_scale(const Tally& batch) const;
  double scale_of_sums(const Position& at) const;
  double finite_loss(const Tensor& result) const;
  void check_updates(const Tensor& flags, int64_t batch);
  void clear_sums();
  /// The bounds after `change`, if they show that it cannot fail.
  std::optional<StateBounds> safe_bounds(const std::function<StateBounds(StateBounds)>& change);
  Backup back_up();
  void go_back_to(const Backup& backup);

  void join_ranks();
  void copy_from_first_rank();
  NamedTensors first_ranks_constants(const NamedTensors& own) const;
  Work prepare_together(const BatchSource& source);
  /// The parameters and the optimizer's state, under a checkpoint's names and on the host.
  NamedTensors state();

  const Settings settings_;
  Network network_;
  const Objective objective_;
  const std::filesystem::path path_;
  std::unique_ptr<StepCompiler> plans_;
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
  StateBounds bounds_;
  /// For each output.
  std::vector<TargetValues> target_values_;
  /// The parameters after the best epoch, and the constants that a checkpoint had changed by then.
  std::vector<Tensor> best_;
  NamedTensors best_constants_;
  /// By the types of the batch as it is given.
  std::unordered_map<Digest, Signature, Digest::Hash> signatures_;
};

History fit(Session& session, const Dataset& data, const FitOptions& options);
/// A batch at a time.
Metrics evaluate(Session& session, const Dataset& data);

}  // namespace hr::train
