#pragma once

#include "exe_graph/runtime/tensor.h"

namespace ge {

inline constexpr const char* OPTION_EXEC_DEVICE_ID = "ge.exec.deviceId";
inline constexpr const char* OPTION_GRAPH_RUN_MODE = "ge.graphRunMode";
inline constexpr const char* OPTION_EXEC_PROFILING_MODE = "ge.exec.profilingMode";
inline constexpr const char* OPTION_EXEC_PROFILING_OPTIONS = "ge.exec.profilingOptions";

/// The keys of the ONNX parser.
namespace ir_option {
inline constexpr const char* INPUT_SHAPE = "input_shape";
inline constexpr const char* INPUT_DATA_NAMES = "input_data_names";
inline constexpr const char* INPUT_FORMAT = "input_format";
inline constexpr const char* OUT_NODES = "out_nodes";
inline constexpr const char* OUTPUT = "output";
}  // namespace ir_option

struct InputTensorInfo {
  uint32_t data_type = 0;
  std::vector<int64_t> dims;
  void* data = nullptr;
  int64_t length = 0;
};

enum MemoryType : int64_t { MEMORY_TYPE_DEFAULT, MEMORY_TYPE_P2P };

using RunAsyncCallback = std::function<void(Status, std::vector<Tensor>&)>;
using RunAsyncCallbackV2 = std::function<void(Status, std::vector<gert::Tensor>&)>;

}  // namespace ge

namespace hr::compat {

/// The older calls take maps of std::string.
template <class Text>
OptionMap to_option_map(const std::map<Text, Text>& options) {
  return {options.begin(), options.end()};
}

}  // namespace hr::compat
