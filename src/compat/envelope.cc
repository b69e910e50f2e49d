#include "compat/envelope.h"

#include <algorithm>

#include "base/shape.h"
#include "compat/tensors.h"

namespace hr::compat {
namespace {

using FlowFunc::MsgType;

// Not a Tensor, so that a window does not stack it.
struct Opaque {
  std::vector<Tensor> tensors;
};

class FunctionTensor final : public FlowFunc::Tensor {
 public:
  explicit FunctionTensor(hr::Tensor& tensor) : tensor_(tensor) {}
  const Shape& GetShape() const override { return tensor_.shape(); }
  FlowFunc::TensorDataType GetDataType() const override {
    ge::DataType code = ge::DT_UNDEFINED;
    guarded("GetDataType", [&] { code = code_of(tensor_.dtype()); });
    return static_cast<FlowFunc::TensorDataType>(code);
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

void check_user_range(const void* data, size_t size, size_t offset) {
  not_null(static_cast<const char*>(data), "the data");
  if (size == 0 || size > kUserBytes || offset > kUserBytes - size)
    fail<InputError>(size, " bytes at offset ", offset, " are not within the ", kUserBytes, " of user data");
}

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

// What a window reads or changes goes in the tag, and the rest beside it.
flow::Packet to_packet(Envelope envelope) {
  const ge::DataFlowInfo& info = envelope.info;
  flow::Packet packet = {{.id = static_cast<int64_t>(info.GetTransactionId()),
                          .kind = envelope.code != 0 ? flow::Tag::kFailed : flow::Tag::kValue}};
  std::vector<Tensor> tensors = std::exchange(envelope.tensors, {});
  if (envelope.body != Envelope::kEmpty)
    packet.value =
        envelope.body == Envelope::kTensor ? Message(tensors[0]) : Message::of(Opaque{std::move(tensors)});
  flow::Details& details = packet.tag.edit();
  details.members.assign(info.GetBatchIds().begin(), info.GetBatchIds().end());
  details.header = {static_cast<int64_t>(info.GetStartTime()), static_cast<int64_t>(info.GetEndTime()),
                    (info.GetFlowFlags() & ge::DATA_FLOW_FLAG_SEG) != 0,
                    (info.GetFlowFlags() & ge::DATA_FLOW_FLAG_EOS) != 0,
                    static_cast<int64_t>(info.GetPaddingCount())};
  details.header.user_data = Message::of(std::move(envelope));
  return packet;
}

std::optional<Envelope> from_packet(flow::Packet packet) {
  const flow::Details& details = packet.tag.details();
  const auto* kept = details.header.user_data.find<Envelope>();
  if (kept == nullptr || (packet.tag.kind == flow::Tag::kSkipped && kept->body != Envelope::kEmpty))
    return std::nullopt;
  Envelope envelope = *kept;
  ge::DataFlowInfo& info = envelope.info;
  info.SetTransactionId(packet.tag.id), info.SetStartTime(details.header.start_time.value_or(0)),
      info.SetEndTime(details.header.end_time.value_or(0));
  Access::set_batch(info, {details.members.begin(), details.members.end()}, details.header.padding);
  if (details.error)
    return failure_of(details.error->node(), info, FlowFunc::FLOW_FUNC_ERR_PARAM_INVALID,
                      message_of(details.error->cause()));
  if (const auto* tensor = packet.value.find<Tensor>()) {
    envelope.tensors = {*tensor};
  } else if (const auto* opaque = packet.value.find<Opaque>()) {
    envelope.tensors = opaque->tensors;
  } else if (!packet.value.empty()) {
    return failure_of("batch", info, FlowFunc::FLOW_FUNC_ERR_PARAM_INVALID, "only tensors can be batched");
  } else {
    envelope.body = Envelope::kEmpty;
  }
  return envelope;
}

flow::Pairing pairing_of(const FlowSettings& settings) {
  if (settings.most_waiting == 0) return {};
  return {flow::Pairing::kById, settings.most_waiting, timeout_from(settings.timeout_ms)};
}

std::optional<Envelopes> from_set(flow::Packets set, const FlowSettings& settings) {
  std::vector<std::optional<Envelope>> opened;
  const Envelope *first = nullptr, *coded = nullptr;
  bool is_damaged = false, went_alone = false;
  opened.reserve(set.size());
  for (std::optional<flow::Packet>& packet : set) {
    went_alone = went_alone || (packet && packet->tag.bypassed);
    const auto& envelope = opened.emplace_back(packet ? from_packet(std::move(*packet)) : std::nullopt);
    is_damaged = is_damaged || (!envelope && (packet || settings.drops_unpaired));
    if (envelope && first == nullptr) first = &*envelope;
    if (envelope && envelope->code != 0 && coded == nullptr) coded = &*envelope;
  }
  // An error is never dropped.
  if (first == nullptr || (is_damaged && coded == nullptr)) return std::nullopt;
  Envelope gap = {first->info};
  gap.code = coded != nullptr ? coded->code : went_alone ? 0 : FlowFunc::FLOW_FUNC_ERR_DATA_ALIGN_FAILED;
  Envelopes envelopes;
  for (std::optional<Envelope>& envelope : opened) envelopes.push_back(std::move(envelope).value_or(gap));
  return envelopes;
}

Envelope failure_of(const std::string& node, const ge::DataFlowInfo& info, int32_t code,
                    std::string_view cause) {
  return {.info = info,
          .code = code,
          .failure = join("node ", quote(node), " failed on message ", info.GetTransactionId(), ": ", cause)};
}

Timeout timeout_from(int32_t milliseconds) {
  if (milliseconds < -1)
    fail<InputError>("the timeout is ", milliseconds, " ms; give 0 or more, or -1 to wait without limit");
  return milliseconds < 0 ? Timeout() : std::chrono::milliseconds(milliseconds);
}

}  // namespace hr::compat

ge::Status ge::DataFlowInfo::SetUserData(const void* data, size_t size, size_t offset) {
  return hr::compat::guarded("SetUserData", [&] {
    hr::compat::check_user_range(data, size, offset), std::memcpy(&user_data_[offset], data, size);
  });
}

ge::Status ge::DataFlowInfo::GetUserData(void* data, size_t size, size_t offset) const {
  return hr::compat::guarded("GetUserData", [&] {
    hr::compat::check_user_range(data, size, offset), std::memcpy(data, &user_data_[offset], size);
  });
}
