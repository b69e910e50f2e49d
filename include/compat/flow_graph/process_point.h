#pragma once

#include "graph/graph.h"

namespace hr {
namespace compat {
struct ProcessPointState;
}
}  // namespace hr

namespace ge {
namespace dflow {

class FlowGraph;
using GraphBuilder = std::function<Graph()>;
using FlowGraphBuilder = std::function<FlowGraph()>;

enum class ProcessPointType { FUNCTION, GRAPH, INNER, FLOW_GRAPH, INVALID };

/// What a node runs. Copies refer to the same one, and a mistake in a setter fails `AddGraph`.
class HR_API ProcessPoint {
 public:
  // There is no move, so that none is ever without a state.
  ProcessPoint(const ProcessPoint&) = default;
  ProcessPoint& operator=(const ProcessPoint&) = default;

  ProcessPointType GetProcessPointType() const;
  const char* GetProcessPointName() const;
  const char* GetCompileConfig() const;

 protected:
  ProcessPoint(ProcessPointType type, const AscendString& name, GraphBuilder builder);
  void set_config(const AscendString& path);
  void set_parameter(const AscendString& name, hr::compat::AttrPointer value);
  void add_closure(const AscendString& key, const ProcessPoint& closure);

 private:
  friend struct hr::compat::Access;
  std::shared_ptr<hr::compat::ProcessPointState> state_;
};

/// Its builder is called once, by `ToGeGraph`.
class HR_API GraphPp : public ProcessPoint {
 public:
  GraphPp(const AscendString& name, GraphBuilder builder)
      : ProcessPoint(ProcessPointType::GRAPH, name, std::move(builder)) {}
  GraphPp& SetCompileConfig(const AscendString& json_path) {
    set_config(json_path);
    return *this;
  }
};

class HR_API FlowGraphPp : public ProcessPoint {
 public:
  FlowGraphPp(const AscendString& name, const FlowGraphBuilder& builder);
  FlowGraphPp& SetCompileConfig(const AscendString& json_path) {
    set_config(json_path);
    return *this;
  }
};

class HR_API FunctionPp : public ProcessPoint {
 public:
  explicit FunctionPp(const AscendString& name) : ProcessPoint(ProcessPointType::FUNCTION, name, {}) {}
  FunctionPp& SetCompileConfig(const AscendString& json_path) {
    set_config(json_path);
    return *this;
  }
  template <class T>
  FunctionPp& SetInitParam(const AscendString& name, const T& value) {
    hr::compat::Stored<T> stored = hr::compat::AttrStorage<T>::store(value);
    set_parameter(name, hr::compat::AttrPointer(&stored));
    return *this;
  }
  template <class T>
  FunctionPp& SetInitParam(const AscendString& name, std::initializer_list<T> values) {
    return SetInitParam(name, std::vector<T>(values));
  }
  /// A GraphPp or a FlowGraphPp, for `RunFlowModel(key, ...)`.
  FunctionPp& AddInvokedClosure(const AscendString& key, const ProcessPoint& closure) {
    add_closure(key, closure);
    return *this;
  }
};

}  // namespace dflow
}  // namespace ge
