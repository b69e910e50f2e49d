#include "plan/order.h"

#include <algorithm>
#include <array>
#include <queue>
#include <unordered_set>
#include <utility>

#include "plan/cost.h"

namespace hr {
namespace {

using Steps = std::vector<int32_t>;

// A value is made a second time only so that it need not be kept meanwhile, which starting early would undo.
std::vector<bool> find_recomputed(const ir::Program& program) {
  std::vector<Digest> digests;
  std::unordered_set<Digest, Digest::Hash> seen;
  std::vector<bool> is_recomputed;
  Hasher hasher;
  for (const ir::Node& node : program.nodes) {
    digests.push_back(digest_of(node, digests, hasher));
    const bool is_new = seen.insert(digests.back()).second;
    is_recomputed.push_back(!is_new && node.op != ir::Op::kTransfer);
  }
  return is_recomputed;
}

/// Which steps must come before which.
class StepGraph {
 public:
  StepGraph(const Plan& plan, const Ordering& ordering)
      : successors_(plan.steps.size()),
        waiting_for_(plan.steps.size()),
        costs_(plan.steps.size()),
        ranks_(plan.steps.size()) {
    add_edges(plan);
    add_costs_and_ranks(plan, ordering);
  }

  double cost(int32_t step) const { return costs_[step]; }
  /// The time of the longest path from its start to the end of the run.
  double rank(int32_t step) const { return ranks_[step]; }
  const Steps& successors(int32_t step) const { return successors_[step]; }

  Steps roots() const {
    Steps found;
    for (int32_t step = 0; step < std::ssize(waiting_for_); ++step) {
      if (waiting_for_[step] == 0) found.push_back(step);
    }
    return found;
  }
  /// Counts one of the steps before `step` as done, and says whether that was the last.
  bool finish_predecessor_of(int32_t step) {
    --waiting_for_[step];
    return waiting_for_[step] == 0;
  }

 private:
  static constexpr int32_t kNoStep = -1;

  void link(int32_t from, int32_t to) {
    if (from == kNoStep || from == to) return;
    successors_[from].push_back(to);
    ++waiting_for_[to];
  }

  void add_edges(const Plan& plan) {
    Steps writers(plan.program.size(), kNoStep);
    std::vector<Steps> readers(plan.program.size());
    const std::vector<bool> is_recomputed = find_recomputed(plan.program);
    for (int32_t step = 0; step < std::ssize(plan.steps); ++step) {
      const ir::Value value = plan.steps[step].value;
      const ir::Node& node = plan.program[value];
      for (const ir::Value input : node.inputs) {
        const int32_t owner = owner_of(plan.program, input).id;
        link(writers[owner], step);
        readers[owner].push_back(step);
      }
      // An update overwrites its weight, so it waits for all that read the old one.
      if (node.op == ir::Op::kUpdate) {
        for (const int32_t reader : readers[node.inputs[0].id]) link(reader, step);
        writers[node.inputs[0].id] = step;
      }
      if (is_recomputed[value.id]) link(step - 1, step);
      writers[value.id] = step;
    }
  }

  void add_costs_and_ranks(const Plan& plan, const Ordering& ordering) {
    for (int64_t index = std::ssize(plan.steps) - 1; index >= 0; --index) {
      const Step& step = plan.steps[index];
      const std::optional<double> measured =
          ordering.microseconds_of ? ordering.microseconds_of(plan.program, step) : std::nullopt;
      costs_[index] = measured ? *measured : estimated_microseconds(plan.program, plan.program[step.value]);
      for (const int32_t successor : successors_[index])
        ranks_[index] = std::max(ranks_[index], ranks_[successor]);
      ranks_[index] += costs_[index];
    }
  }

  std::vector<Steps> successors_;
  /// For each step, how many of those before it are not done.
  Steps waiting_for_;
  std::vector<double> costs_;
  std::vector<double> ranks_;
};

bool is_transfer(const Plan& plan, const Step& step) {
  return plan.program[step.value].op == ir::Op::kTransfer;
}

/// Orders the steps by taking one that is ready at a time, the highest rank first.
///
/// Transfers come before all else, except those to outputs, which would break up the device's runs of steps.
/// If the two sides overlap, the device is given its work before the host starts on its own, and the host
/// asks for a result only when it has nothing else to do.
class ListScheduler {
 public:
  ListScheduler(const Plan& plan, StepGraph& graph, bool sides_overlap)
      : plan_(plan), graph_(graph), sides_overlap_(sides_overlap) {}

  Steps run() && {
    for (const int32_t root : graph_.roots()) add_ready(root);
    Steps order;
    while (order.size() < plan_.steps.size()) {
      order.push_back(take_ready());
      for (const int32_t successor : graph_.successors(order.back())) {
        if (graph_.finish_predecessor_of(successor)) add_ready(successor);
      }
    }
    return order;
  }

 private:
  /// In order of priority.
  enum Queue : uint8_t { kToDevice, kToHost, kOnDevice, kOnHost, kToOutput, kQueueCount };

  Queue queue_for(int32_t index) const {
    const Step& step = plan_.steps[index];
    if (!is_transfer(plan_, step)) return sides_overlap_ && step.kernel.on_device ? kOnDevice : kOnHost;
    if (step.kernel.on_device) return kToDevice;
    return graph_.successors(index).empty() ? kToOutput : kToHost;
  }

  // The index is negated, so that the earlier of two steps of equal rank comes first.
  void add_ready(int32_t index) { ready_[queue_for(index)].emplace(graph_.rank(index), -index); }

  int32_t take_ready() {
    const bool is_host_busy = sides_overlap_ && !ready_[kOnHost].empty();
    size_t queue = 0;
    while (ready_[queue].empty() || (queue == kToHost && is_host_busy)) ++queue;
    const int32_t index = -ready_[queue].top().second;
    ready_[queue].pop();
    return index;
  }

  const Plan& plan_;
  StepGraph& graph_;
  const bool sides_overlap_;
  std::array<std::priority_queue<std::pair<double, int32_t>>, kQueueCount> ready_;
};

/// Forms the waves, in rounds. Each step that is ready starts a branch, which goes on until it forks or needs
/// another.
class WaveScheduler {
 public:
  WaveScheduler(Plan& plan, StepGraph& graph)
      : plan_(plan), graph_(graph), first_branch_to_(plan.steps.size(), -1) {}

  Steps run() && {
    ready_ = graph_.roots();
    while (!ready_.empty()) {
      std::vector<Branch> branches;
      round_start_ = branch_count_;
      for (const int32_t root : std::exchange(ready_, {})) branches.push_back(grow(root));
      std::ranges::stable_sort(branches, std::greater(), &Branch::on_one_thread);
      const size_t first_shared = first_of_wave(branches);
      Wave wave;
      for (size_t i = 0; i < branches.size(); ++i) {
        if (i >= first_shared) wave.borders.push_back(static_cast<int32_t>(order_.size()));
        std::ranges::copy(branches[i].steps, std::back_inserter(order_));
      }
      wave.borders.push_back(static_cast<int32_t>(order_.size()));
      if (wave.borders.size() > 1) plan_.waves.push_back(std::move(wave));
    }
    return std::move(order_);
  }

 private:
  // What it takes to hand out work and to wait for it.
  static constexpr double kSharingMicroseconds = 2;
  // What threads lose by splitting one kernel.
  static constexpr double kSplitLoss = 1.15;

  struct Branch {
    Steps steps;
    /// Its time, in microseconds.
    double on_one_thread = 0;
    double on_all_threads = 0;
  };

  Branch grow(int32_t root) {
    const int32_t number = branch_count_;
    ++branch_count_;
    Branch branch;
    Steps next = {root};
    while (next.size() == 1) {
      const int32_t step = next[0];
      next.clear();
      branch.steps.push_back(step);
      const double cost = graph_.cost(step);
      branch.on_one_thread += cost;
      branch.on_all_threads += std::min(cost, kSharingMicroseconds + kSplitLoss * cost / plan_.threads);
      for (const int32_t successor : graph_.successors(step)) {
        if (first_branch_to_[successor] < round_start_) first_branch_to_[successor] = number;
        if (!graph_.finish_predecessor_of(successor)) continue;
        // A step that also needs another branch of this round waits for the next round.
        Steps& list = first_branch_to_[successor] == number ? next : ready_;
        list.push_back(successor);
      }
    }
    std::ranges::copy(next, std::back_inserter(ready_));
    return branch;
  }

  // The branches come longest first. Those before the wave are so long that they are quicker one after the
  // other, with each step split over the threads.
  size_t first_of_wave(const std::vector<Branch>& branches) const {
    size_t first = branches.size();
    if (plan_.threads == 1) return first;
    double total = 0;
    double best = 0;
    for (size_t count = 1; count <= branches.size(); ++count) {
      const size_t i = branches.size() - count;
      total += branches[i].on_one_thread;
      best += branches[i].on_all_threads;
      const double imbalance =
          std::cmp_greater(count, plan_.threads) ? branches[i + count / 2].on_one_thread / 2 : 0;
      const double as_wave =
          kSharingMicroseconds + std::max(branches[i].on_one_thread, total / plan_.threads + imbalance);
      if (as_wave < best) {
        best = as_wave;
        first = i;
      }
    }
    return first;
  }

  Plan& plan_;
  StepGraph& graph_;
  Steps ready_;
  Steps order_;
  /// For each step, the first branch of this round to lead to it, or else one of an earlier round.
  Steps first_branch_to_;
  int32_t branch_count_ = 0;
  int32_t round_start_ = 0;
};

// Of the device's steps, only transfers touch the host's memory. So if the two sides overlap, it is enough to
// wait just after the last transfer before a step of the host.
void mark_waits(Plan& plan, bool sides_overlap) {
  Step* after_transfer = nullptr;
  for (Step& step : plan.steps) {
    if (is_transfer(plan, step)) {
      after_transfer = &step + 1;
    } else if (step.kernel.on_device) {
      continue;
    } else if (!sides_overlap) {
      step.waits_for_device = true;
    } else if (after_transfer != nullptr) {
      after_transfer->waits_for_device = true;
      after_transfer = nullptr;
    }
  }
}

}  // namespace

void order_steps(Plan& plan, const Ordering& ordering, bool has_device) {
  const bool is_parallel = ordering.executor == Ordering::kParallel;
  if (ordering.executor != Ordering::kLinear) {
    StepGraph graph(plan, ordering);
    const Steps order = is_parallel && !has_device ? WaveScheduler(plan, graph).run()
                                                   : ListScheduler(plan, graph, is_parallel).run();
    std::vector<Step> sorted;
    for (const int32_t step : order) sorted.push_back(std::move(plan.steps[step]));
    plan.steps = std::move(sorted);
  }
  if (has_device) mark_waits(plan, is_parallel);
}

}  // namespace hr
