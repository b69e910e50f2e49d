// The C calls of acl/acl.h.
#include "acl/acl.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/file.h"
#include "base/trace.h"
#include "compat/acl/memory.h"
#include "compat/acl/streams.h"
#include "compat/common/options.h"
#include "compat/common/status.h"
#include "formats/json.h"

namespace hr::compat {
namespace {

// ACL's own codes have six digits. Larger ones are the Graph Engine's.
constexpr ge::Status kLargestAclCode = 999999;

std::atomic<bool> is_acl_initialised = false;

aclError to_acl_error(ge::Status status) {
  if (status == ge::PARAM_INVALID || status == ge::PATH_INVALID) return ACL_ERROR_INVALID_PARAM;
  return status > kLargestAclCode ? ACL_ERROR_FAILURE : static_cast<aclError>(status);
}

template <class Action>
aclError acl_call(const char* call, const Action& action) {
  const trace::Span span(trace::kStreams, call);
  return to_acl_error(catch_errors(call, action));
}

void check_range_in_block(const void* start, size_t count, const char* role) {
  check_not_null(start, role);
  const size_t available = bytes_left_at(start);
  if (count > available) fail<InputError>(role, " has ", available, " bytes, but the count is ", count);
}

void check_destination(const void* to, size_t room, size_t count) {
  if (count > room)
    fail<InputError>("the count is ", count, " bytes, but the destination's size is given as ", room);
  if (count > 0) check_range_in_block(to, count, "the destination");
}

void check_copy(const void* to, size_t room, const void* from, size_t count, int kind) {
  if (kind < ACL_MEMCPY_HOST_TO_HOST || kind > ACL_MEMCPY_DEVICE_TO_DEVICE)
    fail<InputError>("there is no kind of copy ", kind);
  check_destination(to, room, count);
  if (count > 0) check_range_in_block(from, count, "the source");
}

// An empty copy may have null pointers, which memmove does not allow.
void copy_bytes(void* to, const void* from, size_t count) {
  if (count > 0) std::memmove(to, from, count);
}

}  // namespace
}  // namespace hr::compat

using namespace hr::compat;

aclError aclInit(const char* config_path) {
  return acl_call("aclInit", [&] {
    if (config_path != nullptr && *config_path != '\0') {
      const hr::FileBytes file(config_path);
      if (!file.bytes().empty() && !hr::parse_json(file.bytes()).empty())
        warn_once("the file that aclInit got has no effect; for a profile, use ge/ge_prof.h");
    }
    const bool was_initialised = is_acl_initialised.exchange(true);
    if (was_initialised) fail_with_status(ACL_ERROR_REPEAT_INITIALIZE, "it has been called already");
  });
}

aclError aclFinalize() {
  return acl_call("aclFinalize", [] {
    const bool was_initialised = is_acl_initialised.exchange(false);
    if (!was_initialised) fail_with_status(ACL_ERROR_UNINITIALIZE, "aclInit has not been called");
  });
}

const char* aclGetRecentErrMsg() {
  static thread_local std::string message;
  message = last_error();
  return message.empty() ? nullptr : message.c_str();
}

aclError aclrtSetDevice(int32_t device) {
  return acl_call("aclrtSetDevice", [&] { check_device(device); });
}

aclError aclrtResetDevice(int32_t device) {
  return acl_call("aclrtResetDevice", [&] { check_device(device); });
}

aclError aclrtGetDevice(int32_t* device) {
  return acl_call("aclrtGetDevice", [&] {
    check_not_null(device, "the place for the device");
    *device = 0;
  });
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  return acl_call("aclrtGetDeviceCount", [&] {
    check_not_null(count, "the place for the count");
    *count = 1;
  });
}

aclError aclrtSynchronizeDevice() {
  return acl_call("aclrtSynchronizeDevice", [] {
    const std::vector<hr::Stream> streams = live_streams();
    // Waits for all of them first, so that a failure is not reported while others still work.
    for (const hr::Stream& stream : streams) stream.record().synchronize();
    for (const hr::Stream& stream : streams) stream.synchronize();
  });
}

aclError aclrtCreateStream(aclrtStream* stream) {
  return acl_call("aclrtCreateStream", [&] {
    check_not_null(stream, "the place for the handle");
    *stream = create_stream();
  });
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return acl_call("aclrtSynchronizeStream", [&] { stream_at(stream).synchronize(); });
}

aclError aclrtDestroyStream(aclrtStream stream) {
  return acl_call("aclrtDestroyStream", [&] {
    check_not_null(stream, "the stream");
    // Its work may still use the handle. A failure of that work is reported once the handle has gone.
    stream_at(stream).record().synchronize();
    remove_stream(stream).synchronize();
  });
}

aclError aclrtCreateEvent(aclrtEvent* event) {
  return acl_call("aclrtCreateEvent", [&] {
    check_not_null(event, "the place for the handle");
    *event = create_event();
  });
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
  return acl_call("aclrtRecordEvent", [&] { set_event(event, stream_at(stream).record()); });
}

aclError aclrtSynchronizeEvent(aclrtEvent event) {
  return acl_call("aclrtSynchronizeEvent", [&] {
    if (const auto recorded = event_at(event)) recorded->synchronize();
  });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  return acl_call("aclrtStreamWaitEvent", [&] {
    const hr::Stream waiting = stream_at(stream);
    if (const auto recorded = event_at(event)) waiting.wait(*recorded);
  });
}

aclError aclrtDestroyEvent(aclrtEvent event) {
  return acl_call("aclrtDestroyEvent", [&] { remove_event(event); });
}

aclError aclrtMalloc(void** memory, size_t size, aclrtMemMallocPolicy) {
  return acl_call("aclrtMalloc", [&] {
    check_not_null(memory, "the place for the address");
    *memory = allocate_block(size, BlockKind::kDevice);
  });
}

aclError aclrtMallocHost(void** memory, size_t size) {
  return acl_call("aclrtMallocHost", [&] {
    check_not_null(memory, "the place for the address");
    *memory = allocate_block(size, BlockKind::kHost);
  });
}

aclError aclrtFree(void* memory) {
  return acl_call("aclrtFree", [&] { free_block(memory, BlockKind::kDevice); });
}

aclError aclrtFreeHost(void* memory) {
  return acl_call("aclrtFreeHost", [&] { free_block(memory, BlockKind::kHost); });
}

aclError aclrtMemset(void* memory, size_t room, int32_t value, size_t count) {
  return acl_call("aclrtMemset", [&] {
    check_destination(memory, room, count);
    std::fill_n(static_cast<char*>(memory), count, static_cast<char>(value));
  });
}

aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t count, aclrtMemcpyKind kind) {
  return acl_call("aclrtMemcpy", [&] {
    check_copy(to, room, from, count, kind);
    copy_bytes(to, from, count);
  });
}

aclError aclrtMemcpyBatch(void** to, size_t* rooms, void** from, size_t* counts, size_t copies,
                          aclrtMemcpyBatchAttr*, size_t*, size_t, size_t* failed) {
  return acl_call("aclrtMemcpyBatch", [&] {
    check_not_null(failed, "the place for the index");
    *failed = SIZE_MAX;
    for (const void* list : std::initializer_list<const void*>{to, rooms, from, counts})
      check_not_null(list, "a list");
    for (size_t i = 0; i < copies; ++i) {
      *failed = i;
      check_copy(to[i], rooms[i], from[i], counts[i], ACL_MEMCPY_HOST_TO_HOST);
    }
    *failed = SIZE_MAX;
    for (size_t i = 0; i < copies; ++i) copy_bytes(to[i], from[i], counts[i]);
  });
}

aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t count, aclrtMemcpyKind kind,
                          aclrtStream stream) {
  return acl_call("aclrtMemcpyAsync", [&] {
    const hr::Stream target = stream_at(stream);
    check_copy(to, room, from, count, kind);
    target.enqueue([=] { copy_bytes(to, from, count); });
  });
}
