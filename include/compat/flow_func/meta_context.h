// What a DataFlow function may ask of its node.
#pragma once

#include <cstring>
#include <memory>
#include <vector>

#include "../graph/ascend_string.h"
#include "flow_msg.h"
#include "out_options.h"

namespace FlowFunc {

using AscendString = ge::AscendString;

/// Each gives FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH unless it is of that type.
class AttrValue {
 public:
  virtual ~AttrValue() = default;
  virtual int32_t GetVal(bool& value) const = 0;
  virtual int32_t GetVal(int64_t& value) const = 0;
  virtual int32_t GetVal(float& value) const = 0;
  virtual int32_t GetVal(AscendString& value) const = 0;
  virtual int32_t GetVal(TensorDataType& value) const = 0;
  virtual int32_t GetVal(std::vector<bool>& value) const = 0;
  virtual int32_t GetVal(std::vector<int64_t>& value) const = 0;
  virtual int32_t GetVal(std::vector<float>& value) const = 0;
  virtual int32_t GetVal(std::vector<AscendString>& value) const = 0;
  virtual int32_t GetVal(std::vector<TensorDataType>& value) const = 0;
  virtual int32_t GetVal(std::vector<std::vector<int64_t>>& value) const = 0;
};

class MetaParams {
 public:
  virtual ~MetaParams() = default;
  virtual const char* GetName() const = 0;
  /// Null if `SetInitParam` gave none.
  virtual std::shared_ptr<const AttrValue> GetAttr(const char* name) const = 0;
  template <class T>
  int32_t GetAttr(const char* name, T& value) const {
    const std::shared_ptr<const AttrValue> found = GetAttr(name);
    return found ? found->GetVal(value) : FLOW_FUNC_ERR_ATTR_NOT_EXITS;
  }
  virtual size_t GetInputNum() const = 0;
  virtual size_t GetOutputNum() const = 0;
  /// The folder that the workspace's build released.
  virtual const char* GetWorkPath() const = 0;
  /// These three come from the deploy file.
  virtual int32_t GetRunningDeviceId() const = 0;
  virtual int32_t GetRunningInstanceId() const = 0;
  virtual int32_t GetRunningInstanceNum() const = 0;
};

/// Any thread may use it, for as long as the function's object lives.
class MetaRunContext {
 public:
  using Msg = std::shared_ptr<FlowMsg>;
  virtual ~MetaRunContext() = default;

  /// Each gives null on failure. A new message has the stamps, flags, id and user data of the call's first
  /// input.
  Msg AllocTensorMsg(const std::vector<int64_t>& shape, TensorDataType type) {
    return AllocTensorMsgWithAlign(shape, type, 512);
  }
  virtual Msg AllocTensorMsgWithAlign(const std::vector<int64_t>& shape, TensorDataType type,
                                      uint32_t align) = 0;
  virtual Msg AllocTensorListMsg(const std::vector<std::vector<int64_t>>& shapes,
                                 const std::vector<TensorDataType>& types, uint32_t align = 512) = 0;
  virtual Msg AllocRawDataMsg(int64_t size, uint32_t align = 512) = 0;
  virtual Msg AllocEmptyDataMsg(MsgType type) = 0;
  /// Copies the tensor.
  Msg ToFlowMsg(const std::shared_ptr<Tensor>& tensor) {
    Msg message = tensor ? AllocTensorMsg(tensor->GetShape(), tensor->GetDataType()) : nullptr;
    if (message) std::memcpy(message->GetTensor()->GetData(), tensor->GetData(), tensor->GetDataSize());
    return message;
  }

  /// Waits while the queue is full. The message's memory is shared, and must not be written afterwards.
  int32_t SetOutput(uint32_t output, const Msg& message, const OutOptions& options = OutOptions()) {
    return SetMultiOutputs(output, {message}, options);
  }
  virtual int32_t SetMultiOutputs(uint32_t output, const std::vector<Msg>& messages,
                                  const OutOptions& options) = 0;
  virtual int32_t RunFlowModel(const char* key, const std::vector<Msg>& inputs, std::vector<Msg>& outputs,
                               int32_t timeout_ms) = 0;
  virtual int32_t GetUserData(void* data, size_t size, size_t offset = 0) const = 0;

  /// Gives up this call's transaction.
  virtual void RaiseException(int32_t code, uint64_t context) = 0;
  /// True in the call without inputs that tells of another function's exception.
  virtual bool GetException(int32_t& code, uint64_t& context) = 0;
};

class MetaContext : public MetaParams, public MetaRunContext {};

}  // namespace FlowFunc
