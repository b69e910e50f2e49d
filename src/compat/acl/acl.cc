// Streams, events and memory. Handles are checked, so that a stale one is an error.
#include "acl/acl.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "base/file.h"
#include "base/memory.h"
#include "base/trace.h"
#include "compat/common/options.h"
#include "compat/acl/streams.h"
#include "engine/task_queue.h"
#include "formats/json.h"

namespace hr::compat {
namespace {

struct Block {
  std::shared_ptr<std::byte> memory;
  size_t size;
  bool is_host;
};

struct Handles {
  std::mutex mutex;
  bool is_initialised = false;
  uintptr_t made = 0;
  std::map<void*, Stream> streams = {{nullptr, Stream()}};
  std::map<void*, std::optional<Event>> events;
  std::map<const void*, Block> blocks;
};

Handles& handles() {
  static auto& kept = *new Handles;  // Outlives threads at exit.
  return kept;
}

template <class Action>
decltype(auto) with_handles(const Action& action) {
  const std::lock_guard lock(handles().mutex);
  return action(handles());
}

template <class Map>
auto entry_at(Map& map, void* handle, const char* kind) {
  const auto found = map.find(handle);
  if (found == map.end()) fail<InputError>("the ", kind, " was never created, or has been destroyed");
  return found;
}

// No handle is given twice.
template <class Map>
void create(Map Handles::*map, void** handle) {
  void*& place = not_null(handle, "the place for the handle");
  with_handles([&](Handles& all) { (all.*map).try_emplace(place = reinterpret_cast<void*>(++all.made)); });
}

std::optional<Event> event_at(void* handle) {
  return with_handles([&](Handles& all) { return entry_at(all.events, handle, "event")->second; });
}

std::map<void*, Stream> live_streams() {
  auto streams = with_handles([](Handles& all) { return all.streams; });
  std::erase_if(streams, [](const auto& entry) { return TaskQueue::of(entry.second).is_forked(); });
  return streams;
}

template <class Action>
aclError acl_call(const char* call, const Action& action) {
  const trace::Span span(trace::kStreams, call);
  const ge::Status status = guarded(call, action);
  if (status == ge::PARAM_INVALID || status == ge::PATH_INVALID) return ACL_ERROR_INVALID_PARAM;
  return status > 999999 ? ACL_ERROR_FAILURE : static_cast<aclError>(status);
}

void allocate_block(void** memory, size_t size, bool is_host) {
  void*& place = not_null(memory, "the place for the address");
  if (size == 0) fail<InputError>("the size is 0");
  try {
    Block block = {allocate(size), size, is_host};
    with_handles([&](Handles& all) { all.blocks[place = block.memory.get()] = block; });
  } catch (const Error& error) {
    refuse(ACL_ERROR_BAD_ALLOC, error.what());
  }
}

void free_block(void* memory, bool is_host) {
  const auto taken = with_handles([&](Handles& all) {
    if (!all.blocks.contains(memory) || all.blocks.at(memory).is_host != is_host)
      fail<InputError>("the address did not come from ", is_host ? "aclrtMallocHost" : "aclrtMalloc",
                       ", or has been freed");
    return all.blocks.extract(memory).mapped().memory;
  });
  for (const auto& [handle, stream] : live_streams()) {
    // A stream's own work cannot wait, so there the streams keep the memory instead.
    TaskQueue::is_on_a_stream() ? stream.enqueue([taken] {}) : stream.record().synchronize();
  }
}

void check_room(const void* start, size_t count, const char* role) {
  not_null(static_cast<const char*>(start), role);
  if (const size_t room = room_at(start); count > room)
    fail<InputError>(role, " has ", room, " bytes, but the count is ", count);
}

void check_target(const void* to, size_t room, size_t count) {
  if (count > room)
    fail<InputError>("the count is ", count, " bytes, but the destination's size is given as ", room);
  if (count > 0) check_room(to, count, "the destination");
}

std::function<void()> checked_copy(void* to, size_t room, const void* from, size_t count, int kind) {
  if (kind < ACL_MEMCPY_HOST_TO_HOST || kind > ACL_MEMCPY_DEVICE_TO_DEVICE)
    fail<InputError>("there is no kind of copy ", kind);
  check_target(to, room, count);
  if (count == 0) return [] {};
  check_room(from, count, "the source");
  return [=] { std::memmove(to, from, count); };
}

void set_initialised(bool wanted) {
  if (with_handles([&](Handles& all) { return std::exchange(all.is_initialised, wanted); }) != wanted) return;
  wanted ? refuse(ACL_ERROR_REPEAT_INITIALIZE, "it has been called already")
         : refuse(ACL_ERROR_UNINITIALIZE, "aclInit has not been called");
}

}  // namespace

size_t room_at(const void* address) {
  return with_handles([&](Handles& all) {
    const auto after = all.blocks.upper_bound(address);
    if (after == all.blocks.begin()) return SIZE_MAX;
    const Block& block = std::prev(after)->second;
    const size_t offset =
        reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(block.memory.get());
    return offset < block.size ? block.size - offset : SIZE_MAX;
  });
}

Stream stream_at(void* handle) {
  return with_handles([&](Handles& all) { return entry_at(all.streams, handle, "stream")->second; });
}

}  // namespace hr::compat

using namespace hr::compat;

aclError aclInit(const char* config_path) {
  return acl_call("aclInit", [&] {
    if (config_path != nullptr && *config_path != '\0') {
      const hr::FileBytes file(config_path);
      if (!file.bytes().empty() && !hr::parse_json(file.bytes()).empty())
        warn("the file that aclInit got has no effect; for a profile, use ge/ge_prof.h");
    }
    set_initialised(true);
  });
}

aclError aclFinalize() {
  return acl_call("aclFinalize", [] { set_initialised(false); });
}

const char* aclGetRecentErrMsg() {
  static thread_local std::string kept;
  return (kept = last_error()).empty() ? nullptr : kept.c_str();
}

aclError aclrtSetDevice(int32_t device) {
  return acl_call("aclrtSetDevice", [&] { check_device(device); });
}

aclError aclrtResetDevice(int32_t device) {
  return acl_call("aclrtResetDevice", [&] { check_device(device); });
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  return acl_call("aclrtGetDeviceCount", [&] { not_null(count, "the place for the count") = 1; });
}

aclError aclrtSynchronizeDevice() {
  return acl_call("aclrtSynchronizeDevice", [] {
    const std::map<void*, hr::Stream> streams = live_streams();
    // All of them first, so that a failure is not reported while others still work.
    for (const auto& [handle, stream] : streams) stream.record().synchronize();
    for (const auto& [handle, stream] : streams) stream.synchronize();
  });
}

aclError aclrtCreateStream(aclrtStream* stream) {
  return acl_call("aclrtCreateStream", [&] { create(&Handles::streams, stream); });
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return acl_call("aclrtSynchronizeStream", [&] { stream_at(stream).synchronize(); });
}

aclError aclrtDestroyStream(aclrtStream stream) {
  return acl_call("aclrtDestroyStream", [&] {
    if (stream == nullptr) hr::fail<hr::InputError>("the stream is a null pointer");
    stream_at(stream).record().synchronize();
    with_handles([&](Handles& all) { return all.streams.extract(entry_at(all.streams, stream, "stream")); })
        .mapped()
        .synchronize();
  });
}

aclError aclrtCreateEvent(aclrtEvent* event) {
  return acl_call("aclrtCreateEvent", [&] { create(&Handles::events, event); });
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
  return acl_call("aclrtRecordEvent", [&] {
    const hr::Event mark = stream_at(stream).record();
    with_handles([&](Handles& all) { entry_at(all.events, event, "event")->second = mark; });
  });
}

aclError aclrtSynchronizeEvent(aclrtEvent event) {
  return acl_call("aclrtSynchronizeEvent", [&] {
    if (const auto mark = event_at(event)) mark->synchronize();
  });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  return acl_call("aclrtStreamWaitEvent", [&] {
    const hr::Stream waiting = stream_at(stream);
    if (const auto mark = event_at(event)) waiting.wait(*mark);
  });
}

aclError aclrtDestroyEvent(aclrtEvent event) {
  return acl_call("aclrtDestroyEvent", [&] {
    with_handles([&](Handles& all) { all.events.erase(entry_at(all.events, event, "event")); });
  });
}

aclError aclrtMalloc(void** memory, size_t size, aclrtMemMallocPolicy) {
  return acl_call("aclrtMalloc", [&] { allocate_block(memory, size, false); });
}

aclError aclrtMallocHost(void** memory, size_t size) {
  return acl_call("aclrtMallocHost", [&] { allocate_block(memory, size, true); });
}

aclError aclrtFree(void* memory) {
  return acl_call("aclrtFree", [&] { free_block(memory, false); });
}

aclError aclrtFreeHost(void* memory) {
  return acl_call("aclrtFreeHost", [&] { free_block(memory, true); });
}

aclError aclrtMemset(void* memory, size_t room, int32_t value, size_t count) {
  return acl_call("aclrtMemset", [&] {
    check_target(memory, room, count),
        std::fill_n(static_cast<char*>(memory), count, static_cast<char>(value));
  });
}

aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t count, aclrtMemcpyKind kind) {
  return acl_call("aclrtMemcpy", [&] { checked_copy(to, room, from, count, kind)(); });
}

aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t count, aclrtMemcpyKind kind,
                          aclrtStream stream) {
  return acl_call("aclrtMemcpyAsync",
                  [&] { stream_at(stream).enqueue(checked_copy(to, room, from, count, kind)); });
}
