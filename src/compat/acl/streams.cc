#include "compat/acl/streams.h"

#include <bitset>
#include <cstdint>
#include <map>
#include <mutex>

#include "base/fail.h"
#include "engine/task_queue.h"

namespace hr::compat {
namespace {

struct StreamTable {
  void* new_handle() { return reinterpret_cast<void*>(++handle_count); }

  std::mutex mutex;
  uintptr_t handle_count = 0;
  std::map<void*, Stream> streams = {{nullptr, Stream()}};
  std::map<void*, std::optional<Event>> events;
};

StreamTable& stream_table() {
  static auto& table = *new StreamTable;  // Outlives threads at exit.
  return table;
}

// Streams may share a bit, which only costs a wait. A set would be destroyed before a program's static
// objects.
thread_local std::bitset<1021> streams_of_this_thread;

size_t thread_bit_of(const Stream& stream) {
  return reinterpret_cast<uintptr_t>(&TaskQueue::of(stream)) % streams_of_this_thread.size();
}

template <class Map>
auto find_handle(Map& map, void* handle, const char* kind) {
  const auto found = map.find(handle);
  if (found == map.end()) fail<InputError>("the ", kind, " was never created, or has been destroyed");
  return found;
}

}  // namespace

void* create_stream() {
  StreamTable& table = stream_table();
  const std::lock_guard lock(table.mutex);
  void* handle = table.new_handle();
  table.streams.try_emplace(handle);
  return handle;
}

Stream stream_at(void* handle) {
  StreamTable& table = stream_table();
  const std::lock_guard lock(table.mutex);
  const Stream& stream = find_handle(table.streams, handle, "stream")->second;
  streams_of_this_thread.set(thread_bit_of(stream));
  return stream;
}

bool is_used_by_this_thread(const Stream& stream) {
  return streams_of_this_thread.test(thread_bit_of(stream));
}

Stream remove_stream(void* handle) {
  StreamTable& table = stream_table();
  const std::lock_guard lock(table.mutex);
  return table.streams.extract(find_handle(table.streams, handle, "stream")).mapped();
}

std::vector<Stream> live_streams() {
  StreamTable& table = stream_table();
  const std::lock_guard lock(table.mutex);
  std::vector<Stream> streams;
  for (const auto& [handle, stream] : table.streams) {
    if (!TaskQueue::of(stream).is_forked()) streams.push_back(stream);
  }
  return streams;
}

void* create_event() {
  StreamTable& table = stream_table();
  const std::lock_guard lock(table.mutex);
  void* handle = table.new_handle();
  table.events.try_emplace(handle);
  return handle;
}

std::optional<Event> event_at(void* handle) {
  StreamTable& table = stream_table();
  const std::lock_guard lock(table.mutex);
  return find_handle(table.events, handle, "event")->second;
}

void set_event(void* handle, const Event& event) {
  StreamTable& table = stream_table();
  const std::lock_guard lock(table.mutex);
  find_handle(table.events, handle, "event")->second = event;
}

void remove_event(void* handle) {
  StreamTable& table = stream_table();
  const std::lock_guard lock(table.mutex);
  table.events.erase(find_handle(table.events, handle, "event"));
}

}  // namespace hr::compat
