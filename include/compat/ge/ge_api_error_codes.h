#pragma once

#include <cstdint>

#include "acl/error_codes.h"

namespace ge {

using Status = uint32_t;
using graphStatus = uint32_t;

constexpr Status SUCCESS = 0;
constexpr Status FAILED = 0xFFFFFFFF;
constexpr graphStatus GRAPH_SUCCESS = 0;
constexpr graphStatus GRAPH_FAILED = 0xFFFFFFFF;
constexpr graphStatus GRAPH_PARAM_INVALID = 50331649;

constexpr Status MEMALLOC_FAILED = 1343225856;
constexpr Status PARAM_INVALID = 1343225857;
constexpr Status INTERNAL_ERROR = 1343225860;
constexpr Status END_OF_SEQUENCE = 1343225863;
constexpr Status PATH_INVALID = 1343225864;
constexpr Status UNSUPPORTED = 1343225956;
constexpr Status OUT_OF_MEMORY = 1343225957;
constexpr Status GE_CLI_INIT_FAILED = 1343229953;
constexpr Status GE_CLI_SESS_ADD_GRAPH_FAILED = 1343229958;
constexpr Status GE_CLI_SESS_REMOVE_FAILED = 1343229959;
constexpr Status GE_CLI_SESS_RUN_FAILED = 1343229960;
constexpr Status GE_CLI_GE_ALREADY_INITIALIZED = 1343229962;
constexpr Status GE_CLI_GE_NOT_INITIALIZED = 1343229963;
constexpr Status GE_PROF_MULTI_INIT = 1343234051;
constexpr Status GE_PROF_NOT_INIT = 1343234052;
constexpr Status GE_PROF_MODE_CONFLICT = 1343234053;
constexpr Status GE_GRAPH_ALREADY_RUNNING = 1343242241;
constexpr Status GE_GRAPH_GRAPH_NOT_EXIST = 1343242242;
constexpr Status GE_GRAPH_GRAPH_ALREADY_EXIST = 1343242243;
constexpr Status GE_GRAPH_GRAPH_IS_RUNNING = 1343242244;

}  // namespace ge
