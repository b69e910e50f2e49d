// The threads that use a trainer take turns.
#pragma once

#include <atomic>
#include <thread>

#include "base/fork.h"

namespace hr::train {

/// A recursive lock. Waiting for it can be interrupted, and a forked child never waits for a thread that it
/// lacks.
class TurnLock {
 public:
  /// Throws Error in a child that was forked during another thread's turn.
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
