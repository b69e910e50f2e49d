#include "autodiff/schedule.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

namespace hr::autodiff {
namespace {

using ir::Op;
using ir::Value;
using ir::Values;

// Decides which values of the forward pass are dropped after it, and recomputes them where they are needed.
class Recomputer {
 public:
  explicit Recomputer(const ir::Program& program)
      : original_(program),
        loss_(program.outputs[0]),
        is_forward_(ancestors_of(program, loss_)),
        is_dropped_(program.size()) {}

  // The segments make about as many bytes each. The last is kept, since its backward pass follows at once.
  void drop_segments(int segments) {
    if (segments == 1) return;
    const std::vector<int32_t> last_use = last_forward_uses();
    // For each node, the bytes that are made before it, and those that are alive just after it.
    std::vector<int64_t> bytes_before(loss_.id + 2);
    std::vector<int64_t> live_bytes(loss_.id + 2);
    for (int32_t id = 0; id <= loss_.id; ++id) {
      const int64_t bytes = droppable_bytes({id});
      bytes_before[id + 1] = bytes_before[id] + bytes;
      live_bytes[id] += bytes;
      live_bytes[std::max(last_use[id], id)] -= bytes;
    }
    std::partial_sum(live_bytes.begin(), live_bytes.end(), live_bytes.begin());

    const auto live_bytes_after = [&](double segment_count) {
      const double bytes = static_cast<double>(bytes_before.back()) * segment_count / segments;
      const auto node = std::ranges::lower_bound(bytes_before, static_cast<int64_t>(bytes));
      return live_bytes.begin() + (node - bytes_before.begin());
    };
    // A border may move by this share of a segment, to where the least crosses it.
    constexpr double kBorderSlack = 0.3;
    int32_t start = 0;
    for (int segment = 1; segment < segments; ++segment) {
      const auto least = std::min_element(live_bytes_after(segment - kBorderSlack),
                                          live_bytes_after(segment + kBorderSlack));
      const auto border = static_cast<int32_t>(least - live_bytes.begin());
      for (; start <= std::min(border, loss_.id); ++start)
        is_dropped_[start] = !is_always_kept({start}) && last_use[start] <= border;
    }
  }

  void drop_cheap_values() {
    std::vector<bool> is_read_in_backward(original_.size());
    for (int32_t id = 0; id < original_.size(); ++id) {
      if (is_forward_[id]) continue;
      for (const Value input : original_.nodes[id].inputs)
        is_read_in_backward[owner_of(original_, input).id] = true;
    }
    const auto is_kept_anyway = [&](Value input) {
      const Value owner = owner_of(original_, input);
      return is_always_kept(owner) || (is_read_in_backward[owner.id] && !is_dropped_[owner.id]);
    };
    for (int32_t id = 0; id < original_.size(); ++id) {
      const ir::Node& node = original_.nodes[id];
      const bool is_cheap = traits(node.op).is_cheap_to_recompute && !is_always_kept({id}) &&
                            std::ranges::all_of(node.inputs, is_kept_anyway);
      if (is_cheap || ir::is_view(node.op)) is_dropped_[id] = true;
    }
  }

  ir::Program arrange() && {
    copies_.resize(original_.size());
    for (int32_t id = 0; id <= loss_.id; ++id) {
      if (is_forward_[id]) compute({id});
    }
    arranged_.outputs = {copies_[loss_.id]};
    for (int32_t id = 0; id < original_.size(); ++id) {
      if (is_dropped_[id]) copies_[id] = {};
    }
    // What stands before the loss without serving it waits until it is asked for.
    for (int32_t id = loss_.id + 1; id < original_.size(); ++id) compute({id});
    for (size_t i = 1; i < original_.outputs.size(); ++i)
      arranged_.outputs.push_back(compute(original_.outputs[i]));
    return std::move(arranged_);
  }

 private:
  bool is_always_kept(Value value) const {
    // Such as the statistics of a layer.
    constexpr int64_t kSmallBytes = 16 << 10;
    const ir::Node& node = original_[value];
    return node.op == Op::kInput || node.op == Op::kConstant || node.type.bytes() <= kSmallBytes;
  }

  int64_t droppable_bytes(Value value) const {
    const ir::Node& node = original_[value];
    if (!is_forward_[value.id] || is_always_kept(value) || ir::is_view(node.op)) return 0;
    return node.type.bytes();
  }

  std::vector<int32_t> last_forward_uses() const {
    std::vector<int32_t> last_use(loss_.id + 1);
    for (int32_t id = 0; id <= loss_.id; ++id) {
      if (!is_forward_[id]) continue;
      for (const Value input : original_.nodes[id].inputs) last_use[owner_of(original_, input).id] = id;
    }
    return last_use;
  }

  // Appends `wanted` unless it is there, and before it whatever it needs that is missing.
  Value compute(Value wanted) {
    if (!copies_[wanted.id]) stack_.push_back({wanted});
    while (!stack_.empty()) {
      Frame& frame = stack_.back();
      const ir::Node& node = original_[frame.value];
      if (frame.next_operand < node.inputs.size()) {
        const Value operand = node.inputs[frame.next_operand];
        ++frame.next_operand;
        if (!copies_[operand.id]) stack_.push_back({operand});
        continue;
      }
      arranged_.nodes.push_back(node);
      ir::Node& copy = arranged_.nodes.back();
      for (Value& input : copy.inputs) input = copies_[input.id];
      copies_[frame.value.id] = {arranged_.size() - 1};
      stack_.pop_back();
    }
    return copies_[wanted.id];
  }

  struct Frame {
    Value value;
    size_t next_operand = 0;
  };

  const ir::Program& original_;
  const Value loss_;
  const std::vector<bool> is_forward_;
  std::vector<bool> is_dropped_;
  ir::Program arranged_;
  /// For each original value, its latest copy that may still be read.
  Values copies_;
  std::vector<Frame> stack_;
};

// For each node, the one after which it belongs, or -1 for the start. One that does not move names itself.
std::vector<int32_t> earliest_places(const ir::Program& program) {
  std::vector<int32_t> places(program.size());
  std::vector<int32_t> last_read(program.size(), -1);
  for (int32_t id = 0; id < program.size(); ++id) {
    const ir::Node& node = program.nodes[id];
    int32_t place = id;
    if (node.op == Op::kUpdate) {
      place = last_read[node.inputs[ir::UpdateOperand::kWeight].id];
    } else if (node.op == Op::kColumnSums || ir::is_view(node.op) ||
               traits(node.op).kind == ir::OpKind::kSource) {
      place = -1;
    }
    for (const Value input : node.inputs) place = std::max(place, places[input.id]);
    places[id] = place;
    for (const Value input : node.inputs) {
      int32_t& last = last_read[owner_of(program, input).id];
      last = std::max(last, place);
    }
  }
  return places;
}

}  // namespace

ir::Program with_recomputation(const ir::Program& program, int segments) {
  Recomputer recomputer(program);
  recomputer.drop_segments(segments);
  recomputer.drop_cheap_values();
  return std::move(recomputer).arrange();
}

ir::Program with_early_updates(ir::Program program) {
  const std::vector<int32_t> places = earliest_places(program);
  std::vector<int32_t> order(program.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t id) { return places[id]; });

  ir::Program sorted;
  Values renamed(program.size());
  for (const int32_t id : order) {
    sorted.nodes.push_back(std::move(program.nodes[id]));
    for (Value& input : sorted.nodes.back().inputs) input = renamed[input.id];
    renamed[id] = {sorted.size() - 1};
  }
  for (const Value output : program.outputs) sorted.outputs.push_back(renamed[output.id]);
  return sorted;
}

}  // namespace hr::autodiff
