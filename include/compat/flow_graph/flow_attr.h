#pragma once

#include <cstdint>

namespace ge {
namespace dflow {

/// Attributes of a FlowNode or a FlowData. The first must be true for the others to be used.
constexpr const char* ATTR_NAME_FLOW_ATTR = "_flow_attr";
constexpr const char* ATTR_NAME_FLOW_ATTR_DEPTH = "_flow_attr_depth";
constexpr const char* ATTR_NAME_FLOW_ATTR_ENQUEUE_POLICY = "_flow_attr_enqueue_policy";

/// Stacks messages on a new first axis. `batch_dim` and `flag` must stay 0.
struct CountBatch {
  int64_t batch_size = 0;
  int64_t slide_stride = 0;
  /// In milliseconds; 0 is none.
  int64_t timeout = 0;
  int64_t batch_dim = 0;
  int32_t flag = 0;
  bool padding = false;
  bool drop_remainder = false;
};

/// Joins messages by their time stamps. `time_interval`, `timeout`, `flag` and `padding` must stay as they
/// are.
struct TimeBatch {
  /// At -1, only a flag ends a batch.
  int64_t time_window = 0;
  int64_t time_interval = 0;
  int64_t timeout = 0;
  /// At -1, a new first axis.
  int64_t batch_dim = -1;
  int32_t flag = 0;
  bool padding = false;
  bool drop_remainder = false;
};

enum class DataFlowAttrType { COUNT_BATCH, TIME_BATCH, INVALID };
constexpr DataFlowAttrType COUNT_BATCH = DataFlowAttrType::COUNT_BATCH;
constexpr DataFlowAttrType TIME_BATCH = DataFlowAttrType::TIME_BATCH;

struct DataFlowInputAttr {
  DataFlowAttrType attr_type;
  /// Points to a CountBatch or a TimeBatch, which is copied.
  void* attr_value;
};

}  // namespace dflow
}  // namespace ge
