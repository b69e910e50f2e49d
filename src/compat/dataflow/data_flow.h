// A FlowGraph in a session.
#pragma once

#include "compat/dataflow/deployment.h"
#include "compat/stages/workers.h"

namespace hr::compat {

/// A running FlowGraph, with all that its stages use.
struct Machinery {
  /// Cancels, waits for the calls in progress, and destroys the functions' objects while their contexts live.
  ~Machinery();
  /// Closures too, where a function may be waiting.
  void cancel();

  std::shared_ptr<flow::Channels> channels;
  std::vector<std::shared_ptr<Machinery>> closures;
  std::vector<std::unique_ptr<Worker>> workers;
  std::deque<FunctionNode> nodes;
  FlowSettings settings;

  /// No indexes means all. Gives the first message's id. Throws TimeoutError, InputError or Error.
  uint64_t feed(const std::vector<uint32_t>& indexes, Envelopes inputs, Timeout timeout) const;
  Envelopes fetch(const std::vector<uint32_t>& indexes, Timeout timeout) const;
};

/// Compiles its graphs, builds its functions, and starts it. `prefix` goes in front of its nodes' names.
std::shared_ptr<Machinery> assemble(const Snapshot& graph, const Options& options,
                                    const std::shared_ptr<SharedVariables>& variables,
                                    const Deployment& deployment, const std::string& prefix = "");

class DataFlow final : public Served {
 public:
  DataFlow(std::shared_ptr<const Snapshot> graph, Options options, std::shared_ptr<SharedVariables> variables)
      : graph_(std::move(graph)), options_(std::move(options)), variables_(std::move(variables)) {}

  void compile(const std::vector<TensorSpec>&) override { running(); }
  void build(const std::vector<TensorSpec>&) override { running(); }
  /// Lets it work off what it was fed. What nobody has fetched is thrown away.
  void finish();
  void close() override;
  /// Assembles it at the first call.
  std::shared_ptr<Machinery> running();

 private:
  const std::shared_ptr<const Snapshot> graph_;
  const Options options_;
  const std::shared_ptr<SharedVariables> variables_;
  std::mutex mutex_;
  std::shared_ptr<Machinery> machinery_;
  bool is_closed_ = false;
};

}  // namespace hr::compat
