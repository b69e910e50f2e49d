// Nodes that run in other processes. The flow says what goes to a worker and when; the Python package
// carries it there. Exported for the bindings, and not public.
#pragma once

#include <chrono>
#include <functional>

#include "flow/wiring.h"

namespace hr::flow {

/// The origin of a function that `FunctionPp::load` gave.
struct LibraryFunction {
  std::filesystem::path library;
  std::string name;
  Attributes parameters;
};

struct Request {
  int64_t id = 0;
  std::optional<Header> header;
  Messages values;
  /// If it could not be carried, why.
  std::exception_ptr error;
};

/// Each request gets one that is not a part, after its parts. They come in the requests' order.
struct Answer {
  bool is_part = false;
  /// Unless it is still the request's.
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
  virtual void run(const std::vector<Request>& requests, const std::function<void(Answer)>& on_answer) = 0;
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

/// What a worker is to record. Nothing if `recording` is 0.
struct Watch {
  uint64_t recording = 0;
  uint32_t switches = 0;
  int64_t room = 0;
};

/// One round trip, in nanoseconds of the steady clock. The two times in the middle are the worker's.
struct Exchange {
  int64_t asked, arrived, answered, heard;
  int64_t first_id, requests, bytes_sent, answers, bytes_received;
};

class Ledger;

/// Brings what one worker process reports into this one's profile and statistics.
class HR_API Link {
 public:
  explicit Link(std::shared_ptr<Ledger> ledger);
  /// For a further process of the same node.
  Link another() const;
  static Watch watch();
  void note(const Exchange& exchange, std::string_view report) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Called for each placed node when its flow is built. Throws ModelError.
using Launcher = std::function<WorkerMaker(const Placement&, const Link&)>;
HR_API void set_launcher(Launcher launcher);

class Service;

/// A worker's side: a flow that is fed under its parent's ids.
class HR_API Server {
 public:
  /// `label` names this process in a profile.
  Server(const FlowOperator& node, const FlowOptions& options, std::string label);
  void watch(const Watch& watch) const;
  void start() const;
  void accept(std::vector<Request> requests) const;
  /// Waits until all is answered, or until `patience` has passed and anything is, but never for long.
  std::vector<Answer> collect(std::chrono::duration<double> patience) const;
  /// The events and the counts since the last one.
  std::string report() const;
  /// Waits for the calls in progress, and tears down objects.
  void stop() const;

 private:
  std::shared_ptr<Service> service_;
};

/// A model as another process can open it: by its path, if `digest` is still right there, or by its bytes.
struct ModelRecipe {
  std::filesystem::path path;
  std::string digest, bytes;
  ModelOptions options;
};
/// Throws ModelError on a model whose state is bound to this process.
HR_API ModelRecipe recipe_of(const Model& model, bool may_use_path);
HR_API Model model_from(const ModelRecipe& recipe);

}  // namespace hr::flow
