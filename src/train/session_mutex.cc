#include "train/session_mutex.h"

#include <chrono>

#include "base/fail.h"
#include "headrace/interrupt.h"

namespace hr::train {

void SessionMutex::lock() {
  if (is_abandoned_) {
    fail<Error>(
        "this process was forked while another thread was using the trainer, so its copy may be half "
        "updated; fork between calls, or restore a checkpoint into a new trainer");
  }
  const std::thread::id self = std::this_thread::get_id();
  while (true) {
    std::thread::id owner;
    if (owner_.compare_exchange_strong(owner, self) || owner == self) break;
    InterruptScope::poll();
    InterruptScope::sleep([] { std::this_thread::sleep_for(std::chrono::milliseconds(1)); });
  }
  ++depth_;
}

void SessionMutex::unlock() {
  --depth_;
  if (depth_ == 0) owner_ = std::thread::id();
}

void SessionMutex::note_fork() {
  const std::thread::id owner = owner_;
  if (owner != std::thread::id() && owner != std::this_thread::get_id()) is_abandoned_ = true;
}

}  // namespace hr::train
