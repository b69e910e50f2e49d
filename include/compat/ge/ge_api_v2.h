// The second version of the API. It is the first with another tensor, and the two share their state.
#pragma once

#include "ge/ge_api.h"

namespace ge {

inline Status GEInitializeV2(const hr::compat::OptionMap& options) { return GEInitialize(options); }
inline Status GEFinalizeV2() { return GEFinalize(); }
inline AscendString GEGetErrorMsgV3() { return GEGetErrorMsgV2(); }
inline AscendString GEGetWarningMsgV3() { return GEGetWarningMsgV2(); }

class HR_API GeSession : public Session {
 public:
  using Session::Session;

  Status AddGraphClone(uint32_t id, const Graph& graph, const hr::compat::OptionMap& options = {}) {
    return AddGraph(id, graph, options);
  }
  Status RunGraph(uint32_t id, const std::vector<gert::Tensor>& inputs, std::vector<gert::Tensor>& outputs);
  Status RunGraphAsync(uint32_t id, const std::vector<gert::Tensor>& inputs, RunAsyncCallbackV2 callback);
  Status RunGraphWithStreamAsync(uint32_t id, void* stream, const std::vector<gert::Tensor>& inputs,
                                 std::vector<gert::Tensor>& outputs) {
    return ExecuteGraphWithStreamAsync(id, stream, inputs, outputs);
  }
};

}  // namespace ge
