#include "compat/functions/function_values.h"

#include "compat/graphs/tensors.h"

namespace hr::compat {
namespace {

using FlowFunc::MsgType, FlowFunc::TensorDataType;

class FunctionTensor final : public FlowFunc::Tensor {
 public:
  explicit FunctionTensor(hr::Tensor& tensor) : tensor_(tensor) {}
  const Shape& GetShape() const override { return tensor_.shape(); }
  TensorDataType GetDataType() const override {
    ge::DataType code = ge::DT_UNDEFINED;
    guarded("GetDataType", [&] { code = code_of(tensor_.dtype()); });
    return static_cast<TensorDataType>(code);
  }
  void* GetData() const override { return const_cast<void*>(tensor_.data()); }
  uint64_t GetDataSize() const override { return tensor_.byte_size(); }
  int64_t GetElementCnt() const override { return tensor_.size(); }
  int32_t Reshape(const Shape& shape) override {
    const bool fits = guarded("Reshape", [&] { tensor_ = tensor_.reshaped(shape); }) == ge::SUCCESS;
    return fits ? FlowFunc::FLOW_FUNC_SUCCESS : FlowFunc::FLOW_FUNC_ERR_PARAM_INVALID;
  }

 private:
  hr::Tensor& tensor_;
};

class FunctionMessage final : public FlowFunc::FlowMsg {
 public:
  explicit FunctionMessage(Envelope given)
      : envelope(std::move(given)), views_(envelope.tensors.begin(), envelope.tensors.end()) {}

  MsgType GetMsgType() const override { return static_cast<MsgType>(envelope.type); }
  void SetMsgType(MsgType type) override { envelope.type = static_cast<uint16_t>(type); }
  FlowFunc::Tensor* GetTensor() const override {
    return envelope.body == Envelope::kTensor ? views_.data() : nullptr;
  }
  std::vector<FlowFunc::Tensor*> GetTensorList() const override {
    std::vector<FlowFunc::Tensor*> list;
    for (size_t i = 0; envelope.body != Envelope::kRaw && i < views_.size(); ++i) list.push_back(&views_[i]);
    return list;
  }
  int32_t GetRawData(void*& data, uint64_t& size) const override {
    data = views_.size() == 1 ? views_[0].GetData() : nullptr,
    size = views_.size() == 1 ? views_[0].GetDataSize() : 0;
    return views_.size() > 1 ? FlowFunc::FLOW_FUNC_ERR_NOT_SUPPORT : FlowFunc::FLOW_FUNC_SUCCESS;
  }
  int32_t GetRetCode() const override { return envelope.code; }
  void SetRetCode(int32_t code) override { envelope.code = code, envelope.failure.clear(); }
  uint64_t GetStartTime() const override { return envelope.info.GetStartTime(); }
  void SetStartTime(uint64_t time) override { envelope.info.SetStartTime(time); }
  uint64_t GetEndTime() const override { return envelope.info.GetEndTime(); }
  void SetEndTime(uint64_t time) override { envelope.info.SetEndTime(time); }
  uint32_t GetFlowFlags() const override { return envelope.info.GetFlowFlags(); }
  void SetFlowFlags(uint32_t flags) override { envelope.info.SetFlowFlags(flags); }
  uint64_t GetTransactionId() const override { return envelope.info.GetTransactionId(); }
  void SetTransactionId(uint64_t id) override { envelope.info.SetTransactionId(id); }
  const std::vector<uint64_t>& GetBatchIds() const override { return envelope.info.GetBatchIds(); }
  uint64_t GetPaddingCount() const override { return envelope.info.GetPaddingCount(); }
  void SetRouteLabel(uint32_t label) override { envelope.route_label = label; }

  Envelope envelope;

 private:
  mutable std::vector<FunctionTensor> views_;
};

class Parameter final : public FlowFunc::AttrValue {
 public:
  explicit Parameter(Attr value) : value_(std::move(value)) {}
  int32_t GetVal(bool& value) const override { return give(value); }
  int32_t GetVal(int64_t& value) const override { return give(value); }
  int32_t GetVal(float& value) const override { return give(value); }
  int32_t GetVal(ge::AscendString& value) const override { return give(value); }
  int32_t GetVal(TensorDataType& value) const override { return give<TensorDataType, ge::DataType>(value); }
  int32_t GetVal(std::vector<bool>& value) const override { return give(value); }
  int32_t GetVal(std::vector<int64_t>& value) const override { return give(value); }
  int32_t GetVal(std::vector<float>& value) const override { return give(value); }
  int32_t GetVal(std::vector<ge::AscendString>& value) const override { return give(value); }
  int32_t GetVal(std::vector<std::vector<int64_t>>& value) const override { return give(value); }
  int32_t GetVal(std::vector<TensorDataType>& value) const override {
    std::vector<ge::DataType> codes;
    if (give(codes) != FlowFunc::FLOW_FUNC_SUCCESS) return FlowFunc::FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH;
    value.clear();
    for (const ge::DataType code : codes) value.push_back(static_cast<TensorDataType>(code));
    return FlowFunc::FLOW_FUNC_SUCCESS;
  }

 private:
  template <class T, class Held = T>
  int32_t give(T& value) const {
    const Held* held = std::get_if<Held>(&value_);
    if (held == nullptr) return FlowFunc::FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH;
    value = static_cast<T>(*held);
    return FlowFunc::FLOW_FUNC_SUCCESS;
  }
  Attr value_;
};

}  // namespace

std::shared_ptr<FlowFunc::FlowMsg> wrapped(Envelope envelope) {
  return std::make_shared<FunctionMessage>(std::move(envelope));
}

Envelope unwrapped(const FlowFunc::FlowMsg& message) {
  const auto* own = dynamic_cast<const FunctionMessage*>(&message);
  if (own == nullptr)
    fail<InputError>("the message is of the program's own class; allocate it from the context");
  return own->envelope;
}

std::shared_ptr<const FlowFunc::AttrValue> parameter_of(Attr value) {
  return std::make_shared<Parameter>(std::move(value));
}

}  // namespace hr::compat
