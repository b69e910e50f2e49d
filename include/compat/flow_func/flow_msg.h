// The messages of a DataFlow function. The headers of this folder are C++11 and need no library.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace FlowFunc {

constexpr int32_t FLOW_FUNC_SUCCESS = 0;
constexpr int32_t FLOW_FUNC_ERR_PARAM_INVALID = 164000;
constexpr int32_t FLOW_FUNC_ERR_ATTR_NOT_EXITS = 164001;
constexpr int32_t FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH = 164002;
constexpr int32_t FLOW_FUNC_ERR_DATA_ALIGN_FAILED = 364000;
constexpr int32_t FLOW_FUNC_FAILED = 564000;
constexpr int32_t FLOW_FUNC_ERR_TIME_OUT_ERROR = 564001;
constexpr int32_t FLOW_FUNC_ERR_NOT_SUPPORT = 564002;
constexpr int32_t FLOW_FUNC_STATUS_REDEPLOYING = 564003;
constexpr int32_t FLOW_FUNC_STATUS_EXIT = 564004;
constexpr int32_t FLOW_FUNC_ERR_DRV_ERROR = 564100;
constexpr int32_t FLOW_FUNC_ERR_MEM_BUF_ERROR = 564101;
constexpr int32_t FLOW_FUNC_ERR_QUEUE_ERROR = 564102;
constexpr int32_t FLOW_FUNC_ERR_EVENT_ERROR = 564103;
constexpr int32_t FLOW_FUNC_ERR_USER_DEFINE_START = 9900000;
constexpr int32_t FLOW_FUNC_ERR_USER_DEFINE_END = 9999999;

enum class TensorDataType {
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

enum class MsgType : uint16_t {
  MSG_TYPE_TENSOR_DATA = 0,
  MSG_TYPE_RAW_MSG = 1,
  MSG_TYPE_TENSOR_LIST = 2,
  MSG_TYPE_USER_DEFINE_START = 1024
};
enum FlowFlag : uint32_t { FLOW_FLAG_EOS = 1, FLOW_FLAG_SEG = 2 };

class Tensor {
 public:
  virtual ~Tensor() = default;
  virtual const std::vector<int64_t>& GetShape() const = 0;
  virtual TensorDataType GetDataType() const = 0;
  /// An input's data must not be written: other nodes may be reading it.
  virtual void* GetData() const = 0;
  virtual uint64_t GetDataSize() const = 0;
  virtual int64_t GetElementCnt() const = 0;
  virtual int32_t Reshape(const std::vector<int64_t>& shape) = 0;
  uint64_t GetDataBufferSize() const { return GetDataSize(); }
};

class FlowMsg {
 public:
  virtual ~FlowMsg() = default;
  virtual MsgType GetMsgType() const = 0;
  virtual void SetMsgType(MsgType type) = 0;
  /// Null unless it holds a tensor.
  virtual Tensor* GetTensor() const = 0;
  virtual std::vector<Tensor*> GetTensorList() const = 0;
  virtual int32_t GetRawData(void*& data, uint64_t& size) const = 0;
  virtual int32_t GetRetCode() const = 0;
  virtual void SetRetCode(int32_t code) = 0;
  virtual uint64_t GetStartTime() const = 0;
  virtual void SetStartTime(uint64_t time) = 0;
  virtual uint64_t GetEndTime() const = 0;
  virtual void SetEndTime(uint64_t time) = 0;
  virtual uint32_t GetFlowFlags() const = 0;
  virtual void SetFlowFlags(uint32_t flags) = 0;
  virtual uint64_t GetTransactionId() const = 0;
  virtual void SetTransactionId(uint64_t id) = 0;
  /// Headrace's own: the ids of a batch's members, and how many rows of zeros follow them.
  virtual const std::vector<uint64_t>& GetBatchIds() const = 0;
  virtual uint64_t GetPaddingCount() const = 0;
  /// Messages with one label reach one instance of the next node. 0 is none.
  virtual void SetRouteLabel(uint32_t label) = 0;
};

/// An input of a function that has `stream_input`.
class FlowMsgQueue {
 public:
  virtual ~FlowMsgQueue() = default;
  /// Gives FLOW_FUNC_ERR_TIME_OUT_ERROR, or FLOW_FUNC_STATUS_EXIT once the graph is being removed.
  virtual int32_t Dequeue(std::shared_ptr<FlowMsg>& message, int32_t timeout_ms = -1) = 0;
  virtual int32_t Depth() const = 0;
  virtual int32_t Size() const = 0;
};

}  // namespace FlowFunc
