#include "lower/driver/stage.h"

#include <algorithm>
#include <iterator>
#include <span>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "ir/forest.h"
#include "lower/driver/unroll.h"
#include "lower/host/host_call.h"

namespace hr::lower {
namespace {

using Node = Source::Node;
constexpr int32_t kNone = Source::kNone;
// Unrolled loops and cells grow with the length of a sequence.
constexpr int32_t kMaxOperations = 1 << 20;

bool needs_by_value(const Node& node, size_t input) {
  if (node.role == Node::kMerge || node.inputs[input] == kNone) return false;
  return input < 32 && (node.lowering->by_value & only_input(static_cast<int>(input))) != 0;
}

// Source values are int32_t numbers here, and IR values are `Value`s.
class StageLowerer {
 public:
  StageLowerer(const Source& source, const Entry& entry, std::span<const Datum> inputs, Mode mode)
      : source_(source), mode_(mode), block_(source.blocks()[entry.block]), entry_(entry), inputs_(inputs) {
    b_.set_limit(kMaxOperations);
    // The first nodes of the program are the stage's inputs, one each.
    for (int64_t i = 0; i < std::ssize(inputs); ++i) lowered_[entry.inputs[i].value] = add_input(i);
    entropy_ = b_.input(std::ssize(inputs), {DType::kUInt32, {2}});
  }

  Stage run() && {
    lower_until_stopped();
    return {std::move(b_).finish(std::move(outputs_)), std::move(exit_)};
  }

 private:
  enum class Outcome : uint8_t { kDone, kNeedsData, kNeedsHost };

  Value add_input(int64_t index) {
    const auto* tensor = std::get_if<Tensor>(&inputs_[index]);
    if (tensor == nullptr) return b_.input(index, {DType::kBool, {0}});
    if (entry_.inputs[index].by_value) return b_.constant(tensor->clone());
    return b_.input(index, {tensor->dtype(), tensor->shape()});
  }

  bool is_stage_input(Value value) const { return value.id < std::ssize(inputs_); }

  // A sequence or an empty optional, which the program only passes on.
  bool is_opaque(Value value) const {
    return value && is_stage_input(value) && !std::holds_alternative<Tensor>(inputs_[value.id]);
  }

  void lower_until_stopped() {
    for (int32_t position = entry_.place; position < std::ssize(block_.nodes); ++position) {
      const Outcome outcome = try_to_lower(block_.nodes[position]);
      if (outcome == Outcome::kDone) continue;
      if (outcome == Outcome::kNeedsData) {
        exit_for_data(position);
      } else {
        exit_to_host(position);
      }
      return;
    }
    exit_with_outputs();
  }

  Outcome try_to_lower(int32_t id) {
    const Node& node = source_.nodes()[id];
    const bool is_in_untaken_branch = node.guard != kNone && !lowered_[node.guard];
    if (is_in_untaken_branch) return Outcome::kDone;
    if (node.role == Node::kMerge) {
      merge_branches(node);
      return Outcome::kDone;
    }
    for (const int32_t input : node.inputs) value_of(input);
    if (waits_for_data(node)) return Outcome::kNeedsData;
    if (casts_strings(node)) return Outcome::kNeedsHost;
    if (node.lowering->code.host != nullptr && !can_fold(node) && !is_unrolled(node))
      return Outcome::kNeedsHost;
    lower_node(id);
    return Outcome::kDone;
  }

  // Static values are lowered when they are first asked for.
  Value value_of(int32_t value) {
    if (value == kNone) return {};
    if (!lowered_[value]) lower_static(value);
    return lowered_[value];
  }

  // Without recursion, since a chain of static nodes can be long.
  void lower_static(int32_t wanted) {
    const auto is_missing = [&](int32_t value) { return value != kNone && !lowered_[value]; };
    std::vector<int32_t> pending = {wanted};
    while (!pending.empty()) {
      const int32_t value = pending.back();
      const Source::ValueInfo& info = source_.values()[value];
      HR_ASSERT(info.is_static());
      if (lowered_[value]) {
        pending.pop_back();
      } else if (info.weight) {
        const Value stored = b_.constant(*info.weight);
        lowered_[value] = info.unpacked ? b_.emit(ir::Op::kUnpackBits, {stored}, *info.unpacked) : stored;
      } else {
        const std::vector<int32_t>& inputs = source_.nodes()[info.static_node].inputs;
        std::ranges::copy_if(inputs, std::back_inserter(pending), is_missing);
        if (pending.back() == value) lower_node(info.static_node);
      }
    }
  }

  bool waits_for_data(const Node& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!needs_by_value(node, i)) continue;
      const Value input = lowered_[node.inputs[i]];
      if (!b_.is_constant(input) && !is_opaque(input)) return true;
    }
    return false;
  }

  // Cast has its type in an attribute, and CastLike in its second input.
  bool casts_strings(const Node& node) {
    if (node.lowering->cast_strings == nullptr || std::ranges::count(node.inputs, kNone) > 0) return false;
    const DType to = node.inputs.size() > 1 ? b_.dtype(lowered_[node.inputs[1]]) : node.view().dtype("to");
    return is_string(b_.dtype(lowered_[node.inputs[0]])) != is_string(to);
  }

  bool can_fold(const Node& node) {
    const auto is_constant = [&](int32_t input) { return input == kNone || b_.is_constant(lowered_[input]); };
    return node.lowering->is_foldable && std::ranges::all_of(node.inputs, is_constant);
  }

  bool is_unrolled(const Node& node) const {
    const bool is_for_trainer = mode_ == Mode::kEvaluate || mode_ == Mode::kTrain;
    return is_for_trainer && node.body != kNone && can_unroll(*node.def, node.opset);
  }

  void merge_branches(const Node& node) {
    const bool took_then_branch = static_cast<bool>(lowered_[node.inputs[0]]);
    const size_t first = took_then_branch ? 1 : 1 + node.outputs.size();
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] != kNone) lowered_[node.outputs[i]] = value_of(node.inputs[first + i]);
    }
  }

  void lower_node(int32_t id) {
    const Node& node = source_.nodes()[id];
    operands_.clear();
    for (const int32_t input : node.inputs) operands_.push_back(input == kNone ? Value() : lowered_[input]);
    b_.set_origin(id);
    try {
      const Values results = results_of(id);
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (node.outputs[i] == kNone) continue;
        if (node.role == Node::kOperator && (i >= results.size() || !results[i]))
          fail<ModelError>("it cannot make output ", i, " from these inputs and attributes");
        lowered_[node.outputs[i]] = results[i];
      }
    } catch (const ir::MissingFeatureError& error) {
      throw ir::MissingFeatureError(join(describe(*node.def), ": ", error.what()), error.features);
    } catch (const Error&) {
      rethrow_at(describe(*node.def));
    }
  }

  Values results_of(int32_t id) {
    const Node& node = source_.nodes()[id];
    for (size_t i = 0; i < operands_.size(); ++i) {
      // as_tensor throws, and says what the input is instead.
      if (is_opaque(operands_[i]) && node.def->op != "Identity")
        as_tensor(inputs_[operands_[i].id], join("input ", i));
    }
    const NodeContext context(b_, node.view(), operands_, entropy_, mode_);
    if (node.role == Node::kFork) {
      const Value taken = b_.scalar(DType::kBool, 1);
      return context.number_in(0) != 0 ? Values{taken, {}} : Values{{}, taken};
    }
    if (node.lowering->code.lower != nullptr) return node.lowering->code.lower(b_, context);
    return is_unrolled(node) ? unroll_node(id) : fold_on_host(node);
  }

  Values fold_on_host(const Node& node) {
    StringTable strings(&source_.strings());
    HostCall call(node.view(), strings, {});
    for (const Value operand : operands_) call.inputs.push_back(operand ? b_.contents(operand) : Datum());
    Values results;
    for (const Datum& result : node.lowering->code.host(call))
      results.push_back(b_.constant(std::get<Tensor>(result)));
    return results;
  }

  Values unroll_node(int32_t id) {
    const Node& node = source_.nodes()[id];
    // These are copies, because lowering the body overwrites `operands_`.
    const auto end_of_declared = operands_.begin() + std::ssize(node.def->inputs);
    const Values declared(operands_.begin(), end_of_declared);
    const Values captured(end_of_declared, operands_.end());
    return unroll(b_, NodeContext(b_, node.view(), declared), [&](Values inputs) {
      inputs.insert(inputs.end(), captured.begin(), captured.end());
      Values outputs = lower_iteration(source_.blocks()[node.body], inputs);
      b_.set_origin(id);
      return outputs;
    });
  }

  Values lower_iteration(const Source::Block& body, const Values& inputs) {
    if (inputs.size() != body.inputs.size())
      fail<ModelError>("its body does not have as many inputs as it gets");
    for (size_t i = 0; i < inputs.size(); ++i) lowered_[body.inputs[i]] = inputs[i];
    // Forget the last iteration, which may have taken other branches.
    for (const int32_t id : body.nodes) {
      for (const int32_t output : source_.nodes()[id].outputs) {
        if (output != kNone) lowered_[output] = {};
      }
    }
    for (const int32_t id : body.nodes) {
      if (try_to_lower(id) != Outcome::kDone) refuse_to_train(*source_.nodes()[id].def);
    }
    Values outputs;
    for (const int32_t output : body.outputs) outputs.push_back(value_of(output));
    return outputs;
  }

  // The number that the next output of the program would have in the exit.
  int32_t next_exit_number() const { return static_cast<int32_t>(inputs_.size() + outputs_.size()); }

  // The number by which the exit knows `value`. It becomes an output of the program if need be.
  int32_t exit_number(Value value) {
    if (!value) return Exit::kNothing;
    if (is_stage_input(value)) return value.id;
    const auto [found, is_new] = exit_numbers_.try_emplace(value.id, next_exit_number());
    if (is_new) outputs_.push_back(value);
    return found->second;
  }

  // Passes what the nodes from `position` on will read to the next stage.
  void continue_at(int32_t position) {
    exit_.next = Entry{.block = entry_.block, .place = position};
    std::vector<int32_t> live;
    for (const auto& [value, lowered] : lowered_) {
      const Source::ValueInfo& info = source_.values()[value];
      if (lowered && !info.is_static() && info.last_use >= position) live.push_back(value);
    }
    std::ranges::sort(live);
    for (const int32_t value : live) {
      const Value lowered = lowered_[value];
      // Small constants are results of shape arithmetic, which later stages should not stop for again.
      const bool is_small_constant = b_.is_constant(lowered) && b_.type(lowered).size() <= Builder::kSmall;
      exit_.next->inputs.push_back({.value = value, .by_value = is_small_constant});
      exit_.carried.push_back(exit_number(lowered));
    }
  }

  void exit_for_data(int32_t position) {
    const Node& waiting = source_.nodes()[block_.nodes[position]];
    continue_at(position);
    for (Entry::Input& input : exit_.next->inputs) {
      for (size_t i = 0; i < waiting.inputs.size(); ++i) {
        if (waiting.inputs[i] == input.value && needs_by_value(waiting, i)) input.by_value = true;
      }
    }
  }

  void exit_to_host(int32_t position) {
    exit_.host = block_.nodes[position];
    const Node& node = source_.nodes()[exit_.host];
    for (const int32_t input : node.inputs) exit_.operands.push_back(exit_number(value_of(input)));
    continue_at(position + 1);
    for (int32_t i = 0; i < std::ssize(node.outputs); ++i) {
      const int32_t output = node.outputs[i];
      if (output == kNone || source_.values()[output].last_use == kNone) continue;
      exit_.next->inputs.push_back({.value = output, .by_value = false});
      exit_.carried.push_back(next_exit_number() + i);
    }
  }

  void exit_with_outputs() {
    const std::vector<TensorSpec>& declared = source_.graph().outputs;
    for (size_t i = 0; i < block_.outputs.size(); ++i) {
      const Value value = value_of(block_.outputs[i]);
      if (entry_.block != 0 || is_opaque(value)) {
        exit_.carried.push_back(exit_number(value));
        continue;
      }
      if (i < declared.size()) expect_declared_type(declared[i], value);
      // Each of the model's outputs is memory of its own, even if it is an input or another output.
      exit_.carried.push_back(next_exit_number());
      outputs_.push_back(value);
    }
  }

  void expect_declared_type(const TensorSpec& spec, Value output) const {
    if (b_.dtype(output) == type_in_run(spec.dtype) || source_.graph().untyped.contains(spec.name)) return;
    fail<ModelError>("output ", quote(spec.name), " is declared as ", spec.dtype, ", but its node makes ",
                     b_.dtype(output));
  }

  const Source& source_;
  const Mode mode_;
  const Source::Block& block_;
  const Entry& entry_;
  std::span<const Datum> inputs_;
  Builder b_;
  Value entropy_;
  // Maps, because vectors indexed by id would cost each of many stages as much as the whole model.
  std::unordered_map<int32_t, Value> lowered_;
  std::unordered_map<int32_t, int32_t> exit_numbers_;
  // Those of the node that is being lowered.
  Values operands_;
  Values outputs_;
  Exit exit_;
};

}  // namespace

Entry first_entry(const Source& source, int32_t block) {
  Entry entry = {.block = block};
  for (const int32_t value : source.blocks()[block].inputs)
    entry.inputs.push_back({.value = value, .by_value = false});
  return entry;
}

Stage lower_stage(const Source& source, const Entry& entry, std::span<const Datum> inputs, Mode mode) {
  HR_ASSERT(inputs.size() == entry.inputs.size());
  return StageLowerer(source, entry, inputs, mode).run();
}

}  // namespace hr::lower
