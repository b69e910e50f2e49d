#include "base/trace.h"
#include "base/thread_id.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <bitset>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>
#include <utility>

namespace hr::trace {

std::atomic<uint32_t> switches = 0;

namespace {

// Threads take room from the budget in blocks, so that they seldom touch what they share.
constexpr int64_t kBlockEvents = 64;

// Threads of different machines may have one number. Such a thread's is raised by this, which no real one
// has.
constexpr int kThreadNumberStep = 10'000'000;

using CoreSet = std::bitset<1024>;

struct Buffer {
  uint64_t recording;
  Lane lane;
  std::mutex mutex;
  std::deque<std::vector<Event>> blocks;
  int64_t lost = 0;
  CoreSet cores;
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
    return (recording << 32) | descriptions.size();
  }
};

uint64_t recording_of(Subject subject) { return subject >> 32; }

State*& state_pointer();

// The parent's state is left as it is, since one of its threads may have held the lock.
void start_afresh_after_fork() {
  switches = 0;
  auto* fresh = new State;
  fresh->recording = state_pointer()->recording + 1;
  state_pointer() = fresh;
}

State* first_state() {
  pthread_atfork(nullptr, nullptr, start_afresh_after_fork);
  return new State;
}

// Never destroyed, since threads may outlive the process's statics.
State*& state_pointer() {
  static State* current = first_state();
  return current;
}

// Destructors of other thread-local objects may still record after the holder has gone.
thread_local bool has_thread_ended = false;

struct BufferHolder {
  std::shared_ptr<Buffer> buffer;
  ~BufferHolder() { has_thread_ended = true; }
};

Buffer* buffer_of_this_thread(State& state) {
  if (has_thread_ended) return nullptr;
  static thread_local BufferHolder holder;
  if (holder.buffer && holder.buffer->recording == state.recording.load(std::memory_order_relaxed))
    return holder.buffer.get();
  const std::lock_guard lock(state.mutex);
  if (switches == 0 || state.full_at != 0) return nullptr;
  char name[16] = {};
  pthread_getname_np(pthread_self(), name, sizeof(name));
  holder.buffer.reset(new Buffer{state.recording, Lane{this_thread_id(), name}});
  state.buffers.push_back(holder.buffer);
  return holder.buffer.get();
}

// What began in an earlier recording, or could not be described, refers to nothing here.
bool belongs_to(const Event& event, uint64_t recording, Time start) {
  if (event.subject != 0) return recording_of(event.subject) == recording;
  const bool needs_subject = event.kind != Kind::kCall && event.kind != Kind::kLaunch &&
                             event.kind != Kind::kStreamTask && event.kind != Kind::kAllReduce;
  return !needs_subject && event.start >= start;
}

void add_if_it_belongs(Event event, uint64_t recording, Time start, Lane& lane) {
  if (!belongs_to(event, recording, start)) return;
  event.start = std::max(event.start, start);
  event.end = std::max(event.end, event.start);
  lane.events.push_back(event);
}

// Gives how much room they had.
int64_t take_events(Buffer& buffer, Recording& recording) {
  const std::lock_guard held(buffer.mutex);
  const int64_t room = kBlockEvents * std::ssize(buffer.blocks);
  Lane& lane = recording.lanes.emplace_back(buffer.lane);
  for (; !buffer.blocks.empty(); buffer.blocks.pop_front()) {
    for (const Event& event : buffer.blocks.front())
      add_if_it_belongs(event, buffer.recording, recording.start, lane);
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
  state.descriptions.clear();
  state.texts.clear();
  state.merged.clear();
  state.buffers.clear();
  state.was_drained = false;
  state.room = most_events;
  state.full_at = 0;
  state.lost = 0;
  state.start = now();
  switches = chosen;
}

Recording stop() {
  State& state = *state_pointer();
  const std::lock_guard lock(state.mutex);
  switches = 0;
  const uint64_t number = state.recording.fetch_add(1);
  Recording recording = {.start = state.start,
                         .end = state.full_at != 0 ? state.full_at.load() : now(),
                         .descriptions = std::move(state.descriptions),
                         .lost = state.lost};
  CoreSet cores;
  std::set<int> threads;
  for (const std::shared_ptr<Buffer>& buffer : std::exchange(state.buffers, {})) {
    take_events(*buffer, recording);
    threads.insert(buffer->lane.thread);
    const std::lock_guard held(buffer->mutex);
    cores |= buffer->cores;
  }
  for (const auto& [key, events] : std::exchange(state.merged, {})) {
    Lane& lane = recording.lanes.emplace_back(key.second, key.first);
    while (threads.contains(lane.thread)) lane.thread += kThreadNumberStep;
    threads.insert(lane.thread);
    for (const Event& event : events) add_if_it_belongs(event, number, recording.start, lane);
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
  for (size_t i = known; i < state.descriptions.size(); ++i)
    part.descriptions.push_back(state.descriptions[i]);
  std::erase_if(state.buffers, [&](const std::shared_ptr<Buffer>& buffer) {
    const bool has_ended = buffer.use_count() == 1;
    state.room += take_events(*buffer, part);
    return has_ended;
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
  Buffer* buffer = buffer_of_this_thread(state);
  if (buffer == nullptr) {
    ++state.lost;
    return;
  }
  const std::lock_guard lock(buffer->mutex);
  const bool is_full = state.full_at.load(std::memory_order_relaxed) != 0;
  const bool needs_block = buffer->blocks.empty() || buffer->blocks.back().size() == kBlockEvents;
  if (is_full || (needs_block && !state.take_room(kBlockEvents))) {
    ++buffer->lost;
    return;
  }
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
  constexpr int64_t kBytesPerEvent = 256;
  const Subject subject = state.add(text, 1 + std::ssize(text) / kBytesPerEvent);
  if (subject != 0) state.texts[text] = subject;
  return subject;
}

bool Handle::is_current(Subject subject) {
  return subject != 0 && recording_of(subject) == state_pointer()->recording.load(std::memory_order_relaxed);
}

Subject Handle::add(const std::function<Description()>& describe) const {
  State& state = *state_pointer();
  const uint64_t recording = state.recording;
  if (state.full_at != 0) return 0;
  Description description = describe();
  const std::lock_guard lock(state.mutex);
  if (is_current(subject_)) return subject_;
  if (recording != state.recording) return 0;
  const int64_t cost = cost_of(description);
  const Subject subject = state.add(std::move(description), cost);
  subject_ = subject;
  return subject;
}

}  // namespace hr::trace
