#pragma once

#include "ge/ge_api_types.h"
#include "graph/graph.h"

namespace ge {

/// The keys of `options` are those of ir_option.
HR_API graphStatus aclgrphParseONNX(const char* path, const hr::compat::OptionMap& options, Graph& graph);
HR_API graphStatus aclgrphParseONNXFromMem(const char* bytes, size_t size,
                                           const hr::compat::OptionMap& options, Graph& graph);

}  // namespace ge
