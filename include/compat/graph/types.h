#pragma once

#include <cstdint>
#include <map>

#include "ge/ge_api_error_codes.h"
#include "graph/ascend_string.h"
#include "headrace/export.h"

namespace hr {
namespace compat {
/// The library's access to what these classes keep private.
struct Access;
using OptionMap = std::map<ge::AscendString, ge::AscendString>;
}  // namespace compat
}  // namespace hr

namespace ge {

using char_t = char;

enum DataType : int {
  DT_FLOAT = 0,
  DT_FLOAT16 = 1,
  DT_INT8 = 2,
  DT_INT32 = 3,
  DT_UINT8 = 4,
  DT_INT16 = 6,
  DT_UINT16 = 7,
  DT_UINT32 = 8,
  DT_INT64 = 9,
  DT_UINT64 = 10,
  DT_DOUBLE = 11,
  DT_BOOL = 12,
  DT_STRING = 13,
  DT_BF16 = 27,
  DT_UNDEFINED = 28
};

enum Format : int { FORMAT_NCHW = 0, FORMAT_NHWC = 1, FORMAT_ND = 2, FORMAT_HWCN = 16 };
enum Placement : int { kPlacementHost = 0, kPlacementDevice = 1 };

constexpr int64_t UNKNOWN_DIM = -1;
constexpr int64_t UNKNOWN_DIM_NUM = -2;

/// In bytes, or -1.
HR_API int GetSizeByDataType(DataType type);

}  // namespace ge
