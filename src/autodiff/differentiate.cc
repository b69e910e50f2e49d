#include "autodiff/differentiate.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "autodiff/masked_rows.h"
#include "autodiff/rules.h"
#include "base/dtype_traits.h"
#include "base/fail.h"

namespace hr::autodiff {
namespace {

bool passes_gradient(const ir::Node& node, size_t operand) {
  const Op op = node.op;
  if (!is_arithmetic_float(node.type.dtype)) return false;
  if (traits(op).is_step_function || op == Op::kBitCast) return false;
  return op != Op::kRoiAlign || operand == 0;
}

// Visits the nodes from the loss back to the weights, and applies each one's rule.
class BackwardPass {
 public:
  BackwardPass(Builder& b, Value loss, const Values& weights)
      : b_(b), loss_(loss), weights_(weights), states_(b.program().size()), masked_rows_(b, loss, weights) {
    for (const Value weight : weights) {
      states_[weight.id].needs_gradient = true;
      states_[weight.id].is_made_of_weights = true;
    }
    const auto is_free_of_data = [&](Value input) {
      return states_[input.id].is_made_of_weights || b.is_constant(input);
    };
    const std::vector<bool> affects_loss = ancestors_of(b.program(), loss);
    for (int32_t id = 0; id <= loss.id; ++id) {
      const ir::Node& node = b.node({id});
      if (!affects_loss[id] || node.inputs.empty()) continue;
      states_[id].is_made_of_weights = std::ranges::all_of(node.inputs, is_free_of_data);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (!is_wanted(node, i)) continue;
        states_[id].needs_gradient = true;
        ++states_[node.inputs[i].id].pending_readers;
      }
    }
  }

  Values run() && {
    states_[loss_.id].terms.add(b_, masked_rows_.gradient_of_loss());
    for (int32_t id = loss_.id; id >= 0; --id) {
      ready_.push_back({id});
      while (!ready_.empty()) {
        const Value next = ready_.back();
        ready_.pop_back();
        visit(next);
      }
    }
    Values gradients;
    for (const Value weight : weights_) gradients.push_back(states_[weight.id].gradient);
    return gradients;
  }

 private:
  struct ValueState {
    /// It is cleared once the value has been visited.
    bool needs_gradient = false;
    /// No data goes into it. Its gradient is made as soon as its readers are done, which frees their
    /// operands.
    bool is_made_of_weights = false;
    int32_t pending_readers = 0;
    GradientTerms terms;
    Value gradient;
  };

  bool is_wanted(const ir::Node& node, size_t operand) const {
    return states_[node.inputs[operand].id].needs_gradient && passes_gradient(node, operand);
  }

  void visit(Value result) {
    ValueState& state = states_[result.id];
    if (!state.needs_gradient) return;
    state.needs_gradient = false;
    const ir::Node& node = b_.node(result);
    if (node.origin >= 0) b_.set_origin(node.origin);
    state.gradient = std::move(state.terms).total(b_, result);

    const std::optional<ir::Node> cleared = masked_rows_.with_cleared_operands(result);
    RuleContext ctx = {b_, cleared ? *cleared : node, cleared ? masked_rows_.cleared(result) : result,
                       state.gradient};
    for (size_t i = 0; i < node.inputs.size(); ++i)
      ctx.terms.push_back(is_wanted(node, i) ? &states_[node.inputs[i].id].terms : nullptr);
    if (state.gradient && !node.inputs.empty()) {
      const bool has_rule =
          elementwise_rule(ctx) || movement_rule(ctx) || reduction_rule(ctx) || product_rule(ctx);
      HR_ASSERT(has_rule);
    }

    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!ctx.needs_gradient(i)) continue;
      ValueState& operand = states_[node.inputs[i].id];
      --operand.pending_readers;
      if (operand.pending_readers == 0 && operand.is_made_of_weights) ready_.push_back(node.inputs[i]);
    }
  }

  Builder& b_;
  const Value loss_;
  const Values& weights_;
  std::vector<ValueState> states_;
  MaskedRows masked_rows_;
  Values ready_;
};

}  // namespace

Values differentiate(Builder& b, Value loss, const Values& weights) {
  return BackwardPass(b, loss, weights).run();
}

Value find_obstacle(const ir::Program& program, Value loss, Value weight) {
  const std::vector<bool> affects_loss = ancestors_of(program, loss);
  std::vector<bool> depends_on_weight(program.size());
  depends_on_weight[weight.id] = true;
  for (int32_t id = weight.id; id <= loss.id; ++id) {
    const ir::Node& node = program.nodes[id];
    if (!affects_loss[id]) continue;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!depends_on_weight[node.inputs[i].id]) continue;
      if (!passes_gradient(node, i)) return {id};
      depends_on_weight[id] = true;
    }
  }
  return {};
}

}  // namespace hr::autodiff
