// A packet's tag has what a window reads or changes: the id, the time stamps, the flags and a batch's
// members. Its value has the tensors. The rest of the envelope travels as the user data of the tag's header.
#include "compat/stages/packets.h"

#include <utility>

#include "compat/common/access.h"
#include "flow_func/flow_msg.h"

namespace hr::compat {
namespace {

/// Raw bytes or a list. It is not a Tensor, so that a window does not stack it.
struct OpaqueBody {
  std::vector<Tensor> tensors;
};

Header header_of(const ge::DataFlowInfo& info) {
  Header header;
  header.start_time = static_cast<int64_t>(info.GetStartTime());
  header.end_time = static_cast<int64_t>(info.GetEndTime());
  header.end_of_segment = (info.GetFlowFlags() & ge::DATA_FLOW_FLAG_SEG) != 0;
  header.end_of_stream = (info.GetFlowFlags() & ge::DATA_FLOW_FLAG_EOS) != 0;
  header.padding = static_cast<int64_t>(info.GetPaddingCount());
  return header;
}

void update_from_tag(ge::DataFlowInfo& info, const flow::Tag& tag) {
  const flow::Details& details = tag.details();
  info.SetTransactionId(tag.id);
  info.SetStartTime(details.header.start_time.value_or(0));
  info.SetEndTime(details.header.end_time.value_or(0));
  Access::set_batch(info, {details.members.begin(), details.members.end()}, details.header.padding);
}

}  // namespace

Packet to_packet(Envelope envelope) {
  Packet packet;
  std::vector<Tensor> tensors = std::exchange(envelope.tensors, {});
  if (envelope.body == Envelope::kTensor) {
    packet.value = Message(tensors[0].read_only());
  } else if (envelope.body != Envelope::kEmpty) {
    packet.value = Message::of(OpaqueBody{std::move(tensors)});
  }

  const ge::DataFlowInfo& info = envelope.info;
  packet.tag.id = static_cast<int64_t>(info.GetTransactionId());
  packet.tag.kind = envelope.code != 0 ? flow::Tag::kFailed : flow::Tag::kValue;
  flow::Details& details = packet.tag.edit();
  details.members.assign(info.GetBatchIds().begin(), info.GetBatchIds().end());
  details.header = header_of(info);
  details.header.user_data = Message::of(std::move(envelope));
  return packet;
}

std::optional<Envelope> from_packet(Packet packet) {
  const flow::Details& details = packet.tag.details();
  const auto* sent = details.header.user_data.find<Envelope>();
  if (sent == nullptr) return std::nullopt;
  const bool has_lost_body = packet.tag.kind == flow::Tag::kSkipped && sent->body != Envelope::kEmpty;
  if (has_lost_body) return std::nullopt;

  Envelope envelope = *sent;
  update_from_tag(envelope.info, packet.tag);
  // Only a window sets a tag's error.
  constexpr int32_t kBadBatch = FlowFunc::FLOW_FUNC_ERR_PARAM_INVALID;
  if (details.error)
    return make_failure(details.error->node(), envelope.info, kBadBatch, message_of(details.error->cause()));

  if (packet.value.empty()) {
    envelope.body = Envelope::kEmpty;
  } else if (const auto* tensor = packet.value.find<Tensor>()) {
    envelope.tensors = {*tensor};
  } else if (const auto* opaque = packet.value.find<OpaqueBody>()) {
    envelope.tensors = opaque->tensors;
  } else {
    return make_failure("batch", envelope.info, kBadBatch, "only tensors can be batched");
  }
  return envelope;
}

std::optional<Envelopes> from_packet_set(PacketSet set, const FlowSettings& settings) {
  std::vector<std::optional<Envelope>> received(set.size());
  const Envelope* first = nullptr;
  int32_t first_code = 0;
  bool should_drop = false;
  bool has_bypassed_window = false;
  for (size_t port = 0; port < set.size(); ++port) {
    if (!set[port]) {
      if (settings.drops_unpaired) should_drop = true;
      continue;
    }
    if (set[port]->tag.bypassed) has_bypassed_window = true;
    received[port] = from_packet(std::move(*set[port]));
    if (!received[port]) {
      should_drop = true;
      continue;
    }
    if (first == nullptr) first = &*received[port];
    if (first_code == 0) first_code = received[port]->code;
  }
  // An error is never dropped.
  if (first == nullptr || (should_drop && first_code == 0)) return std::nullopt;

  // A message that went around a window is not expected to have partners.
  Envelope gap = {.info = first->info, .code = first_code};
  if (first_code == 0 && !has_bypassed_window) gap.code = FlowFunc::FLOW_FUNC_ERR_DATA_ALIGN_FAILED;
  Envelopes envelopes;
  for (std::optional<Envelope>& envelope : received) envelopes.push_back(std::move(envelope).value_or(gap));
  return envelopes;
}

Pairing pairing_of(const FlowSettings& settings) {
  if (settings.max_waiting == 0) return {Pairing::kByOrder};
  return {Pairing::kById, settings.max_waiting, timeout_from_ms(settings.timeout_ms)};
}

Timeout timeout_from_ms(int32_t milliseconds) {
  if (milliseconds == -1) return std::nullopt;
  if (milliseconds < 0)
    fail<InputError>("the timeout is ", milliseconds, " ms; give 0 or more, or -1 to wait without limit");
  return std::chrono::milliseconds(milliseconds);
}

}  // namespace hr::compat
