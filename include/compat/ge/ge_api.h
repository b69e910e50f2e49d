// The Graph Engine's API. docs/graph-engine.md says where Headrace differs.
#pragma once

#include "ge/ge_api_types.h"
#include "ge/ge_data_flow_api.h"
#include "ge/ge_graph_compile_summary.h"
#include "graph/graph.h"

namespace hr {
namespace compat {
class SessionState;
}
}  // namespace hr

namespace ge {

HR_API Status GEInitialize(const hr::compat::OptionMap& options);
template <class Text>
Status GEInitialize(const std::map<Text, Text>& options) {
  return GEInitialize(hr::compat::to_option_map(options));
}
/// Ends every session, and writes the profile that the options asked for.
HR_API Status GEFinalize();

/// The cause of this thread's last failure.
HR_API AscendString GEGetErrorMsgV2();
HR_API AscendString GEGetWarningMsgV2();
inline std::string GEGetErrorMsg() { return GEGetErrorMsgV2().GetString(); }
inline std::string GEGetWarningMsg() { return GEGetWarningMsgV2().GetString(); }

/// Any thread may call it. Each step from compiling to running does the earlier ones if need be.
class HR_API Session {
  using Options = hr::compat::OptionMap;
  using Indexes = std::vector<uint32_t>;

 public:
  /// It may be made before `GEInitialize`. If an option is bad, it warns, and every later call fails with the
  /// same cause.
  explicit Session(const Options& options);
  template <class Text>
  explicit Session(const std::map<Text, Text>& options) : Session(hr::compat::to_option_map(options)) {}
  /// Waits for the runs in flight.
  virtual ~Session();
  // Not const, so that options in braces cannot be read as a session to copy.
  Session(Session&) = delete;
  Session& operator=(const Session&) = delete;

  uint64_t GetSessionId() const;

  /// Takes a copy of the graph.
  Status AddGraph(uint32_t id, const Graph& graph, const Options& options = {});
  template <class Text>
  Status AddGraph(uint32_t id, const Graph& graph, const std::map<Text, Text>& options) {
    return AddGraph(id, graph, hr::compat::to_option_map(options));
  }
  Status AddGraphWithCopy(uint32_t id, const Graph& graph, const Options& options = {}) {
    return AddGraph(id, graph, options);
  }
  template <class Text>
  Status AddGraphWithCopy(uint32_t id, const Graph& graph, const std::map<Text, Text>& options) {
    return AddGraph(id, graph, options);
  }
  Status RemoveGraph(uint32_t id);
  /// Nothing makes a compiled graph stale, so this is true only for an unknown id.
  bool IsGraphNeedRebuild(uint32_t id);

  /// `inputs` give the types and shapes to compile for.
  Status CompileGraph(uint32_t id, const std::vector<Tensor>& inputs = {});
  Status LoadGraph(uint32_t id, const Options& options, void* stream) const;
  template <class Text>
  Status LoadGraph(uint32_t id, const std::map<Text, Text>& options, void* stream) const {
    return LoadGraph(id, hr::compat::to_option_map(options), stream);
  }
  /// Compiles and loads.
  Status BuildGraph(uint32_t id, const std::vector<Tensor>& inputs);
  Status BuildGraph(uint32_t id, const std::vector<InputTensorInfo>& inputs);
  Status BuildGraph(uint32_t id, std::initializer_list<Tensor> inputs) {
    return BuildGraph(id, std::vector<Tensor>(inputs));
  }
  /// Null on failure.
  CompiledGraphSummaryPtr GetCompiledGraphSummary(uint32_t id);

  Status RunGraph(uint32_t id, const std::vector<Tensor>& inputs, std::vector<Tensor>& outputs);
  /// Copies the inputs. The callback is called once, on a refusal too.
  Status RunGraphAsync(uint32_t id, const std::vector<Tensor>& inputs, RunAsyncCallback callback);
  /// Reads the inputs and writes the outputs when the stream gets to it. Outputs without memory are given
  /// some.
  Status RunGraphWithStreamAsync(uint32_t id, void* stream, const std::vector<Tensor>& inputs,
                                 std::vector<Tensor>& outputs);
  Status ExecuteGraphWithStreamAsync(uint32_t id, void* stream, const std::vector<gert::Tensor>& inputs,
                                     std::vector<gert::Tensor>& outputs);

  /// Gives copies. Without names, it gives all variables in the order of their names.
  Status GetVariables(const std::vector<AscendString>& names, std::vector<Tensor>& values);
  template <class Text>
  Status GetVariables(const std::vector<Text>& names, std::vector<Tensor>& values) {
    return GetVariables(std::vector<AscendString>(names.begin(), names.end()), values);
  }

  /// Gives a static graph the memory for its intermediate values.
  Status UpdateGraphFeatureMemoryBase(uint32_t id, const void* memory, size_t size);
  Status UpdateGraphRefreshableFeatureMemoryBase(uint32_t id, const void* memory, size_t size) {
    return UpdateGraphFeatureMemoryBase(id, memory, size);
  }
  /// The fixed part has no bytes, so any memory will do.
  Status SetGraphFixedFeatureMemoryBase(uint32_t id, const void* memory, size_t size);
  Status SetGraphFixedFeatureMemoryBaseWithType(uint32_t id, MemoryType, const void* memory, size_t size) {
    return SetGraphFixedFeatureMemoryBase(id, memory, size);
  }
  /// Gives UNSUPPORTED: packed weights are Headrace's own.
  Status SetGraphConstMemoryBase(uint32_t id, const void* memory, size_t size);

  /// Timeouts are milliseconds, or -1. A call that times out has fed or taken nothing. No indexes means all.
  Status FeedDataFlowGraph(uint32_t id, const Indexes& indexes, const std::vector<Tensor>& inputs,
                           const DataFlowInfo& info, int32_t timeout);
  Status FeedDataFlowGraph(uint32_t id, const Indexes& indexes, const std::vector<FlowMsgPtr>& inputs,
                           int32_t timeout);
  Status FeedRawData(uint32_t id, const std::vector<RawData>& pieces, uint32_t index,
                     const DataFlowInfo& info, int32_t timeout);
  /// If a message has a code, that is the status.
  Status FetchDataFlowGraph(uint32_t id, const Indexes& indexes, std::vector<Tensor>& outputs,
                            DataFlowInfo& info, int32_t timeout);
  Status FetchDataFlowGraph(uint32_t id, const Indexes& indexes, std::vector<FlowMsgPtr>& outputs,
                            int32_t timeout);

  Status FeedDataFlowGraph(uint32_t id, const std::vector<Tensor>& inputs, const DataFlowInfo& info,
                           int32_t timeout) {
    return FeedDataFlowGraph(id, {}, inputs, info, timeout);
  }
  Status FeedDataFlowGraph(uint32_t id, const std::vector<FlowMsgPtr>& inputs, int32_t timeout) {
    return FeedDataFlowGraph(id, Indexes(), inputs, timeout);
  }
  Status FetchDataFlowGraph(uint32_t id, std::vector<Tensor>& outputs, DataFlowInfo& info, int32_t timeout) {
    return FetchDataFlowGraph(id, {}, outputs, info, timeout);
  }
  Status FetchDataFlowGraph(uint32_t id, std::vector<FlowMsgPtr>& outputs, int32_t timeout) {
    return FetchDataFlowGraph(id, Indexes(), outputs, timeout);
  }

 protected:
  friend struct hr::compat::Access;
  std::shared_ptr<hr::compat::SessionState> state_;
};

}  // namespace ge
