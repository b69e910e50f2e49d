// A flow as the user wired it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "headrace/flow.h"

namespace hr::flow {

inline constexpr int kMaxReplicas = 1024;

struct ItemSource;

/// One output of an operator.
struct Port {
  std::shared_ptr<Operator> target;
  size_t index;
};

struct Wiring {
  std::vector<std::shared_ptr<Operator>> inputs;
  std::vector<Port> outputs;
  int64_t queue_depth;
};

/// A FlowData, which has no process point, or a FlowNode.
struct Operator {
  std::variant<std::monostate, FunctionPp, Model, std::shared_ptr<const Wiring>> point;
  NodeOptions options;
  size_t outputs = 1;
  /// Counts up in the order of creation.
  uint64_t serial = 0;
  std::vector<Port> inputs;

  bool is_data() const { return std::holds_alternative<std::monostate>(point); }
  /// Before it is made unique.
  std::string name() const;
};

/// The flow layer's way into the public classes.
struct Access {
  static std::vector<Port> ports_of(const std::vector<FlowOperator>& operators);
  static const std::shared_ptr<Operator>& operator_of(const FlowOperator& handle) { return handle.operator_; }
  static FlowGraph::Mapping map(FlowGraph& flow, ItemSource source);
  static Frontend& frontend_of(const FlowGraph& flow) { return *flow.frontend_; }
  static ResultFuture future_of(std::shared_ptr<Request> request) { return ResultFuture(std::move(request)); }
  static Messages& values_of(Result& result) { return result.values_; }
  static const Messages& values_of(const Result& result) { return result.values_; }
  static const std::shared_ptr<const Wiring>& wiring_of(const FlowGraph& flow) { return flow.wiring_; }
};

/// All that `wiring`'s outputs depend on, each after what it reads. Throws ModelError on a cycle.
HR_API std::vector<std::shared_ptr<Operator>> operators_in_order(const Wiring& wiring);

Wiring make_wiring(const std::vector<FlowOperator>& outputs, const FlowOptions& options);

}  // namespace hr::flow
