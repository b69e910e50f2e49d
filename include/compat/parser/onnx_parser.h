#pragma once

#include "ge/ge_api_types.h"
#include "graph/graph.h"

namespace ge {

/// The keys of `options` are those of ir_option.
HR_API graphStatus aclgrphParseONNX(const char* path, const hr::compat::OptionMap& options, Graph& graph);
template <class Text>
graphStatus aclgrphParseONNX(const char* path, const std::map<Text, Text>& options, Graph& graph) {
  return aclgrphParseONNX(path, hr::compat::to_option_map(options), graph);
}
HR_API graphStatus aclgrphParseONNXFromMem(const char* bytes, size_t size,
                                           const hr::compat::OptionMap& options, Graph& graph);

}  // namespace ge
