// What headrace.dataflow needs besides the Graph Engine's API. Exported for the bindings, and not public.
#pragma once

#include <optional>

#include "flow_func/meta_multi_func.h"
#include "flow_graph/flow_graph.h"
#include "headrace/tensor.h"

namespace hr::compat {

/// The size of a message's user data.
constexpr size_t kUserBytes = 64;

/// A DataFlow message, behind each of the API's classes for one.
struct Envelope {
  enum Body : uint8_t { kEmpty, kTensor, kRaw, kList };

  ge::DataFlowInfo info;
  Body body = kEmpty;
  /// Raw bytes are one tensor of uint8.
  std::vector<Tensor> tensors = {};
  uint16_t type = 0;
  int32_t code = 0;
  /// Python gave a NumPy array, and should get one back.
  bool is_array = false;
  /// Why a node failed on it. Later functions are then not called, as they are for a code that was only set.
  std::string failure = {};
  /// Either chooses among the next node's instances. A share is from 0 to 1, by a balance config.
  std::optional<double> share = {};
  uint32_t route_label = 0;
};
using Envelopes = std::vector<Envelope>;

/// The ports of its process point that a function serves.
struct FunctionPorts {
  std::string name;
  std::vector<size_t> inputs, outputs;
  bool is_stream = false;
};

struct HostedFunctions {
  std::vector<FunctionPorts> ports;
  std::vector<FlowFunc::Registration> functions;
};

/// In place of a compile config.
HR_API void host_functions(ge::dflow::FunctionPp& point, HostedFunctions functions);

HR_API std::shared_ptr<FlowFunc::FlowMsg> wrapped(Envelope envelope);
HR_API Envelope unwrapped(const FlowFunc::FlowMsg& message);

HR_API ge::Status feed(ge::Session& session, uint32_t id, const std::vector<uint32_t>& indexes,
                       Envelopes inputs, int32_t timeout);
/// `outputs` is filled even if one of them has a code, which is then the status.
HR_API ge::Status fetch(ge::Session& session, uint32_t id, const std::vector<uint32_t>& indexes,
                        Envelopes& outputs, int32_t timeout);
/// Waits while the graph works off what it was fed, as the end of its session does.
HR_API ge::Status finish(ge::Session& session, uint32_t id);

}  // namespace hr::compat
