// Names for an event's fields `a`, `b` and `c`, whose meaning depends on its kind. The table of them is in
// base/trace_events.h.
#pragma once

#include <cstdint>
#include <optional>

#include "base/trace_events.h"

namespace hr::profile {

using trace::Event;
using trace::Kind;

inline bool is_compile_or_lookup(const Event& event) {
  return event.kind == Kind::kCompile || event.kind == Kind::kCacheLookup;
}
/// Of a kCompile or a kCacheLookup.
inline trace::Subject compiled_model(const Event& event) { return event.a; }
inline bool is_cache_hit(const Event& lookup) { return lookup.b != 0; }

inline bool is_first_run_of_plan(const Event& kernel) { return kernel.a != 0; }
/// Of a kShare or a kCounters: when the kernel that it belongs to started.
inline trace::Time kernel_start(const Event& event) {
  return event.kind == Kind::kShare ? event.a : event.start;
}

inline bool is_stream_event(const Event& event) {
  return event.kind == Kind::kLaunch || event.kind == Kind::kStreamTask;
}
inline int64_t stream_task_id(const Event& event) { return event.a; }

/// The id of the flow's message that the event is about, or 0.
inline int64_t message_of(const Event& event) {
  switch (event.kind) {
    case Kind::kNodeCall:
    case Kind::kMember:
    case Kind::kQueueWait:
    case Kind::kRequest:
    case Kind::kCoding:
    case Kind::kFeed:
    case Kind::kFetch: return event.a;
    default: return 0;
  }
}

inline bool is_from_event_loop(const Event& feed) { return feed.b != 0; }
/// Of a kFetch: it is the moment at which a submitted message was answered, and not a caller's call.
inline bool is_answer_to_request(const Event& fetch) { return fetch.b != 0; }

inline int64_t http_status(const Event& request) { return request.b; }

inline int64_t batch_size(const Event& node_call) { return node_call.b; }
/// Nothing unless the node batches.
inline std::optional<trace::Time> copying_time(const Event& node_call) {
  return node_call.c >= 0 ? std::optional(node_call.c) : std::nullopt;
}

inline int64_t depth_on_arrival(const Event& queue_wait) { return queue_wait.b; }
inline int64_t depth_on_departure(const Event& queue_wait) { return queue_wait.c; }

}  // namespace hr::profile
