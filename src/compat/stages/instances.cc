#include "compat/stages/instances.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <map>
#include <utility>

namespace hr::compat {
namespace {

// Each set of inputs gets a ticket. An instance serves its tickets in order, and only the oldest ticket of
// all may send.
class InstanceGroup final : public DataFlowStage {
 public:
  InstanceGroup(StageWiring wiring, std::vector<std::unique_ptr<DataFlowStage>> instances,
                bool routes_by_load)
      : DataFlowStage(std::move(wiring)), instances_(std::move(instances)), routes_by_load_(routes_by_load) {}

  void start() override {
    for (const auto& instance : instances_) {
      instance->attach(*channels_);
      instance->start();
    }
  }

  void step() override {
    Lock lock(mutex_);
    if (std::optional<Envelopes> inputs = take_set()) {
      const size_t instance = choose_instance(inputs->front());
      run_instance(lock, instance, std::move(inputs));
    } else if (wiring_.scope->settings.catches_exceptions) {
      // A step without input lets each instance hear of an exception.
      for (size_t i = 0; i < instances_.size(); ++i) run_instance(lock, i, std::nullopt);
    }
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  size_t choose_instance(const Envelope& first) const {
    const size_t count = instances_.size();
    if (first.balance_position) {
      const auto chosen = static_cast<size_t>(*first.balance_position * static_cast<double>(count));
      return std::min(chosen, count - 1);
    }
    if (first.route_label != 0) return first.route_label % count;
    if (!routes_by_load_) return first.info.GetTransactionId() % count;
    std::vector<int> loads(count);
    for (const auto& [ticket, instance] : open_tickets_) ++loads[instance];
    return std::ranges::min_element(loads) - loads.begin();
  }

  template <class Condition>
  void wait_until(Lock& lock, const Condition& is_met) {
    while (!ticket_closed_.wait_for(lock, std::chrono::milliseconds(100), is_met)) {
      if (channels_->is_cancelled()) fail<Error>("the flow was cancelled");
    }
  }

  /// It begins and ends with the lock held, and runs the instance without it.
  void run_instance(Lock& lock, size_t instance, std::optional<Envelopes> inputs) {
    const auto ticket = open_tickets_.emplace(ticket_count_, instance).first;
    ++ticket_count_;
    const auto is_instance_free = [&] {
      return std::none_of(open_tickets_.begin(), ticket,
                          [&](const auto& earlier) { return earlier.second == instance; });
    };
    const auto wait_for_earlier_sets = [&] {
      Lock held(mutex_);
      wait_until(held, [&] { return open_tickets_.begin() == ticket; });
    };
    Assignment assignment = {std::move(inputs), wait_for_earlier_sets};

    std::exception_ptr failure;
    try {
      wait_until(lock, is_instance_free);
      lock.unlock();
      instances_[instance]->step_with(assignment);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    if (!lock.owns_lock()) lock.lock();
    open_tickets_.erase(ticket);
    ticket_closed_.notify_all();
    if (failure) std::rethrow_exception(failure);
  }

  const std::vector<std::unique_ptr<DataFlowStage>> instances_;
  const bool routes_by_load_;
  std::mutex mutex_;
  std::condition_variable ticket_closed_;
  uint64_t ticket_count_ = 0;
  /// The instance of each ticket that is not done.
  std::map<uint64_t, size_t> open_tickets_;
};

}  // namespace

std::unique_ptr<DataFlowStage> make_instance_group(StageWiring wiring,
                                                   std::vector<std::unique_ptr<DataFlowStage>> instances,
                                                   bool routes_by_load) {
  if (instances.size() == 1) return std::move(instances[0]);
  return std::make_unique<InstanceGroup>(std::move(wiring), std::move(instances), routes_by_load);
}

}  // namespace hr::compat
