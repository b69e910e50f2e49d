#include "compat/stages/envelope.h"

#include <cstring>

namespace hr::compat {
namespace {

// Not a Tensor, so that a window does not stack it.
struct Opaque {
  std::vector<Tensor> tensors;
};

void check_user_range(const void* data, size_t size, size_t offset) {
  not_null(static_cast<const char*>(data), "the data");
  if (size == 0 || size > kUserBytes || offset > kUserBytes - size)
    fail<InputError>(size, " bytes at offset ", offset, " are not within the ", kUserBytes, " of user data");
}

}  // namespace

// What a window reads or changes goes in the tag, and the rest beside it.
flow::Packet to_packet(Envelope envelope) {
  const ge::DataFlowInfo& info = envelope.info;
  flow::Packet packet = {flow::Tag{.id = static_cast<int64_t>(info.GetTransactionId()),
                                   .kind = envelope.code != 0 ? flow::Tag::kFailed : flow::Tag::kValue}};
  std::vector<Tensor> tensors = std::exchange(envelope.tensors, {});
  if (envelope.body != Envelope::kEmpty)
    packet.value = envelope.body == Envelope::kTensor ? Message(tensors[0].read_only())
                                                      : Message::of(Opaque{std::move(tensors)});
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
