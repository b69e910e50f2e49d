#include "base/trace.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <bitset>
#include <deque>
#include <map>
#include <mutex>
#include <set>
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
  bool was_drained = false;
  std::vector<std::shared_ptr<Buffer>> buffers;
  /// Of other processes, by name and thread.
  std::map<std::pair<std::string, int>, std::vector<Event>> merged;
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
  holder.buffer = state.buffers.emplace_back(new Buffer{state.recording, Lane{gettid(), name}});
  return holder.buffer.get();
}

// What began in an earlier recording, or could not be described, refers to nothing here.
void add_if_sound(Event event, uint64_t recording, Time start, Lane& lane) {
  const bool needs_subject = event.kind != Kind::kCall && event.kind != Kind::kLaunch &&
                             event.kind != Kind::kStreamTask && event.kind != Kind::kAllReduce;
  if (event.subject == 0 ? needs_subject || event.start < start : event.subject >> 32 != recording) return;
  event.start = std::max(event.start, start), event.end = std::max(event.end, event.start);
  lane.events.push_back(event);
}

// Gives how much room they had.
int64_t take_events(Buffer& buffer, Recording& recording) {
  const std::lock_guard held(buffer.mutex);
  const int64_t room = kBlockEvents * std::ssize(buffer.blocks);
  Lane& lane = recording.lanes.emplace_back(buffer.lane);
  for (; !buffer.blocks.empty(); buffer.blocks.pop_front()) {
    for (const Event& event : buffer.blocks.front())
      add_if_sound(event, buffer.recording, recording.start, lane);
  }
  recording.lost += std::exchange(buffer.lost, 0);
  return room;
}

int64_t cost_of(const Description& description) {
  const auto* plan = std::get_if<PlanInfo>(&description);
  return plan != nullptr ? 1 + std::ssize(plan->steps) : 1;
}

}  // namespace

void start(uint32_t chosen, int64_t most_events) {
  State& state = *state_pointer();
  const std::lock_guard lock(state.mutex);
  ++state.recording;
  state.descriptions.clear(), state.texts.clear(), state.merged.clear(), state.buffers.clear();
  state.was_drained = false;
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
  std::set<int> threads;
  for (const std::shared_ptr<Buffer>& buffer : std::exchange(state.buffers, {})) {
    take_events(*buffer, recording);
    threads.insert(buffer->lane.thread);
    const std::lock_guard held(buffer->mutex);
    cores |= buffer->cores;
  }
  for (const auto& [key, events] : std::exchange(state.merged, {})) {
    Lane& lane = recording.lanes.emplace_back(key.second, key.first);
    // Threads of different machines may have one number.
    while (!threads.insert(lane.thread).second) lane.thread += 10'000'000;
    for (const Event& event : events) add_if_sound(event, number, recording.start, lane);
  }
  recording.cores_touched = static_cast<int>(cores.count());
  recording.was_forwarded = state.was_drained;
  return recording;
}

uint64_t current_recording() { return switches == 0 ? 0 : state_pointer()->recording.load(); }

int64_t room_left() { return state_pointer()->room; }

Recording drain(size_t known) {
  State& state = *state_pointer();
  const std::lock_guard lock(state.mutex);
  Recording part = {.start = state.start, .lost = state.lost.exchange(0)};
  for (; known < state.descriptions.size(); ++known) part.descriptions.push_back(state.descriptions[known]);
  std::erase_if(state.buffers, [&](const std::shared_ptr<Buffer>& buffer) {
    const bool has_ended = buffer.use_count() == 1;
    return state.room += take_events(*buffer, part), has_ended;
  });
  std::erase_if(part.lanes, [](const Lane& lane) { return lane.events.empty(); });
  state.was_drained = true;
  return part;
}

void merge(uint64_t recording, std::vector<Lane> lanes, int64_t lost) {
  State& state = *state_pointer();
  const std::lock_guard lock(state.mutex);
  if (recording != state.recording) return;
  state.lost += lost;
  for (Lane& lane : lanes) {
    if (state.full_at != 0 || !state.take_room(std::ssize(lane.events))) {
      state.lost += std::ssize(lane.events);
      continue;
    }
    std::vector<Event>& events = state.merged[{std::move(lane.name), lane.thread}];
    events.insert(events.end(), lane.events.begin(), lane.events.end());
  }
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

Subject subject_of(Description description) {
  State& state = *state_pointer();
  const std::lock_guard lock(state.mutex);
  const int64_t cost = cost_of(description);
  return state.add(std::move(description), cost);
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
  const int64_t cost = cost_of(description);
  return subject_ = recording == state.recording ? state.add(std::move(description), cost) : 0;
}

}  // namespace hr::trace
