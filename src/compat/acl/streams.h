// The streams and events behind ACL's handles. A handle is only a number that is never given twice, so a
// stale one is an InputError.
#pragma once

#include <optional>
#include <vector>

#include "headrace/stream.h"

namespace hr::compat {

void* create_stream();
/// A null handle is the default stream.
Stream stream_at(void* handle);
/// Forgets the handle, and gives its stream.
Stream remove_stream(void* handle);
/// All that can still run: a forked child lacks the threads of its parent's.
std::vector<Stream> live_streams();
/// Whether this thread has ever passed its handle to a call.
bool is_used_by_this_thread(const Stream& stream);

void* create_event();
/// Nothing until it has been recorded.
std::optional<Event> event_at(void* handle);
void set_event(void* handle, const Event& event);
void remove_event(void* handle);

}  // namespace hr::compat
