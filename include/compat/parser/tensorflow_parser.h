#pragma once

#include "ge/ge_api_types.h"
#include "graph/graph.h"

namespace ge {

/// The file is a frozen graph. The keys of `options` are those of ir_option.
HR_API graphStatus aclgrphParseTensorFlow(const char* path, const hr::compat::OptionMap& options,
                                          Graph& graph);
inline graphStatus aclgrphParseTensorFlow(const char* path, Graph& graph) {
  return aclgrphParseTensorFlow(path, hr::compat::OptionMap(), graph);
}

}  // namespace ge
