#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "headrace/export.h"
#include "headrace/function.h"
#include "headrace/model.h"

namespace hr {

class FlowGraph;
namespace flow {
struct Operator;
struct Access;
}  // namespace flow

/// A model as a process point. Its inputs and outputs are the node's, in order.
class HR_API GraphPp {
 public:
  GraphPp(Model model) : model_(std::move(model)) {}
  explicit GraphPp(const std::filesystem::path& path, const ModelOptions& options = {})
      : model_(path, options) {}
  explicit GraphPp(const Graph& graph, const ModelOptions& options = {}) : model_(graph, options) {}
  const Model& model() const { return model_; }

 private:
  Model model_;
};

/// Invisible batching: waiting messages are joined along axis 0, run once and split again.
struct Batch {
  /// In messages.
  int64_t max_size = 0;
  /// How long to wait for more. At 0, it takes what is waiting.
  double timeout_ms = 0;
  /// With this, messages of similar size are padded to one shape. Without, unequal shapes run apart.
  std::optional<double> pad;
};

/// A window of `size` messages, stacked on a new first axis.
struct CountBatch {
  int64_t size = 0;
  /// How far each window starts after the one before; `size` by default.
  std::optional<int64_t> stride;
  /// How long a part-filled window waits, from its first new member.
  std::optional<double> timeout_ms;
  /// Whether a short window is filled up with zeros.
  bool pad = false;
};

/// A window that closes once its members' time stamps cover `span`, or without one, only at a mark.
struct TimeBatch {
  std::optional<int64_t> span;
  /// Members are joined along this axis, or else stacked on a new first one.
  std::optional<int64_t> axis;
};

using Window = std::variant<std::monostate, CountBatch, TimeBatch>;

enum class Overflow { kBlock, kDropOldest };

/// Where a node's replicas run. The Python package starts the workers, so without it only kThread is there.
enum class Where { kThread, kProcess, kRay };

struct NodeOptions {
  std::string name;
  /// 1 by default, or as many as the model or the nested flow has.
  std::optional<size_t> outputs;
  std::optional<Batch> batch;
  /// Over all inputs together.
  Window window;
  /// One per input, for inputs that come from independent ports: the n-th window or message of each
  /// makes the n-th call.
  std::vector<Window> input_windows;
  /// Whether the node gets all parts of one message as a list.
  bool gather = false;
  int replicas = 1;
  /// Of the node's input queues; the flow's by default.
  std::optional<int64_t> queue_depth;
  Overflow overflow = Overflow::kBlock;
  Where place = Where::kThread;
  /// How often a message is tried again after its worker has died. 2 by default.
  std::optional<int> retries;
  /// What each replica asks of a Ray cluster: "CPU", "GPU", "memory" in bytes, or a resource of its own.
  std::map<std::string, double> resources;
};

/// Something that can be wired to a node's input: a FlowData, a FlowNode, or one output of a node. A
/// node with several outputs stands for all of them.
class HR_API FlowOperator {
 public:
  size_t size() const;
  FlowOperator operator[](size_t output) const;

 protected:
  explicit FlowOperator(std::shared_ptr<flow::Operator> target) : operator_(std::move(target)) {}
  friend struct flow::Access;

  std::shared_ptr<flow::Operator> operator_;
  std::optional<size_t> port_;
};

/// An input of a flow.
class HR_API FlowData : public FlowOperator {
 public:
  explicit FlowData(std::string name);
};

class HR_API FlowNode : public FlowOperator {
 public:
  explicit FlowNode(FunctionPp function, NodeOptions options = {});
  explicit FlowNode(const GraphPp& model, NodeOptions options = {});
  /// Copies the wiring of `nested` into whatever flow this node joins.
  explicit FlowNode(const FlowGraph& nested, NodeOptions options = {});

  /// Wires the node, which can be done once, and gives its outputs.
  FlowOperator wire(const std::vector<FlowOperator>& inputs);
  template <class... Inputs>
  FlowOperator operator()(const Inputs&... inputs) {
    return wire({inputs...});
  }
};

}  // namespace hr
