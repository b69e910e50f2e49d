#pragma once

#include <cstdint>

#include "acl/error_codes.h"

namespace ge {

using Status = uint32_t;
using graphStatus = uint32_t;

inline constexpr Status SUCCESS = 0;
inline constexpr Status FAILED = 0xFFFFFFFF;
inline constexpr graphStatus GRAPH_SUCCESS = 0;
inline constexpr graphStatus GRAPH_FAILED = 0xFFFFFFFF;
inline constexpr graphStatus GRAPH_PARAM_INVALID = 50331649;

inline constexpr Status MEMALLOC_FAILED = 1343225856;
inline constexpr Status PARAM_INVALID = 1343225857;
inline constexpr Status INTERNAL_ERROR = 1343225860;
inline constexpr Status END_OF_SEQUENCE = 1343225863;
inline constexpr Status PATH_INVALID = 1343225864;
inline constexpr Status UNSUPPORTED = 1343225956;
inline constexpr Status OUT_OF_MEMORY = 1343225957;
inline constexpr Status GE_CLI_INIT_FAILED = 1343229953;
inline constexpr Status GE_CLI_SESS_ADD_GRAPH_FAILED = 1343229958;
inline constexpr Status GE_CLI_SESS_REMOVE_FAILED = 1343229959;
inline constexpr Status GE_CLI_SESS_RUN_FAILED = 1343229960;
inline constexpr Status GE_CLI_GE_ALREADY_INITIALIZED = 1343229962;
inline constexpr Status GE_CLI_GE_NOT_INITIALIZED = 1343229963;
inline constexpr Status GE_PROF_MULTI_INIT = 1343234051;
inline constexpr Status GE_PROF_NOT_INIT = 1343234052;
inline constexpr Status GE_PROF_MODE_CONFLICT = 1343234053;
inline constexpr Status GE_GRAPH_ALREADY_RUNNING = 1343242241;
inline constexpr Status GE_GRAPH_GRAPH_NOT_EXIST = 1343242242;
inline constexpr Status GE_GRAPH_GRAPH_ALREADY_EXIST = 1343242243;
inline constexpr Status GE_GRAPH_GRAPH_IS_RUNNING = 1343242244;

}  // namespace ge
