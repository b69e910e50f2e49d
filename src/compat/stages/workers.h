// What stands behind each stage of a DataFlow.
#pragma once

#include <deque>

#include "compat/stages/envelope.h"
#include "compat/graphs/served_graph.h"

namespace hr::compat {

/// What the nodes of one FlowGraph share.
struct FlowScope {
  struct Raised {
    int32_t code;
    uint64_t context;
    ge::DataFlowInfo info;
    const void* raiser;
  };
  FlowSettings settings;
  std::mutex mutex;
  /// The latest exceptions, of `raised` in all.
  std::deque<Raised> exceptions;
  uint64_t raised = 0;
};

class Worker {
 public:
  struct Place {
    std::string name;
    std::shared_ptr<FlowScope> scope;
    /// A node's functions each read at a stage of their own, and all write at the first one's.
    int stage, writing_stage;
    size_t inputs;
    /// Where its failures go.
    std::vector<size_t> outputs;
  };

  explicit Worker(Place place);
  virtual ~Worker() = default;
  void attach(flow::Channels& channels) { channels_ = &channels; }
  /// After all are attached, and before the first step.
  virtual void start() {}
  virtual void step() = 0;

  /// What one of several instances gets, in place of reading the queues itself.
  struct Handover {
    std::optional<Envelopes> inputs;
    std::function<void()> wait_for_earlier_sets;
  };
  void step_on(Handover& handover);

 protected:
  std::optional<Envelopes> take_set();
  /// Nothing if no set is ready, or if it had failed already and has been passed on.
  std::optional<Envelopes> take();
  void put(size_t output, Envelope envelope);
  void put_failure(const Envelope& failure, std::span<const size_t> outputs);
  trace::Span call_span(uint64_t id) const;

  const Place place_;
  std::vector<size_t> ports_;
  flow::Channels* channels_ = nullptr;
};

/// Passes on the packets that it `keeps`. Of any other, only a mark of the stream's end goes on.
std::unique_ptr<Worker> make_relay(Worker::Place place, std::function<bool(const flow::Tag&)> keeps);
std::unique_ptr<Worker> make_model_worker(Worker::Place place, std::shared_ptr<ServedGraph> graph);

/// Shares the sets out, and keeps their results in order.
std::unique_ptr<Worker> make_instances(Worker::Place place, std::vector<std::unique_ptr<Worker>> all,
                                       bool routes_by_load);

/// One message for each output. Empty or coded inputs give the like. Throws what the run throws.
Envelopes run_on_messages(ServedGraph& graph, const Envelopes& inputs);

/// What RunFlowModel calls. The timeout is in milliseconds, or -1.
using Closure = std::function<Envelopes(const Envelopes&, int32_t timeout)>;

/// What the functions of one instance of a node share.
struct FunctionNode {
  std::shared_ptr<const Point> point;
  size_t inputs;
  /// For each output of the process point, the node's.
  std::vector<size_t> outputs;
  std::string work_path;
  int32_t instance = 0, instances = 1, device = 0;
  std::map<std::string, Closure> closures;
  /// By their registrations' owner.
  std::map<const void*, std::shared_ptr<FlowFunc::MetaMultiFunc>> objects;
};

std::unique_ptr<Worker> make_function_worker(Worker::Place place, FunctionNode& node,
                                             FlowFunc::Registration function);

}  // namespace hr::compat
