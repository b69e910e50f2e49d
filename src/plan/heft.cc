#include "plan/heft.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace hr::heft {
namespace {

/// When a processor is busy. Neighbours are merged, so that a search passes only real gaps.
class Bookings {
 public:
  double first_gap(double ready, double length) const {
    auto next = busy_.upper_bound(ready);
    if (next != busy_.begin()) ready = std::max(ready, std::prev(next)->second);
    for (; next != busy_.end() && next->first < ready + length; ++next) ready = next->second;
    return ready;
  }

  void book(double start, double end) {
    if (const auto after = busy_.find(end); after != busy_.end()) end = after->second, busy_.erase(after);
    const auto next = busy_.upper_bound(start);
    (next != busy_.begin() && std::prev(next)->second == start ? std::prev(next)->second : busy_[start]) =
        end;
  }

 private:
  std::map<double, double> busy_;  // start to end
};

double mean_time(const Task& task) {
  double sum = 0, count = 0;
  for (const std::optional<double>& time : task.times) sum += time.value_or(0), count += time ? 1 : 0;
  return sum / count;
}

}  // namespace

std::vector<Slot> schedule(std::span<const Task> tasks, bool overlap) {
  std::vector<Slot> slots(tasks.size());
  for (size_t task = tasks.size(); task-- > 0;) {
    slots[task].rank += mean_time(tasks[task]);
    for (const Edge& edge : tasks[task].needs)
      slots[edge.from].rank = std::max(slots[edge.from].rank, edge.transfer + slots[task].rank);
  }
  std::vector<size_t> order(tasks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t task) { return slots[task].rank; });

  std::map<int, Bookings> bookings;
  for (double all_done = 0; const size_t task : order) {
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
      start = bookings[processor].first_gap(start, *time);
      if (start + *time < best.end) best = {processor, start, start + *time, best.rank};
    }
    if (best.end > best.start) bookings[best.processor].book(best.start, best.end);
    all_done = best.end;
  }
  return slots;
}

}  // namespace hr::heft
