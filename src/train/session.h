#pragma once

#include <array>
#include <cmath>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/trace.h"
#include "plan/executor.h"
#include "train/checkpoint.h"
#include "train/dataset.h"
#include "train/device_state.h"
#include "train/distributed/gradient_buckets.h"
#include "train/distributed/process_group.h"
#include "train/loss_counts.h"
#include "train/position.h"
#include "train/session_mutex.h"
#include "train/state_bounds.h"
#include "train/step/step_compiler.h"

namespace hr::train {

/// Gives this rank's part of a batch, or nothing if the batch has too few samples for all ranks.
using BatchSource = std::function<std::optional<Dataset>()>;

/// Over all ranks.
struct StepResult {
  double loss = 0;
  int64_t samples = 0;
  /// How many samples the ignored labels among them come to.
  double ignored_samples = 0;
};

/// The state behind a Trainer. Callers hold `mutex`. Its parts are in the files session*.cc.
class Session {
 public:
  Session(GraphDef graph, const TrainerOptions& options, const std::filesystem::path& path);

  SessionMutex mutex;
  Position position;
  DataDescription description;

  const Settings& settings() const { return settings_; }
  const GraphDef& model() const { return network_.model(); }
  /// With its parameters brought back from the device.
  Network& network();
  void check_export(const std::filesystem::path& path) const { network_.check_export(path); }
  ModelStats stats();
  /// Null unless it trains together with other ranks.
  ProcessGroup* group() const { return group_; }
  int rank() const { return group_ != nullptr ? group_->mpi.rank() : 0; }
  int rank_count() const { return group_ != nullptr ? group_->mpi.size() : 1; }

  /// Checks the shapes of a batch. Throws InputError.
  BatchSignature signature_of(const Dataset& batch);
  /// Checks and converts all targets of `data`, whose batches have this signature.
  void conform_targets(Dataset& data, const BatchSignature& signature) const;
  StagePointer compile(const BatchSignature& signature) { return stage_for(training_plan(), signature); }
  ModelSummary compile(const NamedShapes& shapes);

  /// If it throws, nothing has changed.
  StepResult step(const BatchSource& source);
  /// Makes the update for the batches that have accumulated, if any have.
  void flush();
  NamedTensors gradients(Dataset batch);
  /// The batch's part of the metrics of `whole`.
  Metrics evaluate(Dataset batch, const LossCounts& whole);
  /// Among those metrics, for one of the signature's targets.
  std::string accuracy_name(const Target& target, const BatchSignature& signature) const;

  // A fit with patience keeps the weights of its best epoch so far, until it returns.
  bool has_best() const { return !best_.parameters.empty(); }
  void keep_as_best();
  void restore_best();
  void forget_best();

  void save(const std::filesystem::path& path);
  void restore(const std::filesystem::path& path);

 private:
  /// What a plan is told besides its batch. See Control.
  struct Controls {
    double scale = 1;
    double norm_limit = INFINITY;
    std::vector<double> shares = {};
    ir::Coefficients coefficients = {};
  };
  /// All that may fail or take long before an update.
  struct PreparedUpdate {
    ir::Coefficients coefficients;
    /// Only if the update is made from sums.
    StagePointer stage = {};
  };
  struct PreparedStep {
    std::optional<Dataset> batch;
    BatchSignature signature;
    /// Of this rank's batch.
    LossCounts local_counts;
    /// Of all ranks' batches.
    LossCounts global_counts;
    /// Nothing if the batch only accumulates.
    std::optional<PreparedUpdate> update;
  };
  struct BestEpoch {
    std::vector<Tensor> parameters;
    /// Those that a checkpoint had changed by then.
    NamedTensors constants;
  };
  struct Backup;
  using Slots = std::array<Tensor, OptimizerSlot::kCount>;

  // session.cc
  void allocate_slots();
  void mirror_state_on_device();
  bool keeps_sums() const { return settings_.accumulate > 1 || group_ != nullptr; }
  PlanKind training_plan() const { return keeps_sums() ? PlanKind::kAccumulate : PlanKind::kStep; }
  bool has_binary_targets(size_t output, bool is_batch_binary) const;
  BatchSignature make_signature(const Dataset& batch) const;
  /// Checks all of a batch, and converts its tensors to what plans read.
  BatchSignature conform(Dataset& batch);
  StagePointer stage_for(PlanKind kind, const BatchSignature& signature);
  std::vector<Tensor> run(PlanKind kind, const StagePointer& stage, const Dataset* batch,
                          const Controls& controls);
  void change_constants(const NamedTensors& values);

  // session_step.cc
  PreparedStep prepare_step(const BatchSource& source);
  PreparedUpdate prepare_update();
  double train_atomically(const PreparedStep& step);
  double train_on_huge_gradients(const PreparedStep& step, const Backup& backup);
  /// These three return the loss. If the gradients' norm is over the limit, they return nothing and change
  /// nothing. Only the first advances the position.
  std::optional<double> train_batch(const PreparedStep& step, double norm_limit);
  std::optional<double> run_batch(const PreparedStep& step, double norm_limit);
  std::optional<double> run_batch_distributed(const PreparedStep& step, double norm_limit);
  void apply_sums(const PreparedUpdate& update, bool may_fail);
  void clear_sums();
  Position position_after(const LossCounts& batch) const;
  double scale_of_batch(const LossCounts& batch) const;
  double scale_of_sums(const Position& at) const;
  void check_updates(const Tensor& flags, int64_t batch_number) const;
  StateBounds measure_bounds();
  /// The bounds after `change`, if they show that it cannot fail.
  std::optional<StateBounds> safe_bounds_after(const std::function<StateBounds(StateBounds)>& change);
  Backup back_up();
  void roll_back(const Backup& backup);

  // session_checkpoint.cc
  /// The parameters and the optimizer's state, on the host and under a checkpoint's names. Not copies.
  NamedTensors state();
  void adopt(Checkpoint checkpoint);
  void restore_locally(const std::filesystem::path& path);

  // session_distributed.cc
  void join_group();
  void broadcast_state();
  NamedTensors broadcast_constants(const NamedTensors& local) const;
  void restore_distributed(const std::filesystem::path& path);
  PreparedStep prepare_step_distributed(const BatchSource& source);

  const Settings settings_;
  Network network_;
  const Objective objective_;
  const std::filesystem::path path_;
  std::unique_ptr<StepCompiler> plans_;
  DeviceState device_state_;
  Executor executor_;
  /// Set during a step, so that all its plans are one run in a profile.
  std::optional<trace::Span>* step_span_ = nullptr;
  ProcessGroup* const group_;
  /// Its number among the trainers that the ranks have made together.
  int64_t serial_ = 0;
  std::optional<GradientBuckets> buckets_;
  /// For each trained weight. Slots that the optimizer does not use are empty.
  std::vector<Slots> slots_;
  StateBounds bounds_;
  /// For each output.
  std::vector<TargetValues> target_values_;
  BestEpoch best_;
  /// By the types of the batch as it is given.
  std::unordered_map<Digest, BatchSignature, Digest::Hash> signatures_;
};

}  // namespace hr::train
