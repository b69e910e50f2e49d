#include "base/fork.h"

#include <pthread.h>

namespace hr {
namespace {

struct ForkWatchers {
  ForkWatchers() {
    pthread_atfork([] { all().mutex.lock(), all().run(&AtFork::Actions::before); },
                   [] { all().run(&AtFork::Actions::in_parent), all().mutex.unlock(); },
                   [] { all().run(&AtFork::Actions::in_child), all().mutex.unlock(); });
  }

  static ForkWatchers& all() {
    static auto& watchers = *new ForkWatchers;  // Outlives threads at exit.
    return watchers;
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
  place_ = watchers.actions.insert(watchers.actions.end(), std::move(actions));
}

AtFork::~AtFork() {
  const std::lock_guard lock(ForkWatchers::all().mutex);
  ForkWatchers::all().actions.erase(place_);
}

}  // namespace hr
