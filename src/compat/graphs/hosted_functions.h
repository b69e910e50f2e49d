// DataFlow functions that are in the process already, such as Python's, and so need no workspace.
#pragma once

#include <string>
#include <vector>

#include "flow_func/meta_multi_func.h"
#include "flow_graph/process_point.h"

namespace hr::compat {

/// The ports of its process point that a function serves.
struct FunctionPorts {
  std::string name;
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
  /// It gets the inputs' queues, instead of one message from each.
  bool is_stream = false;
};

struct HostedFunctions {
  std::vector<FunctionPorts> ports;
  std::vector<FlowFunc::Registration> functions;
};

/// In place of a compile config. Exported for headrace.dataflow, and not public.
HR_API void host_functions(ge::dflow::FunctionPp& point, HostedFunctions functions);

}  // namespace hr::compat
