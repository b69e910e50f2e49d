#include "autodiff/schedule.h"

#include <algorithm>
#include <numeric>

namespace hr::autodiff {
namespace {

using ir::Op, ir::Value, ir::Values;

// Such as the statistics of a layer.
constexpr int64_t kAlwaysKeptBytes = 16 << 10;

class Recomputer {
 public:
  explicit Recomputer(const ir::Program& program)
      : old_(program), is_forward_(ancestors_of(program, program.outputs[0])), is_dropped_(program.size()) {}

  // All but the last segment, whose backward pass follows at once.
  void drop_segments(int segments) {
    const int32_t end = old_.outputs[0].id;
    std::vector<int32_t> last_use(end + 1);
    std::vector<int64_t> made(end + 2), crossing(end + 2);
    for (int32_t id = 0; id <= end; ++id) {
      if (!is_forward_[id]) continue;
      for (const Value input : old_.nodes[id].inputs) last_use[owner_of(old_, input).id] = id;
    }
    for (int32_t id = 0; id <= end; ++id) {
      const int64_t bytes = is_forward_[id] && !is_free({id}) && !ir::is_view(old_.nodes[id].op)
                                ? old_.nodes[id].type.bytes()
                                : 0;
      made[id + 1] = made[id] + bytes;
      crossing[id] += bytes, crossing[std::max(last_use[id], id)] -= bytes;
    }
    std::partial_sum(crossing.begin(), crossing.end(), crossing.begin());
    const auto place_of = [&](double share) {
      const auto wanted = static_cast<int64_t>(static_cast<double>(made.back()) * share / segments);
      return std::ranges::lower_bound(made, wanted) - made.begin();
    };
    for (int32_t segment = 1, start = 0; segment < segments; ++segment) {
      // Near its even place, a border goes where the least crosses it.
      const auto border = static_cast<int32_t>(std::min_element(crossing.begin() + place_of(segment - 0.3),
                                                                crossing.begin() + place_of(segment + 0.3)) -
                                               crossing.begin());
      for (; start <= std::min(border, end); ++start)
        is_dropped_[start] = !is_free({start}) && last_use[start] <= border;
    }
  }

  void drop_cheap_values() {
    std::vector<bool> is_read(old_.size());
    for (int32_t id = 0; id < old_.size(); ++id) {
      if (is_forward_[id]) continue;
      for (const Value input : old_.nodes[id].inputs) is_read[owner_of(old_, input).id] = true;
    }
    const auto is_at_hand = [&](Value input) {
      const Value owner = owner_of(old_, input);
      return is_free(owner) || (is_read[owner.id] && !is_dropped_[owner.id]);
    };
    for (int32_t id = 0; id < old_.size(); ++id) {
      const ir::Node& node = old_.nodes[id];
      const bool is_quick = traits(node.op).is_cheap_to_recompute;
      if (ir::is_view(node.op) ||
          (is_quick && !is_free({id}) && std::ranges::all_of(node.inputs, is_at_hand)))
        is_dropped_[id] = true;
    }
  }

  ir::Program arrange() && {
    copies_.resize(old_.size());
    for (int32_t id = 0; id < old_.size(); ++id) {
      if (is_forward_[id]) make({id});
    }
    new_.outputs = {copies_[old_.outputs[0].id]};
    for (int32_t id = 0; id < old_.size(); ++id) {
      if (is_dropped_[id]) copies_[id] = {};
    }
    // What stands before the loss without serving it waits until it is asked for.
    for (int32_t id = old_.outputs[0].id + 1; id < old_.size(); ++id) make({id});
    for (size_t i = 1; i < old_.outputs.size(); ++i) new_.outputs.push_back(make(old_.outputs[i]));
    return std::move(new_);
  }

 private:
  bool is_free(Value value) const {
    const ir::Node& node = old_[value];
    return node.op == Op::kInput || node.op == Op::kConstant || node.type.bytes() <= kAlwaysKeptBytes;
  }

  Value make(Value wanted) {
    const auto is_missing = [&](Value value) { return !copies_[value.id]; };
    for (Values pending = {wanted}; !pending.empty();) {
      const Value value = pending.back();
      const Values& inputs = old_[value].inputs;
      if (const auto missing = std::ranges::find_if(inputs, is_missing);
          is_missing(value) && missing != inputs.end()) {
        pending.push_back(*missing);
        continue;
      }
      pending.pop_back();
      if (!is_missing(value)) continue;
      for (Value& input : new_.nodes.emplace_back(old_[value]).inputs) input = copies_[input.id];
      copies_[value.id] = {new_.size() - 1};
    }
    return copies_[wanted.id];
  }

  const ir::Program& old_;
  const std::vector<bool> is_forward_;
  std::vector<bool> is_dropped_;
  ir::Program new_;
  Values copies_;
};

}  // namespace

ir::Program with_recomputation(const ir::Program& program, int segments) {
  Recomputer recomputer(program);
  recomputer.drop_segments(segments);
  recomputer.drop_cheap_values();
  return std::move(recomputer).arrange();
}

ir::Program with_early_updates(ir::Program program) {
  // A node is sorted in after the one that its key names.
  std::vector<int32_t> keys(program.size(), -1), last_read(program.size(), -1), order(program.size());
  for (int32_t id = 0; id < program.size(); ++id) {
    const ir::Node& node = program.nodes[id];
    const bool moves = node.op == Op::kUpdate || node.op == Op::kColumnSums || ir::is_view(node.op) ||
                       traits(node.op).kind == ir::OpKind::kSource;
    keys[id] = !moves ? id : node.op == Op::kUpdate ? last_read[node.inputs[0].id] : -1;
    for (const Value input : node.inputs) keys[id] = std::max(keys[id], keys[input.id]);
    for (const Value input : node.inputs) {
      int32_t& last = last_read[owner_of(program, input).id];
      last = std::max(last, keys[id]);
    }
  }
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t id) { return keys[id]; });
  ir::Program sorted;
  Values renamed(program.size());
  for (const int32_t id : order) {
    for (Value& input : sorted.nodes.emplace_back(std::move(program.nodes[id])).inputs)
      input = renamed[input.id];
    renamed[id] = {sorted.size() - 1};
  }
  for (const Value output : program.outputs) sorted.outputs.push_back(renamed[output.id]);
  return sorted;
}

}  // namespace hr::autodiff
