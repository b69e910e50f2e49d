#include "plan/heft.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace hr::heft {
namespace {

/// When a processor is busy. Neighbours are merged, so that a search passes only real gaps.
class Timeline {
 public:
  double first_gap(double ready, double length) const {
    auto next = busy_.upper_bound(ready);
    if (next != busy_.begin()) ready = std::max(ready, std::prev(next)->second);
    for (; next != busy_.end() && next->first < ready + length; ++next) ready = next->second;
    return ready;
  }

  void book(double start, double end) {
    if (const auto after = busy_.find(end); after != busy_.end()) {
      end = after->second;
      busy_.erase(after);
    }
    const auto next = busy_.upper_bound(start);
    if (next != busy_.begin() && std::prev(next)->second == start) {
      std::prev(next)->second = end;
    } else {
      busy_[start] = end;
    }
  }

 private:
  std::map<double, double> busy_;  // start to end
};

double mean_time(const Task& task) {
  double sum = 0;
  double count = 0;
  for (const std::optional<double>& time : task.times) {
    if (!time) continue;
    sum += *time;
    ++count;
  }
  return sum / count;
}

void set_ranks(std::span<const Task> tasks, std::vector<Slot>& slots) {
  for (int64_t task = std::ssize(tasks) - 1; task >= 0; --task) {
    slots[task].rank += mean_time(tasks[task]);
    for (const Edge& edge : tasks[task].needs)
      slots[edge.from].rank = std::max(slots[edge.from].rank, edge.transfer + slots[task].rank);
  }
}

}  // namespace

std::vector<Slot> schedule(std::span<const Task> tasks, bool overlap) {
  std::vector<Slot> slots(tasks.size());
  set_ranks(tasks, slots);
  std::vector<size_t> order(tasks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t task) { return slots[task].rank; });

  std::map<int, Timeline> timelines;
  double all_done = 0;
  for (const size_t task : order) {
    Slot& best = slots[task];
    best.end = INFINITY;
    for (int processor = 0; processor < std::ssize(tasks[task].times); ++processor) {
      const std::optional<double>& time = tasks[task].times[processor];
      if (!time) continue;
      double start = overlap ? 0 : all_done;
      for (const Edge& edge : tasks[task].needs) {
        const double transfer = slots[edge.from].processor == processor ? 0 : edge.transfer;
        start = overlap ? std::max(start, slots[edge.from].end + transfer) : start + transfer;
      }
      start = timelines[processor].first_gap(start, *time);
      if (start + *time < best.end) best = {processor, start, start + *time, best.rank};
    }
    if (best.end > best.start) timelines[best.processor].book(best.start, best.end);
    all_done = best.end;
  }
  return slots;
}

}  // namespace hr::heft
