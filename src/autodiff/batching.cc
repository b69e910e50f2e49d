// A batched value is held with its samples joined along axis 0. Convolutions and most element-wise nodes
// then stay as they are, with no reshape between them to keep them from fusing.
#include "autodiff/batching.h"

#include <algorithm>

#include "lower/common/shapes.h"

namespace hr::autodiff {
namespace {

using ir::Op, ir::Value, ir::Values, lower::joined;

class Batcher {
 public:
  Batcher(const ir::Program& program, int64_t times) : old_(program), times_(times) {}

  ir::Program run(int64_t data_inputs) && {
    for (ir::Node node : old_.nodes) {
      b_.set_origin(node.origin);
      const bool is_data = node.op == Op::kInput && node.get<ir::InputIndex>().index < data_inputs;
      const bool draws = node.op == Op::kNoise || node.op == Op::kRandom,
                 follows = std::ranges::any_of(node.inputs, [&](Value input) { return varies_[input.id]; });
      varies_.push_back(is_data || draws || follows);
      if (follows) {
        new_.push_back(b_.reshape(batch(node), merged(node.type.shape)));
        continue;
      }
      if (is_data || draws) node.type.shape = merged(node.type.shape);
      if (draws) std::get<ir::Random>(node.attrs).shape = node.type.shape;
      node.inputs = held(node);
      new_.push_back(b_.append(std::move(node)));
    }
    Values outputs;
    for (const Value output : old_.outputs) outputs.push_back(split(output));
    return std::move(b_).finish(std::move(outputs));
  }

 private:
  Shape merged(Shape shape) const { return shape.empty() ? Shape{times_} : (shape[0] *= times_, shape); }

  Values held(const ir::Node& node) const {
    Values inputs;
    for (const Value input : node.inputs) inputs.push_back(new_[input.id]);
    return inputs;
  }

  // With an axis of samples, and after it axes of size 1 up to `rank`.
  Value split(Value old, int64_t rank = 0) {
    const Shape& own = old_[old].type.shape;
    const Shape shape = joined(joined({times_}, Shape(std::max<int64_t>(rank - std::ssize(own), 0), 1)), own);
    return varies_[old.id] ? b_.reshape(new_[old.id], shape) : b_.broadcast(new_[old.id], shape);
  }

  Values aligned(const ir::Node& node) {
    Values inputs;
    for (const Value input : node.inputs)
      inputs.push_back(varies_[input.id] ? split(input, node.type.rank()) : new_[input.id]);
    return inputs;
  }

  bool only_first_varies(const ir::Node& node) const {
    return std::none_of(node.inputs.begin() + 1, node.inputs.end(),
                        [&](Value input) { return varies_[input.id]; });
  }

  bool keeps_rows_apart(const ir::Node& node) const {
    const int64_t rank = node.type.rank();
    if (ir::is_elementwise(node.op)) {
      return std::ranges::all_of(node.inputs, [&](Value input) {
        const ir::Type& type = old_[input].type;
        if (varies_[input.id])
          return type.rank() == rank && (rank == 0 || type.shape[0] == node.type.shape[0]);
        return type.rank() < std::max<int64_t>(rank, 1) || type.shape[0] == 1;
      });
    }
    const bool is_by_rows = node.op == Op::kSoftmax || node.op == Op::kLayerNorm ||
                            node.op == Op::kBatchNorm || node.op == Op::kPool || node.op == Op::kConv ||
                            (node.op == Op::kMatMul && old_[node.inputs[1]].type.rank() == 2);
    return is_by_rows && rank > 1 && only_first_varies(node);
  }

  // The same, one axis further back.
  std::optional<ir::Attrs> shifted(const ir::Node& node) const {
    ir::Attrs attrs = node.attrs;
    const auto next = [](Axes axes) {
      for (int64_t& axis : axes) ++axis;
      return axes;
    };
    switch (node.op) {
      case Op::kTranspose: return ir::Permutation{joined({0}, next(node.get<ir::Permutation>().axes))};
      case Op::kSlice: {
        const auto& region = node.get<ir::Region>();
        return ir::Region{joined({0}, region.starts), joined({1}, region.steps),
                          joined({times_}, region.sizes)};
      }
      case Op::kPad:
        return ir::Pads{joined({0}, node.get<ir::Pads>().before), joined({0}, node.get<ir::Pads>().after)};
      case Op::kReduce:
        return ir::Reduction{node.get<ir::Reduction>().kind, next(node.get<ir::Reduction>().axes)};
      case Op::kArgMax: return ++std::get<ir::ArgMax>(attrs).axis, attrs;
      case Op::kTopK: return ++std::get<ir::TopK>(attrs).axis, attrs;
      case Op::kCumulate: return ++std::get<ir::Cumulative>(attrs).axis, attrs;
      case Op::kGather:
      case Op::kResample: return ir::AlongAxis{node.get<ir::AlongAxis>().axis + 1};
      case Op::kSoftmax:
      case Op::kLayerNorm:
      case Op::kFourier: return attrs;
      default: return std::nullopt;
    }
  }

  Value one_by_one(const ir::Node& node) {
    Values results;
    for (int64_t i = 0; i < times_; ++i) {
      Values inputs;
      for (const Value input : node.inputs)
        inputs.push_back(varies_[input.id] ? b_.pick(split(input), 0, i) : new_[input.id]);
      results.push_back(b_.expand(b_.emit(node.op, std::move(inputs), node.attrs), 0));
    }
    return b_.concat(results, 0);
  }

  Value batch(const ir::Node& node) {
    const Value first = node.inputs[0];
    Values inputs = held(node);
    if (node.op == Op::kReshape) return inputs[0];
    if (keeps_rows_apart(node)) return b_.emit(node.op, std::move(inputs), node.attrs);
    if (ir::is_elementwise(node.op)) return b_.emit(node.op, aligned(node), node.attrs);
    if (node.op == Op::kBroadcast) return b_.broadcast(aligned(node)[0], joined({times_}, node.type.shape));
    if (node.op == Op::kMatMul && inputs.size() == 2)
      return inputs = aligned(node), b_.matmul(inputs[0], inputs[1]);
    if (node.op == Op::kGather && !varies_[first.id]) {
      const int64_t axis = node.get<ir::AlongAxis>().axis;
      return b_.move_axis(b_.gather(inputs[0], split(node.inputs[1]), axis), axis, 0);
    }
    if (node.op == Op::kConcat || node.op == Op::kGatherElements || node.op == Op::kGatherNd) {
      for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = split(node.inputs[i]);
      return b_.emit(node.op, std::move(inputs), ir::AlongAxis{node.get<ir::AlongAxis>().axis + 1});
    }
    std::optional<ir::Attrs> attrs = only_first_varies(node) ? shifted(node) : std::nullopt;
    if (!attrs) return one_by_one(node);
    inputs[0] = split(first);
    return b_.emit(node.op, std::move(inputs), std::move(*attrs));
  }

  const ir::Program& old_;
  const int64_t times_;
  ir::Builder b_;
  Values new_;
  std::vector<bool> varies_;
};

}  // namespace

ir::Program batched(const ir::Program& program, int64_t data_inputs, int64_t times) {
  return Batcher(program, times).run(data_inputs);
}

}  // namespace hr::autodiff
