// The messages that a program feeds to a FlowGraph and fetches from it.
#pragma once

#include <array>

#include "graph/tensor.h"

namespace ge {

enum DataFlowFlag : uint32_t { DATA_FLOW_FLAG_EOS = 1, DATA_FLOW_FLAG_SEG = 2 };
enum MsgType : uint16_t {
  MSG_TYPE_TENSOR_DATA = 0,
  MSG_TYPE_RAW_MSG = 1,
  MSG_TYPE_TENSOR_LIST = 2,
  MSG_TYPE_USER_DEFINE_START = 1024
};

/// What travels beside a message's data.
class HR_API DataFlowInfo {
 public:
  uint64_t GetStartTime() const { return start_time_; }
  void SetStartTime(uint64_t time) { start_time_ = time; }
  uint64_t GetEndTime() const { return end_time_; }
  void SetEndTime(uint64_t time) { end_time_ = time; }
  uint32_t GetFlowFlags() const { return flags_; }
  void SetFlowFlags(uint32_t flags) { flags_ = flags; }
  uint64_t GetTransactionId() const { return id_; }
  /// A feed takes the next id unless this has set one. See also `SetContainsNMappingNode`.
  void SetTransactionId(uint64_t id) {
    id_ = id;
    is_fetched_ = false;
  }
  /// A message has 64 bytes of user data.
  Status SetUserData(const void* data, size_t size, size_t offset = 0);
  Status GetUserData(void* data, size_t size, size_t offset = 0) const;

  /// Headrace's own: the ids of a batch's members, and how many rows of zeros follow them.
  const std::vector<uint64_t>& GetBatchIds() const { return batch_ids_; }
  uint64_t GetPaddingCount() const { return padding_; }

 private:
  friend struct hr::compat::Access;
  uint64_t start_time_ = 0;
  uint64_t end_time_ = 0;
  uint64_t id_ = 0;
  uint64_t padding_ = 0;
  uint32_t flags_ = 0;
  bool is_fetched_ = false;
  std::array<uint8_t, 64> user_data_ = {};
  std::vector<uint64_t> batch_ids_;
};

/// Feeding one shares its memory, which must not be written afterwards.
class HR_API FlowMsg : public DataFlowInfo {
 public:
  MsgType GetMsgType() const { return type_; }
  void SetMsgType(MsgType type) { type_ = type; }
  int32_t GetRetCode() const { return code_; }
  void SetRetCode(int32_t code) { code_ = code; }
  /// Null unless it holds a tensor.
  Tensor* GetTensor() const { return has_tensor_ ? &data_ : nullptr; }
  /// A tensor's bytes, or raw ones. An empty message has none.
  Status GetRawData(void*& data, uint64_t& size) const {
    data = data_.GetData();
    size = data_.GetSize();
    return SUCCESS;
  }

 private:
  friend struct hr::compat::Access;
  MsgType type_ = MsgType::MSG_TYPE_TENSOR_DATA;
  int32_t code_ = 0;
  bool has_tensor_ = false;
  mutable Tensor data_;
};

using FlowMsgPtr = std::shared_ptr<FlowMsg>;

struct RawData {
  const void* addr;
  size_t len;
};

/// Each gives null on failure.
struct HR_API FlowBufferFactory {
  static std::shared_ptr<Tensor> AllocTensor(const std::vector<int64_t>& shape, DataType type,
                                             uint32_t align = 512);
  static FlowMsgPtr AllocTensorMsg(const std::vector<int64_t>& shape, DataType type, uint32_t align = 512);
  static FlowMsgPtr AllocRawDataMsg(size_t size, uint32_t align = 512);
  static FlowMsgPtr AllocEmptyDataMsg(MsgType type);
  /// Both copy.
  static FlowMsgPtr ToFlowMsg(const Tensor& tensor);
  static FlowMsgPtr ToFlowMsg(const RawData& data);
};

}  // namespace ge
