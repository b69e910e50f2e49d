#include "compat/sessions/flow_messages.h"

#include <algorithm>
#include <utility>

#include "compat/common/access.h"
#include "compat/common/status.h"
#include "compat/graphs/tensors.h"

namespace hr::compat {
namespace {

Envelope tensor_envelope(Tensor tensor) {
  return {.body = Envelope::kTensor, .tensors = {std::move(tensor)}};
}

Envelope raw_envelope(Tensor bytes) {
  return {.body = Envelope::kRaw, .tensors = {std::move(bytes)}, .type = ge::MSG_TYPE_RAW_MSG};
}

/// Null if `make_envelope` fails.
template <class MakeEnvelope>
ge::FlowMsgPtr message_or_null(const MakeEnvelope& make_envelope) {
  ge::FlowMsgPtr message;
  catch_errors("FlowBufferFactory", [&] { message = to_flow_message(make_envelope()); });
  return message;
}

}  // namespace

Envelope from_flow_message(ge::FlowMsg& message) {
  Envelope envelope = {.info = message, .type = message.GetMsgType(), .code = message.GetRetCode()};
  const ge::Tensor& data = Access::data(message);
  const bool has_tensor = Access::has_tensor(message);
  if (has_tensor || data.GetData() != nullptr) {
    envelope.body = has_tensor ? Envelope::kTensor : Envelope::kRaw;
    envelope.tensors = {view_of(data)};
  }
  return envelope;
}

ge::FlowMsgPtr to_flow_message(const Envelope& envelope) {
  if (envelope.tensors.size() > 1)
    fail_with_status(ge::UNSUPPORTED,
                     "an output is a list of tensors; fetch it as tensors, not as a message");
  auto message = std::make_shared<ge::FlowMsg>();
  static_cast<ge::DataFlowInfo&>(*message) = envelope.info;
  message->SetMsgType(static_cast<ge::MsgType>(envelope.type));
  message->SetRetCode(envelope.code);
  if (!envelope.tensors.empty()) {
    share_tensor(Access::data(*message), envelope.tensors[0]);
    Access::has_tensor(*message) = envelope.body != Envelope::kRaw;
  }
  return message;
}

Envelope from_raw_data(std::span<const ge::RawData> pieces) {
  size_t size = 0;
  for (const ge::RawData& piece : pieces) size += piece.len;
  Tensor bytes = Tensor::empty(DType::kUInt8, {static_cast<int64_t>(size)});
  auto next = bytes.mutable_values<uint8_t>().begin();
  for (const ge::RawData& piece : pieces) {
    check_not_null(piece.addr, "the data");
    next = std::copy_n(static_cast<const uint8_t*>(piece.addr), piece.len, next);
  }
  return raw_envelope(std::move(bytes));
}

}  // namespace hr::compat

namespace ge {

using namespace hr::compat;

FlowMsgPtr FlowBufferFactory::AllocTensorMsg(const std::vector<int64_t>& shape, DataType type,
                                             uint32_t align) {
  return message_or_null([&] { return tensor_envelope(aligned_zeros(dtype_from_code(type), shape, align)); });
}

std::shared_ptr<Tensor> FlowBufferFactory::AllocTensor(const std::vector<int64_t>& shape, DataType type,
                                                       uint32_t align) {
  const FlowMsgPtr message = AllocTensorMsg(shape, type, align);
  return message ? std::shared_ptr<Tensor>(message, message->GetTensor()) : nullptr;
}

FlowMsgPtr FlowBufferFactory::AllocRawDataMsg(size_t size, uint32_t align) {
  return message_or_null(
      [&] { return raw_envelope(aligned_zeros(hr::DType::kUInt8, {static_cast<int64_t>(size)}, align)); });
}

FlowMsgPtr FlowBufferFactory::AllocEmptyDataMsg(MsgType type) {
  return message_or_null([&] { return Envelope{.type = type}; });
}

FlowMsgPtr FlowBufferFactory::ToFlowMsg(const Tensor& tensor) {
  return message_or_null([&] { return tensor_envelope(view_of(tensor).clone()); });
}

FlowMsgPtr FlowBufferFactory::ToFlowMsg(const RawData& data) {
  return message_or_null([&] { return from_raw_data({&data, 1}); });
}

}  // namespace ge
