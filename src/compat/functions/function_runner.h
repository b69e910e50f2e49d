// A user's function as a stage.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "compat/graphs/operator_state.h"
#include "compat/stages/dataflow_stage.h"
#include "flow_func/meta_multi_func.h"

namespace hr::compat {

/// A graph or a flow that a function may call with RunFlowModel. The timeout is in milliseconds, or -1.
using Closure = std::function<Envelopes(const Envelopes& inputs, int32_t timeout)>;

/// What the functions of one instance of a node share.
struct NodeInstance {
  std::shared_ptr<const ProcessPointState> point;
  size_t input_count = 0;
  /// For each output of the process point, the node's.
  std::vector<size_t> outputs;
  /// What the workspace's build released.
  std::string work_path;
  int32_t id = 0;
  int32_t instance_count = 1;
  int32_t device = 0;
  std::map<std::string, Closure> closures;
  /// The user's objects, by their registrations' owner.
  std::map<const void*, std::shared_ptr<FlowFunc::MetaMultiFunc>> objects;
};

/// The runner is also the function's context, so `node.objects` must be destroyed before it.
std::unique_ptr<DataFlowStage> make_function_runner(StageWiring wiring, NodeInstance& node,
                                                    FlowFunc::Registration function);

}  // namespace hr::compat
