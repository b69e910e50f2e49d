// The queues of a DataFlow, as its stages and its callers use them.
//
// Its stages take and put as many messages as they like, on each port separately. A message that was not sent
// leaves no trace on its edge, so queues are paired by order or by id, instead of in lock step as in
// Headrace's own flows. Nothing proves that such a flow cannot stall.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "compat/stages/pairing.h"
#include "flow/runtime/scheduler.h"

namespace hr::compat {

/// What a queue holds.
struct Packet {
  flow::Tag tag;
  Message value;
};
/// One place for each port. It may have gaps, unless it was paired by order.
using PacketSet = std::vector<std::optional<Packet>>;

/// Any thread may act for any stage. A call that waits throws TimeoutError, having changed nothing, or Error
/// once the flow is cancelled.
class Channels final : public flow::Scheduler {
 public:
  /// Each stage is a window, or has a StepPolicy.
  explicit Channels(flow::Layout layout);
  using Scheduler::is_cancelled;

  /// One packet for each of these inputs of the flow, all or none. Those without an id get the next one.
  /// Gives the first one's id. Throws InputError if an input's ids go down.
  uint64_t feed(std::span<const size_t> ports, std::span<Packet> packets, Timeout timeout);
  /// The next set from these outputs of the flow.
  PacketSet fetch(std::span<const size_t> ports, const Pairing& pairing, Timeout timeout);
  /// Throws away what reaches the outputs, until nothing moves any more. If the queues get no shorter for as
  /// long as `max_stall`, it warns and gives up.
  void drain(std::chrono::duration<double> max_stall);

  /// Sends on an output of `stage`, once there is room.
  void put(int stage, size_t port, Packet packet);
  /// The next set from these inputs of `stage`.
  PacketSet take(int stage, std::span<const size_t> ports, const Pairing& pairing, Timeout timeout);
  /// The same without waiting. It is empty if there is no set.
  PacketSet try_take(int stage, std::span<const size_t> ports, const Pairing& pairing);
  /// How many packets wait at an input of `stage`, those without a value too.
  int64_t queue_size(int stage, size_t port);
  /// Has each function take a step, with or without input.
  void wake_functions();

 private:
  /// The queues that read each port.
  using Fanout = std::span<const std::vector<flow::Queue*>>;
  /// When what is waited for will be so, if nothing else happens.
  using DueTime = std::function<flow::Time()>;

  /// How many packets are in the flow's queues.
  struct Backlog {
    int64_t at_inputs = 0;
    int64_t inside = 0;
  };

  void wait_as_caller(Lock& lock, Signal& signal, const char* complaint, Timeout timeout,
                      const DueTime& due_time);
  void wait_as_stage(Lock& lock, int stage, Timeout timeout, const DueTime& due_time);
  void assign_ids(std::span<const size_t> ports, std::span<Packet> packets);
  void send(Fanout fanout, size_t port, Packet packet, flow::Time now);
  PacketSet pop_set(std::span<flow::Queue* const> queues, const Pairing& pairing);
  std::vector<PacketSet> pop_all_outputs();
  Backlog backlog() const;

  flow::Lane& lane_;
  /// For each input of the flow.
  std::vector<uint64_t> last_ids_;
};

}  // namespace hr::compat
