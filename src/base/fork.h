// A forked child has a copy of every lock, but only one of the threads that might release them.
#pragma once

#include <functional>
#include <list>
#include <mutex>

namespace hr {

/// Runs its actions around every fork, for as long as it lives. Any of them may be empty.
class AtFork {
 public:
  struct Actions {
    std::function<void()> before = {};
    std::function<void()> in_parent = {};
    std::function<void()> in_child = {};
  };

  explicit AtFork(Actions actions);
  ~AtFork();
  AtFork(const AtFork&) = delete;
  AtFork& operator=(const AtFork&) = delete;

 private:
  std::list<Actions>::iterator registration_;
};

/// A fork waits for it, so that the child finds what it guards whole. Whoever holds it must take no other
/// lock, and neither make nor destroy an AtFork.
class ForkSafeMutex : public std::mutex {
  AtFork at_fork_{{
      .before = [this] { lock(); },
      .in_parent = [this] { unlock(); },
      .in_child = [this] { unlock(); },
  }};
};

}  // namespace hr
