// Nodes that run in other processes. The flow says what goes to a worker and when; the Python package
// carries it there. Exported for the bindings, and not public.
#pragma once

#include <chrono>
#include <exception>
#include <filesystem>
#include <functional>
#include <string_view>

#include "flow/layout/wiring.h"

namespace hr::flow {

/// The origin of a function that `FunctionPp::load` gave.
struct LibraryFunction {
  std::filesystem::path library;
  std::string name;
  Attributes parameters;
};

/// One message on its way to a worker.
struct WorkerInput {
  int64_t id = 0;
  std::optional<Header> header;
  Messages values;
  /// If it could not be carried, why.
  std::exception_ptr error;
};

/// Each input gets one that is not a part, after its parts. They come in the inputs' order.
struct WorkerAnswer {
  bool is_part = false;
  /// Unless it is still the input's.
  std::optional<Header> header;
  Messages values;
  std::exception_ptr error;
  /// Where that arose, if not in the placed node itself.
  std::string node;
};

/// One replica. It is made, used and destroyed on one thread.
class Worker {
 public:
  virtual ~Worker() = default;
  /// Answers all, whatever becomes of the process behind it. It throws only if the flow is cancelled.
  virtual void run(const std::vector<WorkerInput>& inputs,
                   const std::function<void(WorkerAnswer)>& on_answer) = 0;
  /// From within `on_answer`: nobody wants the rest, so a generator is to stop. Its last answer still comes.
  virtual void abandon() = 0;
};
using WorkerMaker = std::function<std::shared_ptr<Worker>()>;

/// What a node's workers are to run.
struct Placement {
  /// Its options hold the place, the replicas, the retries and the resources.
  Operator node;
  size_t inputs = 0;
  int64_t queue_depth = 0;
  /// Each one's share of this machine.
  int threads = 1;
  std::filesystem::path cache_dir;
  std::string key;
};

/// What a worker is to record. Nothing if `id` is 0.
struct Recording {
  uint64_t id = 0;
  uint32_t switches = 0;
  int64_t room = 0;
};

/// One round trip, in nanoseconds of the steady clock. The two times in the middle are the worker's.
struct RoundTrip {
  int64_t asked;
  int64_t arrived;
  int64_t answered;
  int64_t heard;
  int64_t first_id;
  int64_t inputs;
  int64_t bytes_sent;
  int64_t answers;
  int64_t bytes_received;
};

class WorkerStats;

/// Brings what one worker process reports into this one's profile and statistics.
class HR_API WorkerLink {
 public:
  explicit WorkerLink(std::shared_ptr<WorkerStats> stats);
  /// For a further process of the same node.
  WorkerLink another() const;
  static Recording current_recording();
  void note(const RoundTrip& trip, std::string_view report) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Called for each placed node when its flow is built. Throws ModelError.
using Launcher = std::function<WorkerMaker(const Placement&, const WorkerLink&)>;
HR_API void set_launcher(Launcher launcher);

class WorkerScheduler;

/// A worker's side: a flow that is fed under its parent's ids.
class HR_API WorkerFlow {
 public:
  /// `label` names this process in a profile.
  WorkerFlow(const FlowOperator& node, const FlowOptions& options, std::string label);
  void record(const Recording& recording) const;
  void start() const;
  void accept(std::vector<WorkerInput> inputs) const;
  /// Stops the generator that works on what was last accepted.
  void abandon() const;
  /// Waits until all is answered, or until `linger` has passed and anything is, but never for long.
  std::vector<WorkerAnswer> collect(std::chrono::duration<double> linger) const;
  /// The events and the counts since the last one.
  std::string report() const;
  /// Waits for the calls in progress, and tears down objects.
  void stop() const;

 private:
  std::shared_ptr<WorkerScheduler> scheduler_;
};

/// A model as another process can open it: by its path, if `digest` is still right there, or by its bytes.
struct ModelRecipe {
  std::filesystem::path path;
  std::string digest;
  std::string bytes;
  ModelOptions options;
};
/// Throws ModelError on a model whose state is bound to this process.
HR_API ModelRecipe recipe_of(const Model& model, bool may_use_path);
HR_API Model model_from(const ModelRecipe& recipe);

}  // namespace hr::flow
