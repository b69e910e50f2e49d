#include "base/trace.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <bitset>
#include <deque>
#include <mutex>
#include <unordered_map>
#include <utility>

namespace hr::trace {
namespace {

// Threads take room from the budget in blocks, so that they seldom touch what they share.
constexpr int64_t kBlockEvents = 64;

struct Buffer {
  uint64_t recording;
  Lane lane;
  std::mutex mutex;
  std::deque<std::vector<Event>> blocks;
  int64_t lost = 0;
  std::bitset<1024> cores;
};

struct State {
  std::mutex mutex;
  /// Counts up at each start and each stop.
  std::atomic<uint64_t> recording = 0;
  std::atomic<int64_t> room = 0;
  std::atomic<Time> full_at = 0;
  /// By threads that came after it was full, and so got no buffer.
  std::atomic<int64_t> lost = 0;
  Time start = 0;
  std::vector<std::shared_ptr<Buffer>> buffers;
  std::vector<Description> descriptions;
  std::unordered_map<std::string, Subject> texts;

  bool take_room(int64_t events) {
    if (room.fetch_sub(events) >= events) return true;
    Time never = 0;
    full_at.compare_exchange_strong(never, now());
    return false;
  }

  Subject add(Description description, int64_t cost) {
    if (full_at != 0 || !take_room(cost)) return 0;
    descriptions.push_back(std::move(description));
    return recording << 32 | descriptions.size();
  }
};

// Never destroyed, since threads may outlive the process's statics. A forked child starts afresh.
State*& state_pointer() {
  static State* current = [] {
    pthread_atfork(nullptr, nullptr, [] {
      switches = 0;
      const uint64_t next = state_pointer()->recording + 1;
      (state_pointer() = new State)->recording = next;
    });
    return new State;
  }();
  return current;
}

thread_local bool has_thread_ended = false;

Buffer* own_buffer(State& state) {
  if (has_thread_ended) return nullptr;
  static thread_local struct Holder {
    std::shared_ptr<Buffer> buffer;
    ~Holder() { has_thread_ended = true; }
  } holder;
  if (holder.buffer && holder.buffer->recording == state.recording.load(std::memory_order_relaxed))
    return holder.buffer.get();
  const std::lock_guard lock(state.mutex);
  if (switches == 0 || state.full_at != 0) return nullptr;
  char name[16] = {};
  pthread_getname_np(pthread_self(), name, sizeof(name));
  holder.buffer = state.buffers.emplace_back(new Buffer{state.recording, {gettid(), name}});
  return holder.buffer.get();
}

}  // namespace

void start(uint32_t chosen, int64_t most_events) {
  State& state = *state_pointer();
  const std::lock_guard lock(state.mutex);
  ++state.recording;
  state.descriptions.clear(), state.texts.clear();
  state.room = most_events, state.full_at = 0, state.lost = 0, state.start = now();
  switches = chosen;
}

Recording stop() {
  State& state = *state_pointer();
  const std::lock_guard lock(state.mutex);
  switches = 0;
  const uint64_t number = state.recording++;
  Recording recording = {state.start,
                         state.full_at != 0 ? state.full_at.load() : now(),
                         {},
                         std::move(state.descriptions),
                         state.lost};
  std::bitset<1024> cores;
  // What began in an earlier recording, or could not be described, refers to nothing here.
  const auto is_sound = [&](const Event& event) {
    const bool needs_subject =
        event.kind != Kind::kCall && event.kind != Kind::kLaunch && event.kind != Kind::kStreamTask;
    return event.subject == 0 ? !needs_subject && event.start >= recording.start
                              : event.subject >> 32 == number;
  };
  for (const std::shared_ptr<Buffer>& buffer : std::exchange(state.buffers, {})) {
    const std::lock_guard held(buffer->mutex);
    Lane& lane = recording.lanes.emplace_back(buffer->lane);
    for (; !buffer->blocks.empty(); buffer->blocks.pop_front())
      std::ranges::copy_if(buffer->blocks.front(), std::back_inserter(lane.events), is_sound);
    for (Event& event : lane.events)
      event.start = std::max(event.start, recording.start), event.end = std::max(event.end, event.start);
    recording.lost += buffer->lost;
    cores |= buffer->cores;
  }
  recording.cores_touched = static_cast<int>(cores.count());
  return recording;
}

void record(const Event& event) {
  State& state = *state_pointer();
  Buffer* buffer = own_buffer(state);
  if (buffer == nullptr) return void(++state.lost);
  const std::lock_guard lock(buffer->mutex);
  const bool needs_block = buffer->blocks.empty() || buffer->blocks.back().size() == kBlockEvents;
  if (state.full_at.load(std::memory_order_relaxed) != 0 || (needs_block && !state.take_room(kBlockEvents)))
    return void(++buffer->lost);
  if (needs_block) buffer->blocks.emplace_back().reserve(kBlockEvents);
  buffer->blocks.back().push_back(event);
  buffer->cores[static_cast<size_t>(sched_getcpu()) % buffer->cores.size()] = true;
}

Subject subject_for(const std::string& text) {
  State& state = *state_pointer();
  const std::lock_guard lock(state.mutex);
  if (const auto known = state.texts.find(text); known != state.texts.end()) return known->second;
  const Subject subject = state.add(text, 1 + std::ssize(text) / 256);
  return subject == 0 ? subject : state.texts[text] = subject;
}

bool Handle::is_current(Subject subject) {
  return subject != 0 && subject >> 32 == state_pointer()->recording.load(std::memory_order_relaxed);
}

Subject Handle::add(const std::function<Description()>& describe) const {
  State& state = *state_pointer();
  const uint64_t recording = state.recording;
  if (state.full_at != 0) return 0;
  Description description = describe();
  const std::lock_guard lock(state.mutex);
  if (is_current(subject_)) return subject_;
  const auto* plan = std::get_if<PlanInfo>(&description);
  const int64_t cost = plan != nullptr ? 1 + std::ssize(plan->steps) : 1;
  return subject_ = recording == state.recording ? state.add(std::move(description), cost) : 0;
}

}  // namespace hr::trace
