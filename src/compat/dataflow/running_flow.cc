#include "compat/dataflow/running_flow.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

namespace hr::compat {
namespace {

/// `side` is "input" or "output". No indexes means all `count` of them.
std::vector<size_t> checked_ports(const std::vector<uint32_t>& indexes, size_t count, const char* side) {
  std::vector<size_t> ports;
  if (indexes.empty()) {
    if (count == 0) fail<InputError>("the graph has no ", side);
    ports.resize(count);
    std::iota(ports.begin(), ports.end(), 0);
  }
  for (const uint32_t index : indexes) {
    if (index >= count)
      fail<InputError>("the graph has ", count_of(count, side), ", so there is no ", side, " ", index);
    if (std::ranges::count(ports, index) > 0) fail<InputError>("the index ", index, " is given twice");
    ports.push_back(index);
  }
  return ports;
}

bool is_bare_end_of_stream(const Envelope& message) {
  return message.body == Envelope::kEmpty && (message.info.GetFlowFlags() & ge::DATA_FLOW_FLAG_EOS) != 0;
}

/// False if a function is removing its own graph, in a forked child, or if the wait is interrupted.
bool try_join_threads(Channels& channels) {
  try {
    return !channels.is_forked() && channels.join_threads(std::nullopt);
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace

RunningFlow::~RunningFlow() {
  cancel();
  if (channels && !try_join_threads(*channels)) {
    // The threads may still use all this, so it is leaked.
    new std::tuple(std::move(runners), std::move(instances), std::move(closures), channels);
    return;
  }
  for (NodeInstance& instance : instances) instance.objects.clear();
}

void RunningFlow::cancel() {
  if (channels && !channels->is_forked()) channels->cancel();
  for (const auto& closure : closures) closure->cancel();
}

uint64_t RunningFlow::feed(const std::vector<uint32_t>& indexes, Envelopes inputs, Timeout timeout) const {
  const std::vector<size_t> ports = checked_ports(indexes, channels->layout().inputs.size(), "input");
  // One message that ends the stream may stand for all.
  if (inputs.size() == 1 && is_bare_end_of_stream(inputs[0]))
    inputs.resize(ports.size(), Envelope(inputs[0]));
  if (inputs.size() != ports.size())
    fail<InputError>("it got ", count_of(inputs.size(), "message"), " for ", count_of(ports.size(), "input"),
                     inputs.empty() ? "; only the EOS flag can be fed alone" : "");
  std::vector<Packet> packets;
  for (Envelope& input : inputs) packets.push_back(to_packet(std::move(input)));
  return channels->feed(ports, packets, timeout);
}

Envelopes RunningFlow::fetch(const std::vector<uint32_t>& indexes, Timeout timeout) const {
  const std::vector<size_t> ports = checked_ports(indexes, channels->layout().outputs.size(), "output");
  const flow::Time started = flow::Clock::now();
  Timeout time_left = timeout;
  // A set may be dropped, and then the next one is taken.
  while (true) {
    PacketSet set = channels->fetch(ports, pairing_of(settings), time_left);
    std::optional<Envelopes> outputs = from_packet_set(std::move(set), settings);
    if (outputs) return std::move(*outputs);
    if (timeout) {
      const std::chrono::duration<double> elapsed = flow::Clock::now() - started;
      time_left = *timeout - std::min(elapsed, *timeout);
    }
  }
}

}  // namespace hr::compat
