// Several instances behind one stage.
#include <algorithm>
#include <condition_variable>

#include "compat/stages/workers.h"

namespace hr::compat {
namespace {

// Each set gets a ticket. An instance serves its tickets in order, and only the oldest ticket of all may
// send.
class Instances final : public Worker {
 public:
  Instances(Place place, std::vector<std::unique_ptr<Worker>> all, bool routes_by_load)
      : Worker(std::move(place)), all_(std::move(all)), routes_by_load_(routes_by_load) {}

  void start() override {
    for (const auto& instance : all_) instance->attach(*channels_), instance->start();
  }

  void step() override {
    std::unique_lock lock(mutex_);
    if (std::optional<Envelopes> inputs = take_set()) {
      const size_t instance = instance_for((*inputs)[0]);
      return serve(lock, instance, std::move(inputs));
    }
    // A step without input is for hearing of an exception.
    for (size_t i = 0; place_.scope->settings.catches && i < all_.size(); ++i) serve(lock, i, std::nullopt);
  }

 private:
  size_t instance_for(const Envelope& first) const {
    const size_t count = all_.size();
    if (first.share)
      return std::min(static_cast<size_t>(*first.share * static_cast<double>(count)), count - 1);
    if (first.route_label != 0) return first.route_label % count;
    if (!routes_by_load_) return first.info.GetTransactionId() % count;
    std::vector<int> loads(count);
    for (const auto& [ticket, instance] : open_) ++loads[instance];
    return std::ranges::min_element(loads) - loads.begin();
  }

  template <class Condition>
  void wait(std::unique_lock<std::mutex>& lock, const Condition& is_met) {
    while (!changed_.wait_for(lock, std::chrono::milliseconds(100), is_met)) {
      if (channels_->is_cancelled()) fail<Error>("the flow was cancelled");
    }
  }

  void serve(std::unique_lock<std::mutex>& lock, size_t instance, std::optional<Envelopes> inputs) {
    const auto own = open_.emplace(tickets_++, instance).first;
    const auto is_same = [&](const auto& entry) { return entry.second == instance; };
    Handover handover = {std::move(inputs), [&] {
                           std::unique_lock held(mutex_);
                           wait(held, [&] { return open_.begin() == own; });
                         }};
    std::exception_ptr failure;
    try {
      wait(lock, [&] { return std::none_of(open_.begin(), own, is_same); });
      lock.unlock();
      all_[instance]->step_on(handover);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    if (!lock) lock.lock();
    open_.erase(own), changed_.notify_all();
    if (failure) std::rethrow_exception(failure);
  }

  const std::vector<std::unique_ptr<Worker>> all_;
  const bool routes_by_load_;
  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t tickets_ = 0;
  /// The instance of each ticket that is not done.
  std::map<uint64_t, size_t> open_;
};

}  // namespace

std::unique_ptr<Worker> make_instances(Worker::Place place, std::vector<std::unique_ptr<Worker>> all,
                                       bool routes_by_load) {
  if (all.size() == 1) return std::move(all[0]);
  return std::make_unique<Instances>(std::move(place), std::move(all), routes_by_load);
}

}  // namespace hr::compat
