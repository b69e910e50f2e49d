#include "autodiff/differentiate.h"

#include <algorithm>
#include <optional>

#include "autodiff/masked_rows.h"
#include "autodiff/rules.h"
#include "base/element.h"
#include "base/fail.h"

namespace hr::autodiff {
namespace {

bool passes_gradient(const ir::Node& node, size_t operand) {
  const Op op = node.op;
  if (!is_arithmetic_float(node.type.dtype)) return false;
  if (traits(op).is_step_function || op == Op::kBitCast) return false;
  return op != Op::kRoiAlign || operand == 0;
}

class Sweep {
 public:
  Sweep(Builder& b, Value loss, const Values& weights)
      : b_(b), slots_(b.program().size()), masked_rows_(b, loss, weights) {
    const std::vector<bool> needed = ancestors_of(b.program(), loss);
    for (const Value weight : weights) slots_[weight.id].is_active = slots_[weight.id].is_of_weights = true;
    for (int32_t id = 0; id <= loss.id; ++id) {
      const ir::Node& node = b.node({id});
      if (!needed[id] || node.inputs.empty()) continue;
      slots_[id].is_of_weights = std::ranges::all_of(
          node.inputs, [&](Value input) { return slots_[input.id].is_of_weights || b.is_constant(input); });
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (is_wanted(node, i)) slots_[id].is_active = true, ++slots_[node.inputs[i].id].readers;
      }
    }
  }

  Values run(Value loss, const Values& weights) && {
    slots_[loss.id].terms.add(b_, masked_rows_.gradient_of_loss());
    for (int32_t id = loss.id; id >= 0; --id) {
      for (ready_ = {{id}}; !ready_.empty();) {
        const Value next = ready_.back();
        ready_.pop_back();
        visit(next);
      }
    }
    Values gradients;
    for (const Value weight : weights) gradients.push_back(slots_[weight.id].gradient);
    return gradients;
  }

 private:
  struct Slot {
    bool is_active = false;
    /// No data goes into it. Its gradient is made as soon as its readers are done, which frees their
    /// operands.
    bool is_of_weights = false;
    int32_t readers = 0;
    Terms terms;
    Value gradient;
  };

  bool is_wanted(const ir::Node& node, size_t operand) const {
    return slots_[node.inputs[operand].id].is_active && passes_gradient(node, operand);
  }

  void visit(Value y) {
    Slot& slot = slots_[y.id];
    if (!std::exchange(slot.is_active, false)) return;
    const ir::Node& node = b_.node(y);
    if (node.origin >= 0) b_.set_origin(node.origin);
    slot.gradient = std::move(slot.terms).total(b_, y);
    const std::optional<ir::Node> cleared = masked_rows_.with_cleared_operands(y);
    Site site = {b_, cleared ? *cleared : node, cleared ? masked_rows_.cleared(y) : y, slot.gradient};
    for (size_t i = 0; i < node.inputs.size(); ++i)
      site.terms.push_back(is_wanted(node, i) ? &slots_[node.inputs[i].id].terms : nullptr);
    if (site.g && !node.inputs.empty())
      HR_ASSERT(elementwise_rule(site) || movement_rule(site) || reduction_rule(site) || product_rule(site));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Slot& operand = slots_[node.inputs[i].id];
      if (site.wants(i) && --operand.readers == 0 && operand.is_of_weights) ready_.push_back(node.inputs[i]);
    }
  }

  Builder& b_;
  std::vector<Slot> slots_;
  MaskedRows masked_rows_;
  Values ready_;
};

}  // namespace

Values differentiate(Builder& b, Value loss, const Values& weights) {
  return Sweep(b, loss, weights).run(loss, weights);
}

Value find_obstacle(const ir::Program& program, Value loss, Value weight) {
  const std::vector<bool> needed = ancestors_of(program, loss);
  std::vector<bool> follows(program.size());
  follows[weight.id] = true;
  for (int32_t id = weight.id; id <= loss.id; ++id) {
    const ir::Node& node = program.nodes[id];
    for (size_t i = 0; needed[id] && i < node.inputs.size(); ++i) {
      if (!follows[node.inputs[i].id]) continue;
      if (!passes_gradient(node, i)) return {id};
      follows[id] = true;
    }
  }
  return {};
}

}  // namespace hr::autodiff
