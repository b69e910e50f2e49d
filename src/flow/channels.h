// A flow of processes: stages that take and put as many messages as they like, on each port apart. Its
// edges carry no tag for a message that was not sent, so they are paired by order or by id instead of in
// lock step, and nothing proves that it cannot stall. The Graph Engine's DataFlow works this way.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "flow/runtime/scheduler.h"

namespace hr::flow {

/// Which messages of several queues belong together.
struct Pairing {
  enum Kind : uint8_t { kByOrder, kById, kNone };
  Kind kind = kByOrder;
  /// By id: a message goes without its partners once more than this many wait, or after `patience`.
  int64_t most_waiting = 0;
  Timeout patience = {};
};

/// A stage that takes and puts its own messages.
struct Process {
  /// Called whenever its queues have a set to take.
  std::function<void()> step;
  Pairing pairing = {};
  CustomTask::Role role = CustomTask::Role::kRelay;
};

CustomTask task_of(Process process);
/// Null for a window.
const Process* process_of(const StageLayout& stage);

struct Packet {
  Tag tag;
  Message value;
};
/// One place for each port.
using Packets = std::vector<std::optional<Packet>>;

/// Any thread may act for any stage. Calls throw TimeoutError, having changed nothing, or Error once the flow
/// is cancelled.
class Channels final : public Scheduler {
 public:
  /// In place of a stage: it puts to the flow's inputs, and takes from its outputs.
  static constexpr int kCaller = -1;

  /// Its stages are processes and windows.
  explicit Channels(Layout layout);

  /// One packet for each port, all or none. The caller's packets without an id get the next one, which
  /// is returned. Ids count as unsigned, and InputError is thrown if they go down.
  int64_t put(int stage, std::span<const size_t> ports, std::span<Packet> packets, Timeout timeout = {});
  /// The next set, which may have gaps unless it is paired by order.
  Packets take(int stage, std::span<const size_t> ports, const Pairing& pairing, Timeout timeout = {});
  /// The same without waiting. It is empty if there is no set.
  Packets take_ready(int stage, std::span<const size_t> ports, const Pairing& pairing);
  /// How many packets wait there, those without a value too.
  int64_t waiting(int stage, size_t port);
  /// Has each function take a step, with or without input.
  void nudge_functions();
  /// Throws away what reaches the outputs, until nothing moves any more. If the queues get no shorter for as
  /// long as `patience`, it warns and gives up.
  void finish(std::chrono::duration<double> patience);
  using Scheduler::is_cancelled;

 private:
  std::vector<Queue*> queues_of(int stage, std::span<const size_t> ports);
  Packets pop(std::span<Queue* const> queues, const Pairing& pairing);
  int64_t number(std::span<const size_t> ports, std::span<Packet> packets);
  enum class Awaited { kRoom, kMessages };
  void wait(Lock& lock, int stage, Awaited awaited, Timeout timeout, const std::function<Time()>& due);

  Lane& lane_;
  std::vector<uint64_t> last_ids_;
};

}  // namespace hr::flow
