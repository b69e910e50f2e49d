#pragma once

#include <sys/syscall.h>
#include <unistd.h>

namespace hr {

/// `gettid`, which glibc has only since 2.30.
inline pid_t this_thread_id() { return static_cast<pid_t>(syscall(SYS_gettid)); }

}  // namespace hr
