#pragma once

#include <atomic>
#include <thread>

#include "base/fork.h"

namespace hr::train {

/// A recursive mutex. Unlike with the standard one, a wait for it can be interrupted, and a forked child
/// never waits for a thread that it lacks.
class SessionMutex {
 public:
  /// Throws Error in a child that was forked while another thread held it.
  void lock();
  void unlock();

 private:
  void note_fork();

  std::atomic<std::thread::id> owner_ = std::thread::id();
  int depth_ = 0;
  bool is_abandoned_ = false;
  AtFork at_fork_{{.in_child = [this] { note_fork(); }}};
};

}  // namespace hr::train
