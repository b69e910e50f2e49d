#include "compat/functions/messages.h"

#include <utility>
#include <vector>

#include "compat/common/status.h"
#include "compat/graphs/tensors.h"

namespace hr::compat {
namespace {

class FunctionTensor final : public FlowFunc::Tensor {
 public:
  explicit FunctionTensor(hr::Tensor& tensor) : tensor_(tensor) {}

  const Shape& GetShape() const override { return tensor_.shape(); }
  FlowFunc::TensorDataType GetDataType() const override {
    ge::DataType code = ge::DT_UNDEFINED;
    catch_errors("GetDataType", [&] { code = code_of(tensor_.dtype()); });
    return static_cast<FlowFunc::TensorDataType>(code);
  }
  void* GetData() const override { return const_cast<void*>(tensor_.data()); }
  uint64_t GetDataSize() const override { return tensor_.byte_size(); }
  int64_t GetElementCnt() const override { return tensor_.size(); }
  int32_t Reshape(const Shape& shape) override {
    const ge::Status status = catch_errors("Reshape", [&] { tensor_ = tensor_.reshaped(shape); });
    return status == ge::SUCCESS ? FlowFunc::FLOW_FUNC_SUCCESS : FlowFunc::FLOW_FUNC_ERR_PARAM_INVALID;
  }

 private:
  /// One of its message's.
  hr::Tensor& tensor_;
};

class FunctionMessage final : public FlowFunc::FlowMsg {
 public:
  explicit FunctionMessage(Envelope envelope)
      : envelope_(std::move(envelope)), tensors_(envelope_.tensors.begin(), envelope_.tensors.end()) {}

  const Envelope& envelope() const { return envelope_; }

  FlowFunc::Tensor* GetTensor() const override {
    return envelope_.body == Envelope::kTensor ? &tensors_[0] : nullptr;
  }
  std::vector<FlowFunc::Tensor*> GetTensorList() const override {
    if (envelope_.body == Envelope::kRaw) return {};
    std::vector<FlowFunc::Tensor*> list;
    for (FunctionTensor& tensor : tensors_) list.push_back(&tensor);
    return list;
  }
  int32_t GetRawData(void*& data, uint64_t& size) const override {
    const bool has_one = tensors_.size() == 1;
    data = has_one ? tensors_[0].GetData() : nullptr;
    size = has_one ? tensors_[0].GetDataSize() : 0;
    return tensors_.size() > 1 ? FlowFunc::FLOW_FUNC_ERR_NOT_SUPPORT : FlowFunc::FLOW_FUNC_SUCCESS;
  }

  FlowFunc::MsgType GetMsgType() const override { return static_cast<FlowFunc::MsgType>(envelope_.type); }
  void SetMsgType(FlowFunc::MsgType type) override { envelope_.type = static_cast<uint16_t>(type); }
  int32_t GetRetCode() const override { return envelope_.code; }
  void SetRetCode(int32_t code) override {
    envelope_.code = code;
    envelope_.failure.clear();
  }
  uint64_t GetStartTime() const override { return envelope_.info.GetStartTime(); }
  void SetStartTime(uint64_t time) override { envelope_.info.SetStartTime(time); }
  uint64_t GetEndTime() const override { return envelope_.info.GetEndTime(); }
  void SetEndTime(uint64_t time) override { envelope_.info.SetEndTime(time); }
  uint32_t GetFlowFlags() const override { return envelope_.info.GetFlowFlags(); }
  void SetFlowFlags(uint32_t flags) override { envelope_.info.SetFlowFlags(flags); }
  uint64_t GetTransactionId() const override { return envelope_.info.GetTransactionId(); }
  void SetTransactionId(uint64_t id) override { envelope_.info.SetTransactionId(id); }
  const std::vector<uint64_t>& GetBatchIds() const override { return envelope_.info.GetBatchIds(); }
  uint64_t GetPaddingCount() const override { return envelope_.info.GetPaddingCount(); }
  void SetRouteLabel(uint32_t label) override { envelope_.route_label = label; }

 private:
  Envelope envelope_;
  mutable std::vector<FunctionTensor> tensors_;
};

}  // namespace

std::shared_ptr<FlowFunc::FlowMsg> to_function_message(Envelope envelope) {
  return std::make_shared<FunctionMessage>(std::move(envelope));
}

Envelope from_function_message(const FlowFunc::FlowMsg& message) {
  const auto* known = dynamic_cast<const FunctionMessage*>(&message);
  if (known == nullptr)
    fail<InputError>("the message is of the program's own class; allocate it from the context");
  return known->envelope();
}

}  // namespace hr::compat
