#pragma once

// Programs use these without including them, since the Graph Engine's own headers bring them in.
#include <cstdio>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "exe_graph/runtime/tensor.h"

namespace ge {

constexpr const char* OPTION_EXEC_DEVICE_ID = "ge.exec.deviceId";
constexpr const char* OPTION_GRAPH_RUN_MODE = "ge.graphRunMode";
constexpr const char* OPTION_EXEC_PROFILING_MODE = "ge.exec.profilingMode";
constexpr const char* OPTION_EXEC_PROFILING_OPTIONS = "ge.exec.profilingOptions";

/// The keys of the parsers.
namespace ir_option {
constexpr const char* INPUT_SHAPE = "input_shape";
constexpr const char* INPUT_DATA_NAMES = "input_data_names";
constexpr const char* INPUT_FORMAT = "input_format";
constexpr const char* OUT_NODES = "out_nodes";
constexpr const char* OUTPUT = "output";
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

namespace hr {
namespace compat {

/// The older calls take maps of std::string.
template <class Text>
OptionMap to_option_map(const std::map<Text, Text>& options) {
  return {options.begin(), options.end()};
}

}  // namespace compat
}  // namespace hr
