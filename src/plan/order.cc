#include "plan/order.h"

#include <algorithm>
#include <array>
#include <queue>
#include <unordered_set>

#include "plan/cost.h"

namespace hr {
namespace {

using Steps = std::vector<int32_t>;

// A value is made a second time only so that it need not be kept meanwhile, which starting early would undo.
std::vector<bool> find_repeats(const ir::Program& program) {
  std::vector<Digest> digests;
  std::unordered_set<Digest, Digest::Hash> seen;
  std::vector<bool> is_repeat;
  for (Hasher hasher; const ir::Node& node : program.nodes) {
    digests.push_back(digest_of(node, digests, hasher));
    is_repeat.push_back(!seen.insert(digests.back()).second && node.op != ir::Op::kTransfer);
  }
  return is_repeat;
}

/// Which steps must come before which.
class StepGraph {
 public:
  StepGraph(const Plan& plan, const Ordering& ordering)
      : followers_(plan.steps.size()),
        unmet_(plan.steps.size()),
        costs_(plan.steps.size()),
        ranks_(plan.steps.size()) {
    Steps writers(plan.program.size(), -1);
    std::vector<Steps> readers(plan.program.size());
    const std::vector<bool> is_repeat = find_repeats(plan.program);
    for (int32_t step = 0; step < std::ssize(plan.steps); ++step) {
      const ir::Node& node = plan.program[plan.steps[step].value];
      for (const ir::Value input : node.inputs) {
        const int32_t owner = owner_of(plan.program, input).id;
        link(writers[owner], step), readers[owner].push_back(step);
      }
      if (node.op == ir::Op::kUpdate) {
        for (const int32_t reader : readers[node.inputs[0].id]) link(reader, step);
        writers[node.inputs[0].id] = step;
      }
      if (is_repeat[plan.steps[step].value.id]) link(step - 1, step);
      writers[plan.steps[step].value.id] = step;
    }
    for (auto step = std::ssize(plan.steps); step-- > 0;) {
      const std::optional<double> measured =
          ordering.microseconds_of ? ordering.microseconds_of(plan.program, plan.steps[step]) : std::nullopt;
      costs_[step] =
          measured ? *measured : estimated_microseconds(plan.program, plan.program[plan.steps[step].value]);
      for (const int32_t follower : followers_[step]) ranks_[step] = std::max(ranks_[step], ranks_[follower]);
      ranks_[step] += costs_[step];
    }
  }

  double cost(int32_t step) const { return costs_[step]; }
  /// The time of the longest way from its start to the end of the run.
  double rank(int32_t step) const { return ranks_[step]; }
  const Steps& followers(int32_t step) const { return followers_[step]; }

  Steps roots() const {
    Steps found;
    for (int32_t step = 0; step < std::ssize(unmet_); ++step) {
      if (unmet_[step] == 0) found.push_back(step);
    }
    return found;
  }
  /// Counts one of the steps before it as done, and says whether that was the last.
  bool meet(int32_t follower) { return --unmet_[follower] == 0; }

 private:
  void link(int32_t from, int32_t to) {
    if (from >= 0 && from != to) followers_[from].push_back(to), ++unmet_[to];
  }

  std::vector<Steps> followers_;
  Steps unmet_;
  std::vector<double> costs_, ranks_;
};

bool is_transfer(const Plan& plan, const Step& step) {
  return plan.program[step.value].op == ir::Op::kTransfer;
}

// One ready step at a time, the highest rank first. Copies come before all, except those to outputs, which
// would break up the device's stretches. To `overlap`, the device is given its work before the host starts
// on its own, and the host asks for a result only when it has nothing else to do.
Steps by_rank(const Plan& plan, StepGraph& graph, bool overlaps) {
  enum Sort : uint8_t { kToDevice, kToHost, kOnDevice, kOnHost, kToOutput, kSorts };
  std::array<std::priority_queue<std::pair<double, int32_t>>, kSorts> ready;
  const auto add = [&](int32_t index) {
    const Step& step = plan.steps[index];
    const Sort sort = !is_transfer(plan, step) ? (overlaps && step.kernel.on_device ? kOnDevice : kOnHost)
                      : step.kernel.on_device  ? kToDevice
                      : graph.followers(index).empty() ? kToOutput
                                                       : kToHost;
    ready[sort].emplace(graph.rank(index), -index);
  };
  std::ranges::for_each(graph.roots(), add);
  Steps order;
  while (order.size() < plan.steps.size()) {
    size_t sort = 0;
    while (ready[sort].empty() || (sort == kToHost && overlaps && !ready[kOnHost].empty())) ++sort;
    order.push_back(-ready[sort].top().second);
    ready[sort].pop();
    for (const int32_t follower : graph.followers(order.back())) {
      if (graph.meet(follower)) add(follower);
    }
  }
  return order;
}

/// Works in rounds. Each step that is ready starts a branch, which goes on until it forks or needs another.
class WaveMaker {
 public:
  WaveMaker(Plan& plan, StepGraph& graph)
      : plan_(plan), graph_(graph), first_feeders_(plan.steps.size(), -1) {}

  Steps run() && {
    for (ready_ = graph_.roots(); !ready_.empty();) {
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
  // What it takes to hand out work and to wait for it, and what threads lose by splitting one kernel.
  static constexpr double kSharingMicroseconds = 2, kSplitLoss = 1.15;

  struct Branch {
    Steps steps;
    double on_one_thread = 0, on_all_threads = 0;
  };

  Branch grow(int32_t root) {
    const int32_t own = branch_count_++;
    Branch branch;
    Steps next = {root};
    while (next.size() == 1) {
      const int32_t step = branch.steps.emplace_back(std::exchange(next, {})[0]);
      const double cost = graph_.cost(step);
      branch.on_one_thread += cost;
      branch.on_all_threads += std::min(cost, kSharingMicroseconds + kSplitLoss * cost / plan_.threads);
      for (const int32_t follower : graph_.followers(step)) {
        if (first_feeders_[follower] < round_start_) first_feeders_[follower] = own;
        if (graph_.meet(follower)) (first_feeders_[follower] == own ? next : ready_).push_back(follower);
      }
    }
    std::ranges::copy(next, std::back_inserter(ready_));
    return branch;
  }

  // The branches before it are so long that they are quicker in turn, each step split over the threads.
  size_t first_of_wave(const std::vector<Branch>& branches) const {
    size_t first = branches.size();
    double total = 0, best = 0;
    for (size_t i = branches.size(); plan_.threads > 1 && i-- > 0;) {
      const size_t count = branches.size() - i;
      total += branches[i].on_one_thread, best += branches[i].on_all_threads;
      const double uneven =
          std::cmp_greater(count, plan_.threads) ? branches[i + count / 2].on_one_thread / 2 : 0;
      const double together =
          kSharingMicroseconds + std::max(branches[i].on_one_thread, total / plan_.threads + uneven);
      if (together < best) best = together, first = i;
    }
    return first;
  }

  Plan& plan_;
  StepGraph& graph_;
  Steps ready_, order_;
  /// For each step, the first branch of this round to lead to it, or else one of an earlier round.
  Steps first_feeders_;
  int32_t branch_count_ = 0, round_start_ = 0;
};

// Only transfers touch the host's memory, so to `overlap` it is enough to wait just after the last of them.
void mark_waits(Plan& plan, bool overlaps) {
  Step* after_transfer = nullptr;
  for (Step& step : plan.steps) {
    if (is_transfer(plan, step)) {
      after_transfer = &step + 1;
    } else if (!step.kernel.on_device && (!overlaps || after_transfer != nullptr)) {
      (overlaps ? *std::exchange(after_transfer, nullptr) : step).waits_for_device = true;
    }
  }
}

}  // namespace

void order_steps(Plan& plan, const Ordering& ordering, bool has_device) {
  const bool is_parallel = ordering.executor == Ordering::kParallel;
  if (ordering.executor != Ordering::kLinear) {
    StepGraph graph(plan, ordering);
    std::vector<Step> sorted;
    for (const int32_t step :
         is_parallel && !has_device ? WaveMaker(plan, graph).run() : by_rank(plan, graph, is_parallel))
      sorted.push_back(std::move(plan.steps[step]));
    plan.steps = std::move(sorted);
  }
  if (has_device) mark_waits(plan, is_parallel);
}

}  // namespace hr
