// A batched value is held with its samples joined along axis 0. Convolutions and most element-wise nodes
// then stay as they are, with no reshape between them to keep them from fusing.
#include "autodiff/batching.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "ir/builder.h"
#include "lower/common/shapes.h"

namespace hr::autodiff {
namespace {

using ir::Op;
using ir::Value;
using ir::Values;
using lower::joined;

Axes shifted_axes(Axes axes) {
  for (int64_t& axis : axes) ++axis;
  return axes;
}

template <class Attributes>
Attributes with_shifted_axis(const ir::Node& node) {
  Attributes attributes = node.get<Attributes>();
  ++attributes.axis;
  return attributes;
}

class Batcher {
 public:
  Batcher(const ir::Program& program, int64_t copies) : original_(program), copies_(copies) {}

  ir::Program run(int64_t data_inputs) && {
    for (const ir::Node& node : original_.nodes) {
      b_.set_origin(node.origin);
      if (std::ranges::any_of(node.inputs, [&](Value input) { return is_batched(input); })) {
        new_values_.push_back(b_.reshape(batch(node), joined_shape(node.type.shape)));
        is_batched_.push_back(true);
      } else {
        copy_node(node, data_inputs);
      }
    }
    Values outputs;
    for (const Value output : original_.outputs) outputs.push_back(with_batch_axis(output));
    return std::move(b_).finish(std::move(outputs));
  }

 private:
  bool is_batched(Value original) const { return is_batched_[original.id]; }

  Shape joined_shape(Shape shape) const {
    if (shape.empty()) return {copies_};
    shape[0] *= copies_;
    return shape;
  }

  // For a node with no batched operand. Only data and random numbers differ between the samples.
  void copy_node(ir::Node node, int64_t data_inputs) {
    const bool is_data = node.op == Op::kInput && node.get<ir::InputIndex>().index < data_inputs;
    const bool is_random = node.op == Op::kNoise || node.op == Op::kRandom;
    if (is_data || is_random) node.type.shape = joined_shape(node.type.shape);
    if (is_random) node.attrs.get<ir::Random>().shape = node.type.shape;
    node.inputs = new_operands(node);
    new_values_.push_back(b_.append(std::move(node)));
    is_batched_.push_back(is_data || is_random);
  }

  Values new_operands(const ir::Node& node) const {
    Values inputs;
    for (const Value input : node.inputs) inputs.push_back(new_values_[input.id]);
    return inputs;
  }

  // The samples get an axis of their own. Axes of size 1 after it bring the original shape up to `rank`.
  Value with_batch_axis(Value original, int64_t rank = 0) {
    const Shape& sample_shape = original_[original].type.shape;
    const Shape ones(std::max<int64_t>(rank - std::ssize(sample_shape), 0), 1);
    const Shape shape = joined(joined({copies_}, ones), sample_shape);
    const Value value = new_values_[original.id];
    return is_batched(original) ? b_.reshape(value, shape) : b_.broadcast(value, shape);
  }

  // Operands that broadcast against each other as the original ones did.
  Values aligned_operands(const ir::Node& node) {
    Values inputs;
    for (const Value input : node.inputs)
      inputs.push_back(is_batched(input) ? with_batch_axis(input, node.type.rank()) : new_values_[input.id]);
    return inputs;
  }

  bool is_only_first_batched(const ir::Node& node) const {
    return std::none_of(node.inputs.begin() + 1, node.inputs.end(),
                        [&](Value input) { return is_batched(input); });
  }

  // Whether the node can stay as it is, on operands that are joined along axis 0.
  bool keeps_rows_apart(const ir::Node& node) const {
    const int64_t rank = node.type.rank();
    if (ir::is_elementwise(node.op)) {
      return std::ranges::all_of(node.inputs, [&](Value input) {
        const ir::Type& type = original_[input].type;
        if (is_batched(input))
          return type.rank() == rank && (rank == 0 || type.shape[0] == node.type.shape[0]);
        return type.rank() < std::max<int64_t>(rank, 1) || type.shape[0] == 1;
      });
    }
    const bool is_by_rows = node.op == Op::kSoftmax || node.op == Op::kLayerNorm ||
                            node.op == Op::kBatchNorm || node.op == Op::kPool || node.op == Op::kConv ||
                            (node.op == Op::kMatMul && original_[node.inputs[1]].type.rank() == 2);
    return is_by_rows && rank > 1 && is_only_first_batched(node);
  }

  // The node's attributes, for an operand that has a batch axis in front. Nothing if there is no such form.
  std::optional<ir::Attrs> attributes_with_batch_axis(const ir::Node& node) const {
    switch (node.op) {
      case Op::kTranspose:
        return ir::Permutation{joined({0}, shifted_axes(node.get<ir::Permutation>().axes))};
      case Op::kSlice: {
        const auto& region = node.get<ir::Region>();
        return ir::Region{joined({0}, region.starts), joined({1}, region.steps),
                          joined({copies_}, region.sizes)};
      }
      case Op::kPad: {
        const auto& pads = node.get<ir::Pads>();
        return ir::Pads{joined({0}, pads.before), joined({0}, pads.after)};
      }
      case Op::kReduce: {
        const auto& reduction = node.get<ir::Reduction>();
        return ir::Reduction{reduction.kind, shifted_axes(reduction.axes)};
      }
      case Op::kArgMax: return with_shifted_axis<ir::ArgMax>(node);
      case Op::kTopK: return with_shifted_axis<ir::TopK>(node);
      case Op::kCumulate: return with_shifted_axis<ir::Cumulative>(node);
      case Op::kGather:
      case Op::kResample: return with_shifted_axis<ir::AlongAxis>(node);
      case Op::kSoftmax:
      case Op::kLayerNorm:
      case Op::kFourier: return node.attrs;
      default: return std::nullopt;
    }
  }

  Value sample_by_sample(const ir::Node& node) {
    Values results;
    for (int64_t i = 0; i < copies_; ++i) {
      Values inputs;
      for (const Value input : node.inputs)
        inputs.push_back(is_batched(input) ? b_.pick(with_batch_axis(input), 0, i) : new_values_[input.id]);
      results.push_back(b_.expand(b_.emit(node.op, std::move(inputs), node.attrs), 0));
    }
    return b_.concat(results, 0);
  }

  Value batch(const ir::Node& node) {
    const Value first = node.inputs[0];
    Values inputs = new_operands(node);
    if (node.op == Op::kReshape) return inputs[0];
    if (keeps_rows_apart(node)) return b_.emit(node.op, std::move(inputs), node.attrs);
    if (ir::is_elementwise(node.op)) return b_.emit(node.op, aligned_operands(node), node.attrs);
    if (node.op == Op::kBroadcast)
      return b_.broadcast(aligned_operands(node)[0], joined({copies_}, node.type.shape));
    if (node.op == Op::kMatMul && inputs.size() == 2) {
      const Values factors = aligned_operands(node);
      return b_.matmul(factors[0], factors[1]);
    }
    if (node.op == Op::kGather && !is_batched(first)) {
      const int64_t axis = node.get<ir::AlongAxis>().axis;
      return b_.move_axis(b_.gather(inputs[0], with_batch_axis(node.inputs[1]), axis), axis, 0);
    }
    if (node.op == Op::kConcat || node.op == Op::kGatherElements || node.op == Op::kGatherNd) {
      for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = with_batch_axis(node.inputs[i]);
      return b_.emit(node.op, std::move(inputs), with_shifted_axis<ir::AlongAxis>(node));
    }
    std::optional<ir::Attrs> attrs =
        is_only_first_batched(node) ? attributes_with_batch_axis(node) : std::nullopt;
    if (!attrs) return sample_by_sample(node);
    inputs[0] = with_batch_axis(first);
    return b_.emit(node.op, std::move(inputs), std::move(*attrs));
  }

  const ir::Program& original_;
  const int64_t copies_;
  ir::Builder b_;
  // For each original value.
  Values new_values_;
  std::vector<bool> is_batched_;
};

}  // namespace

ir::Program batched(const ir::Program& program, int64_t data_inputs, int64_t copies) {
  return Batcher(program, copies).run(data_inputs);
}

}  // namespace hr::autodiff
