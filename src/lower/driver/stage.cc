#include "lower/driver/stage.h"

#include <algorithm>
#include <unordered_map>

#include "base/element.h"
#include "base/fail.h"
#include "lower/driver/unroll.h"
#include "lower/host/host_call.h"

namespace hr::lower {
namespace {

using Node = Source::Node;
constexpr int32_t kNone = Source::kNone;
// Unrolled loops and cells grow with the length of a sequence.
constexpr int32_t kMostOperations = 1 << 20;

bool needs_by_value(const Node& node, size_t input) {
  return node.role != Node::kMerge && input < 32 && (node.lowering->by_value >> input & 1) != 0 &&
         node.inputs[input] != kNone;
}

class StageLowerer {
 public:
  StageLowerer(const Source& source, const Entry& entry, std::span<const Datum> inputs, Mode mode)
      : source_(source), mode_(mode), block_(source.blocks()[entry.block]), entry_(entry), inputs_(inputs) {
    b_.set_limit(kMostOperations);
    // So the first nodes of the program are the stage's inputs.
    for (int64_t i = 0; i < std::ssize(inputs); ++i) {
      const auto* tensor = std::get_if<Tensor>(&inputs[i]);
      const ir::Type type =
          tensor != nullptr ? ir::Type{tensor->dtype(), tensor->shape()} : ir::Type{DType::kBool, {0}};
      lowered_[entry.inputs[i].value] =
          tensor != nullptr && entry.inputs[i].by_value ? b_.constant(tensor->clone()) : b_.input(i, type);
    }
    entropy_ = b_.input(std::ssize(inputs), {DType::kUInt32, {2}});
  }

  Stage run() && {
    for (int32_t place = entry_.place; place < std::ssize(block_.nodes); ++place) {
      const Obstacle obstacle = take(block_.nodes[place]);
      if (obstacle == Obstacle::kData) return std::move(*this).stop_before(place);
      if (obstacle == Obstacle::kHost) return std::move(*this).stop_at_host(place);
    }
    return std::move(*this).finish();
  }

 private:
  enum class Obstacle : uint8_t { kNone, kData, kHost };

  Obstacle take(int32_t id) {
    const Node& node = source_.nodes()[id];
    if (node.guard != kNone && !lowered_[node.guard]) return Obstacle::kNone;
    if (node.role == Node::kMerge) return merge(node), Obstacle::kNone;
    for (const int32_t input : node.inputs) get(input);
    if (waits_for_data(node)) return Obstacle::kData;
    if (node.lowering->code.host != nullptr && !can_fold(node) && !unrolls(node)) return Obstacle::kHost;
    return lower(id), Obstacle::kNone;
  }

  bool unrolls(const Node& node) const {
    return mode_ != Mode::kRun && node.body != kNone && can_unroll(*node.def, node.opset);
  }

  // One turn of a loop. The values that its body captures follow its own inputs.
  Values take_turn(const Source::Block& body, const Values& inputs) {
    if (inputs.size() != body.inputs.size())
      fail<ModelError>("its body does not have as many inputs as it gets");
    for (size_t i = 0; i < inputs.size(); ++i) lowered_[body.inputs[i]] = inputs[i];
    for (const int32_t id : body.nodes) {
      for (const int32_t output : source_.nodes()[id].outputs) {
        if (output != kNone) lowered_[output] = {};
      }
    }
    for (const int32_t id : body.nodes) {
      if (take(id) != Obstacle::kNone) refuse_to_train(*source_.nodes()[id].def);
    }
    Values outputs;
    for (const int32_t output : body.outputs) outputs.push_back(get(output));
    return outputs;
  }

  Values unrolled(const Node& node) {
    const auto end = operands_.begin() + std::ssize(node.def->inputs);
    const Values own(operands_.begin(), end), captured(end, operands_.end());
    const auto id = static_cast<int32_t>(&node - source_.nodes().data());
    return unroll(b_, NodeContext(b_, *node.def, node.opset, own), [&](Values inputs) {
      inputs.insert(inputs.end(), captured.begin(), captured.end());
      Values outputs = take_turn(source_.blocks()[node.body], inputs);
      return b_.set_origin(id), outputs;
    });
  }

  bool is_given(Value value) const { return value.id < std::ssize(inputs_); }
  bool is_opaque(Value value) const {
    return value && is_given(value) && !std::holds_alternative<Tensor>(inputs_[value.id]);
  }

  // Static values are lowered when they are first asked for.
  Value get(int32_t wanted) {
    if (wanted == kNone || lowered_[wanted]) return wanted == kNone ? Value() : lowered_[wanted];
    for (std::vector<int32_t> pending = {wanted}; !pending.empty();) {
      const int32_t value = pending.back();
      const Source::ValueInfo& info = source_.values()[value];
      HR_ASSERT(info.is_static());
      if (!lowered_[value] && info.weight) lowered_[value] = b_.constant(*info.weight);
      if (lowered_[value]) {
        pending.pop_back();
        continue;
      }
      const auto is_missing = [&](int32_t input) { return input != kNone && !lowered_[input]; };
      std::ranges::copy_if(source_.nodes()[info.static_node].inputs, std::back_inserter(pending), is_missing);
      if (pending.back() == value) lower(info.static_node);
    }
    return lowered_[wanted];
  }

  bool waits_for_data(const Node& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (needs_by_value(node, i) && !b_.is_constant(lowered_[node.inputs[i]]) &&
          !is_opaque(lowered_[node.inputs[i]]))
        return true;
    }
    return false;
  }

  bool can_fold(const Node& node) {
    return node.lowering->is_foldable && std::ranges::all_of(node.inputs, [&](int32_t input) {
             return input == kNone || b_.is_constant(lowered_[input]);
           });
  }

  void merge(const Node& node) {
    const size_t first = lowered_[node.inputs[0]] ? 1 : 1 + node.outputs.size();
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] != kNone) lowered_[node.outputs[i]] = get(node.inputs[first + i]);
    }
  }

  Values results_of(const Node& node) {
    const NodeContext call(b_, *node.def, node.opset, operands_, entropy_, mode_);
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (is_opaque(operands_[i]) && node.def->op != "Identity")
        as_tensor(inputs_[operands_[i].id], join("input ", i));
    }
    if (node.role == Node::kFork) {
      const Value made = b_.scalar(DType::kBool, 1);
      return call.number_in(0) != 0 ? Values{made, {}} : Values{{}, made};
    }
    if (node.lowering->code.lower != nullptr) return node.lowering->code.lower(b_, call);
    if (unrolls(node)) return unrolled(node);
    HostCall folded(*node.def, node.opset, {});
    for (const Value operand : operands_) folded.inputs.push_back(operand ? b_.contents(operand) : Datum());
    Values results;
    for (const Datum& result : node.lowering->code.host(folded))
      results.push_back(b_.constant(std::get<Tensor>(result)));
    return results;
  }

  void lower(int32_t id) {
    const Node& node = source_.nodes()[id];
    operands_.clear();
    for (const int32_t input : node.inputs) operands_.push_back(input == kNone ? Value() : lowered_[input]);
    b_.set_origin(id);
    try {
      const Values results = results_of(node);
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (node.outputs[i] == kNone) continue;
        if (node.role == Node::kOperator && (i >= results.size() || !results[i]))
          fail<ModelError>("it cannot make output ", i, " from these inputs and attributes");
        lowered_[node.outputs[i]] = results[i];
      }
    } catch (const Error&) {
      rethrow_at(describe(*node.def));
    }
  }

  // The number by which the exit knows `value`.
  int32_t hand_on(Value value) {
    if (!value || is_given(value)) return value ? value.id : Exit::kNothing;
    const int64_t known = output_numbers_.try_emplace(value.id, std::ssize(outputs_)).first->second;
    if (known == std::ssize(outputs_)) outputs_.push_back(value);
    return static_cast<int32_t>(std::ssize(inputs_) + known);
  }

  // Carries what the nodes from `place` on will read. Small constants are results of shape arithmetic,
  // which later stages should not stop for again.
  void carry_to(int32_t place) {
    exit_.next = {entry_.block, place, {}};
    std::vector<int32_t> live;
    for (const auto& [value, made] : lowered_) {
      const Source::ValueInfo& info = source_.values()[value];
      if (made && !info.is_static() && info.last_use >= place) live.push_back(value);
    }
    std::ranges::sort(live);
    for (const int32_t value : live) {
      exit_.next->inputs.push_back(
          {value, b_.is_constant(lowered_[value]) && b_.type(lowered_[value]).size() <= Builder::kSmall});
      exit_.carried.push_back(hand_on(lowered_[value]));
    }
  }

  Stage stop_before(int32_t place) && {
    const Node& waiting = source_.nodes()[block_.nodes[place]];
    carry_to(place);
    for (Entry::Input& input : exit_.next->inputs) {
      for (size_t i = 0; i < waiting.inputs.size(); ++i)
        input.by_value |= waiting.inputs[i] == input.value && needs_by_value(waiting, i);
    }
    return {std::move(b_).finish(std::move(outputs_)), std::move(exit_)};
  }

  Stage stop_at_host(int32_t place) && {
    exit_.host = block_.nodes[place];
    const Node& node = source_.nodes()[exit_.host];
    for (const int32_t input : node.inputs) exit_.operands.push_back(hand_on(get(input)));
    carry_to(place + 1);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == kNone || source_.values()[node.outputs[i]].last_use == kNone) continue;
      exit_.next->inputs.push_back({node.outputs[i], false});
      exit_.carried.push_back(static_cast<int32_t>(inputs_.size() + outputs_.size() + i));
    }
    return {std::move(b_).finish(std::move(outputs_)), std::move(exit_)};
  }

  void check_declaration(const TensorSpec& spec, Value output) const {
    if (b_.dtype(output) == spec.dtype || source_.graph().untyped.contains(spec.name)) return;
    fail<ModelError>("output ", quote(spec.name), " is declared as ", spec.dtype, ", but its node makes ",
                     b_.dtype(output));
  }

  Stage finish() && {
    for (size_t i = 0; i < block_.outputs.size(); ++i) {
      const Value value = get(block_.outputs[i]);
      if (entry_.block != 0 || is_opaque(value)) {
        exit_.carried.push_back(hand_on(value));
        continue;
      }
      if (i < source_.graph().outputs.size()) check_declaration(source_.graph().outputs[i], value);
      // Each of the model's outputs is memory of its own, even if it is an input or another output.
      exit_.carried.push_back(static_cast<int32_t>(inputs_.size() + outputs_.size()));
      outputs_.push_back(value);
    }
    return {std::move(b_).finish(std::move(outputs_)), std::move(exit_)};
  }

  const Source& source_;
  const Mode mode_;
  const Source::Block& block_;
  const Entry& entry_;
  std::span<const Datum> inputs_;
  Builder b_;
  Value entropy_;
  // Not lists by id, which would cost each of many stages as much as the whole model.
  std::unordered_map<int32_t, Value> lowered_;
  std::unordered_map<int32_t, int64_t> output_numbers_;
  Values operands_, outputs_;
  Exit exit_;
};

}  // namespace

Entry first_entry(const Source& source, int32_t block) {
  Entry entry = {block};
  for (const int32_t value : source.blocks()[block].inputs) entry.inputs.push_back({value, false});
  return entry;
}

Stage lower_stage(const Source& source, const Entry& entry, std::span<const Datum> inputs, Mode mode) {
  HR_ASSERT(inputs.size() == entry.inputs.size());
  return StageLowerer(source, entry, inputs, mode).run();
}

}  // namespace hr::lower
