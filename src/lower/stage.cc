#include "lower/stage.h"

#include <algorithm>

#include "base/fail.h"

namespace hr::lower {
namespace {

bool needs_by_value(const Source::Node& node, size_t input) {
  return input < 32 && (node.lowering->by_value >> input & 1) != 0 && node.inputs[input] != Source::kSkipped;
}

class StageLowerer {
 public:
  StageLowerer(const Source& source, const Entry& entry, std::span<const Tensor> inputs)
      : source_(source), entry_(entry), lowered_(source.values().size()) {
    for (int64_t i = 0; i < std::ssize(inputs); ++i) {
      lowered_[entry.inputs[i].value] = entry.inputs[i].by_value
                                            ? b_.constant(inputs[i].clone())
                                            : b_.input(i, {inputs[i].dtype(), inputs[i].shape()});
    }
  }

  Stage run() && {
    for (int32_t i = 0; i < std::ssize(source_.nodes()); ++i) {
      const Source::Node& node = source_.nodes()[i];
      if (i < entry_.first_node && !node.is_static) continue;
      if (waits_for_data(node)) return std::move(*this).stop_before(i);
      b_.set_origin(i);
      try {
        lower(node);
      } catch (const Error&) {
        rethrow_at(describe(*node.def));
      }
    }
    Values outputs;
    for (const TensorSpec& spec : source_.graph().outputs) {
      const Value value = outputs.emplace_back(get(source_.outputs()[outputs.size()]));
      if (b_.dtype(value) != spec.dtype) {
        fail<ModelError>("output ", quote(spec.name), " is declared as ", spec.dtype, ", but its node makes ",
                         b_.dtype(value));
      }
    }
    return {std::move(b_).finish(std::move(outputs)), std::nullopt};
  }

 private:
  Value get(int32_t value) {
    if (value == Source::kSkipped) return {};
    if (!lowered_[value]) {
      const std::optional<ir::Literal>& weight = source_.values()[value].weight;
      HR_ASSERT(weight.has_value());
      lowered_[value] = b_.constant(*weight);
    }
    return lowered_[value];
  }

  bool waits_for_data(const Source::Node& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (needs_by_value(node, i) && !b_.is_constant(get(node.inputs[i]))) return true;
    }
    return false;
  }

  void lower(const Source::Node& node) {
    operands_.clear();
    for (const int32_t input : node.inputs) operands_.push_back(get(input));
    const Values results = node.lowering->lower(b_, Call(b_, *node.def, node.opset, operands_));
    HR_ASSERT(results.size() >= node.outputs.size());
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] != Source::kSkipped) lowered_[node.outputs[i]] = results[i];
    }
  }

  // Small constants are results of shape arithmetic, which later stages should not stop for again.
  bool passes_by_value(int32_t value, const Source::Node& waiting) const {
    for (size_t i = 0; i < waiting.inputs.size(); ++i) {
      if (waiting.inputs[i] == value && needs_by_value(waiting, i)) return true;
    }
    return b_.is_constant(lowered_[value]) && b_.type(lowered_[value]).size() <= Builder::kSmall;
  }

  Stage stop_before(int32_t end) && {
    Exit exit = {{end, {}}, {}};
    Values outputs;
    for (int32_t value = 0; value < std::ssize(lowered_); ++value) {
      const Source::ValueInfo& info = source_.values()[value];
      if (!lowered_[value] || info.is_static || info.last_use < end) continue;
      exit.next.inputs.push_back({value, passes_by_value(value, source_.nodes()[end])});
      const auto given = std::ranges::find(entry_.inputs, value, &Entry::Input::value);
      const bool is_new = given == entry_.inputs.end();
      exit.sources.push_back(given - entry_.inputs.begin() + (is_new ? outputs.size() : 0));
      if (is_new) outputs.push_back(lowered_[value]);
    }
    return {std::move(b_).finish(std::move(outputs)), std::move(exit)};
  }

  const Source& source_;
  const Entry& entry_;
  Builder b_;
  Values lowered_, operands_;
};

}  // namespace

Entry first_entry(const Source& source) {
  Entry entry;
  for (int32_t i = 0; i < std::ssize(source.graph().inputs); ++i) entry.inputs.push_back({i, false});
  return entry;
}

Stage lower_stage(const Source& source, const Entry& entry, std::span<const Tensor> inputs) {
  HR_ASSERT(inputs.size() == entry.inputs.size());
  return StageLowerer(source, entry, inputs).run();
}

}  // namespace hr::lower
