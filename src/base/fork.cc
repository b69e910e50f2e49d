#include "base/fork.h"

#include <pthread.h>

#include <utility>

namespace hr {
namespace {

struct ForkWatchers {
  ForkWatchers() { pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child); }

  static ForkWatchers& all() {
    static auto& watchers = *new ForkWatchers;  // Outlives threads at exit.
    return watchers;
  }

  static void before_fork() {
    all().mutex.lock();
    all().run(&AtFork::Actions::before);
  }

  static void after_fork_in_parent() {
    all().run(&AtFork::Actions::in_parent);
    all().mutex.unlock();
  }

  static void after_fork_in_child() {
    all().run(&AtFork::Actions::in_child);
    all().mutex.unlock();
  }

  void run(std::function<void()> AtFork::Actions::*action) const {
    for (const AtFork::Actions& each : actions) {
      if (each.*action) (each.*action)();
    }
  }

  std::mutex mutex;
  std::list<AtFork::Actions> actions;
};

}  // namespace

AtFork::AtFork(Actions actions) {
  ForkWatchers& watchers = ForkWatchers::all();
  const std::lock_guard lock(watchers.mutex);
  registration_ = watchers.actions.insert(watchers.actions.end(), std::move(actions));
}

AtFork::~AtFork() {
  const std::lock_guard lock(ForkWatchers::all().mutex);
  ForkWatchers::all().actions.erase(registration_);
}

}  // namespace hr
