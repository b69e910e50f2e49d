// Two things must hold. Going forward, the rows must stay apart in every value. And going back from the
// outputs, each step must be the one that the program for a single row takes, with the same constants, since
// lowering has turned all that depends on the size of the batch into constants and attributes.
//
// Where the rows are in a value is one number, which no reshape changes: element i belongs to row
// i / stride % rows. A value that all rows share has a stride of 0.
#include "engine/row_tracking.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <tuple>

#include "base/element.h"
#include "ir/reference.h"

namespace hr {
namespace {

using ir::Op;
using Axis = std::optional<int64_t>;

/// The axis that holds the rows, and how many neighbours along it belong to one row.
struct RowAxis {
  int64_t axis, run;
  bool operator==(const RowAxis&) const = default;
};

std::optional<RowAxis> row_axis(const Shape& shape, int64_t stride, int64_t rows) {
  int64_t inner = 1;
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0 && stride % inner == 0; inner *= shape[axis--]) {
    if (shape[axis] % (stride / inner * rows) == 0) return RowAxis{axis, stride / inner};
  }
  return std::nullopt;
}

int64_t stride_of(const Shape& shape, const RowAxis& place) {
  return place.run * product(shape, place.axis + 1, std::ssize(shape));
}

Axis axis_if(bool condition, int64_t axis) { return condition ? Axis(axis) : std::nullopt; }

Axis axis_after_indexing(const ir::Program& program, const ir::Node& node, size_t operand, int64_t axis) {
  const ir::Type& indices = program[node.inputs[1]].type;
  const int64_t along =
      node.op == Op::kScatter ? node.get<ir::Scatter>().axis : node.get<ir::AlongAxis>().axis;
  if (node.op == Op::kGather) {
    if (operand == 1) return along + axis;
    return axis_if(axis != along, axis < along ? axis : axis + indices.rank() - 1);
  }
  if (node.op == Op::kGatherElements) return axis_if(operand == 1 || axis != along, axis);
  if (node.op == Op::kScatter && along != ir::Scatter::kByTuples) return axis_if(axis != along, axis);

  const int64_t tuple = indices.shape.back(), tuple_axes = indices.rank() - 1;
  if (node.op == Op::kScatter) {
    if (operand == 0) return axis_if(axis >= tuple, axis);
    return axis_if(operand == 2 && axis >= tuple_axes, axis - tuple_axes + tuple);
  }
  if (operand == 1) return axis_if(axis < tuple_axes, axis);
  if (axis < along) return axis;
  return axis_if(axis >= along + tuple, axis - along - tuple + tuple_axes);
}

// The axis of the result along which each place reads only the same place along `axis` of the operand,
// provided that both have one size.
Axis axis_after(const ir::Program& program, const ir::Node& node, size_t operand, int64_t axis) {
  const int64_t rank = program[node.inputs[operand]].type.rank();
  if (ir::is_elementwise(node.op) || node.op == Op::kBroadcast) return axis + node.type.rank() - rank;
  switch (node.op) {
    case Op::kLookup: return axis_if(operand > 0, axis);
    case Op::kConcat: return axis_if(axis != node.get<ir::AlongAxis>().axis, axis);
    case Op::kMatMul:
      if (operand == 0) return axis_if(axis != rank - 1, axis);
      return axis_if(operand == 1 && axis != rank - 2, axis + node.type.rank() - rank);
    case Op::kRecurrent: {
      constexpr int64_t kBatchAxes[] = {1, -1, 2, 0, -1};
      return axis_if(operand < std::size(kBatchAxes) && axis == kBatchAxes[operand], 2);
    }
    case Op::kGather:
    case Op::kGatherElements:
    case Op::kGatherNd:
    case Op::kScatter: return axis_after_indexing(program, node, operand, axis);
    default: break;
  }
  if (operand > 0) return std::nullopt;
  switch (node.op) {
    case Op::kTranspose: return inverse(node.get<ir::Permutation>().axes)[axis];
    case Op::kSlice: return axis_if(node.get<ir::Region>().steps[axis] == 1, axis);
    case Op::kPad: return axis_if(node.get<ir::Pads>().before[axis] == 0, axis);
    case Op::kResample: return axis_if(axis != node.get<ir::AlongAxis>().axis, axis);
    case Op::kReduce: return axis_if(std::ranges::count(node.get<ir::Reduction>().axes, axis) == 0, axis);
    case Op::kArgMax: return axis_if(axis != node.get<ir::ArgMax>().axis, axis);
    case Op::kTopK: return axis_if(axis != node.get<ir::TopK>().axis, axis);
    case Op::kCumulate: return axis_if(axis != node.get<ir::Cumulative>().axis, axis);
    case Op::kSoftmax:
    case Op::kLayerNorm:
    case Op::kRequantise: return axis_if(axis < rank - 1, axis);
    case Op::kFourier: return axis_if(axis < rank - 2, axis);
    case Op::kPool:
    case Op::kConv: return axis_if(axis == 0, axis);
    default: return std::nullopt;
  }
}

Tensor contents_of(const ir::Program& program, ir::Value value) {
  const auto* literal = std::get_if<ir::Literal>(&program[value].attrs);
  return literal != nullptr && literal->file == nullptr ? literal->tensor : ir::evaluate(program, {value})[0];
}

// Lowering leaves these out where a size is 1, so the two programs differ in them.
bool only_repeats(const ir::Node& node) { return node.op == Op::kReshape || node.op == Op::kBroadcast; }

ir::Value before_repeats(const ir::Program& program, ir::Value value) {
  while (only_repeats(program[value])) value = program[value].inputs[0];
  return value;
}

std::vector<Digest> node_digests(const ir::Program& program) {
  std::vector<Digest> digests;
  Hasher hasher;
  for (const ir::Node& node : program.nodes) digests.push_back(ir::digest_of(node, digests, hasher));
  return digests;
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

class RowTracker {
 public:
  RowTracker(const ir::Program& batch, const ir::Program& single, int64_t rows)
      : batch_(batch), single_(single), rows_(rows), strides_(batch.size()) {}

  std::optional<ir::Value> follow_rows(const std::vector<bool>& has_rows) {
    const std::vector<int32_t> uses = ir::count_uses(batch_);
    for (int32_t id = 0; id < batch_.size(); ++id) {
      const ir::Node& node = batch_.nodes[id];
      if (uses[id] == 0) continue;
      if (node.op == Op::kRandom) return ir::Value{id};
      if (node.op == Op::kInput) {
        const int64_t index = node.get<ir::InputIndex>().index;
        if (index < std::ssize(has_rows) && has_rows[index]) strides_[id] = node.type.size() / rows_;
      } else if (std::ranges::any_of(node.inputs, [&](ir::Value input) { return strides_[input.id] > 0; })) {
        strides_[id] = stride_after(id);
        if (strides_[id] == 0) return ir::Value{id};
      }
    }
    return std::nullopt;
  }

  std::optional<ir::Value> compare_with_single() {
    batch_digests_ = node_digests(batch_);
    single_digests_ = node_digests(single_);
    for (size_t i = 0; i < batch_.outputs.size(); ++i) {
      if (!match_output(batch_.outputs[i], single_.outputs[i])) return batch_.outputs[i];
    }
    while (!pending_.empty()) {
      const auto [ours, theirs] = pending_.back();
      pending_.pop_back();
      if (!match_step(ours, theirs)) return ours;
    }
    return std::nullopt;
  }

 private:
  /// The constant indices of a gather from the rows, as they would be within each row.
  struct LocalIndices {
    Tensor indices;
    int64_t stride;
  };

  std::optional<RowAxis> place_in(ir::Value value) const {
    return row_axis(batch_[value].type.shape, strides_[value.id], rows_);
  }

  // 0 if the rows meet.
  int64_t stride_after(int32_t id) {
    const ir::Node& node = batch_.nodes[id];
    if (ir::is_view(node.op))
      return batch_[node.inputs[0]].type.size() == node.type.size() ? strides_[node.inputs[0].id] : 0;
    std::optional<RowAxis> result;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (strides_[node.inputs[i].id] == 0) continue;
      const std::optional<RowAxis> place = place_in(node.inputs[i]);
      if (!place) return 0;
      const Axis axis = axis_after(batch_, node, i, place->axis);
      if (!axis) return i == 0 ? stride_after_picking_rows(id, *place) : 0;
      const RowAxis next = {*axis, place->run};
      if (batch_[node.inputs[i]].type.shape[place->axis] != node.type.shape[*axis]) return 0;
      if (result && *result != next) return 0;
      result = next;
    }
    return stride_of(node.type.shape, result.value());
  }

  // Exporters write `mask[arange(batch), ...]` as a gather along the batch, which keeps the rows apart if its
  // indices go through them in order.
  int64_t stride_after_picking_rows(int32_t id, const RowAxis& place) {
    const ir::Node& node = batch_.nodes[id];
    if ((node.op != Op::kGather && node.op != Op::kGatherNd) || !batch_[node.inputs[1]].is_constant) return 0;
    Tensor indices = convert(contents_of(batch_, node.inputs[1]), DType::kInt64);
    const std::span<int64_t> values = indices.mutable_values<int64_t>();
    const int64_t first_axis = node.get<ir::AlongAxis>().axis;
    const int64_t width = node.op == Op::kGather ? 1 : indices.shape().back();
    const int64_t tuples = indices.size() / width;
    const auto index_of = [&](int64_t tuple) -> int64_t& {
      return values[tuple * width + place.axis - first_axis];
    };
    const auto row_of = [&](int64_t tuple) { return index_of(tuple) / place.run % rows_; };
    int64_t period = 1;
    while (period < tuples && row_of(period) == 0) ++period;
    if (tuples % (period * rows_) != 0) return 0;
    for (int64_t tuple = 0; tuple < tuples; ++tuple) {
      int64_t& index = index_of(tuple);
      if (index < 0 || row_of(tuple) != tuple / period % rows_) return 0;
      index = index / (place.run * rows_) * place.run + index % place.run;
    }
    local_indices_.emplace(id, LocalIndices{indices, period * width});
    const Shape& from = batch_[node.inputs[0]].type.shape;
    return period * product(from, first_axis + width, std::ssize(from));
  }

  bool match_output(ir::Value ours, ir::Value theirs) {
    Shape shape = batch_[ours].type.shape;
    if (shape.empty() || shape[0] != rows_) return false;
    shape[0] = 1;
    if (shape != single_[theirs].type.shape) return false;
    if (strides_[ours.id] == 0) return match_shared(ours, product(shape), theirs);
    return strides_[ours.id] == product(shape) && match_rows(ours, theirs);
  }

  bool has_same_row_shape(ir::Value ours, ir::Value theirs) const {
    const std::optional<RowAxis> place = place_in(ours);
    if (!place) return false;
    Shape shape = batch_[ours].type.shape;
    shape[place->axis] /= rows_;
    return without_ones(shape) == without_ones(single_[theirs].type.shape);
  }

  bool match_rows(ir::Value ours, ir::Value theirs) {
    const ir::Value our_step = before_repeats(batch_, ours), their_step = before_repeats(single_, theirs);
    if (matched_.emplace(our_step.id, -1, their_step.id).second) pending_.emplace_back(our_step, their_step);
    return has_same_row_shape(ours, theirs);
  }

  Digest digest_of_operation(const ir::Node& node) {
    hasher_.add(node.op);
    hasher_.add(node.type.dtype);
    hasher_.add(node.inputs.size());
    ir::for_each_field(node.attrs, [&](std::string_view name, const auto& value) {
      hasher_.add(name);
      hasher_.add(value);
    });
    return hasher_.finish();
  }

  bool match_step(ir::Value ours, ir::Value theirs) {
    const ir::Node &node = batch_[ours], &other = single_[theirs];
    if (digest_of_operation(node) != digest_of_operation(other) || !has_same_row_shape(ours, theirs))
      return false;
    if (const auto local = local_indices_.find(ours.id); local != local_indices_.end()) {
      return match_rows(node.inputs[0], other.inputs[0]) && single_[other.inputs[1]].is_constant &&
             repeats_for_each_row(local->second.indices, local->second.stride,
                                  convert(contents_of(single_, other.inputs[1]), DType::kInt64));
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!match_operand(ours, i, other.inputs[i])) return false;
    }
    return true;
  }

  bool match_operand(ir::Value reader, size_t operand, ir::Value theirs) {
    const ir::Node& node = batch_[reader];
    const ir::Value ours = node.inputs[operand];
    if (strides_[ours.id] > 0) return match_rows(ours, theirs);
    // A constant may have a part for each row, and then all those must be alike.
    const Shape& shape = batch_[ours].type.shape;
    const RowAxis place = place_in(reader).value();
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] == 1 || axis_after(batch_, node, operand, axis) != place.axis) continue;
      return shape[axis] == node.type.shape[place.axis] &&
             match_shared(ours, stride_of(shape, {axis, place.run}), theirs);
    }
    return match_shared(ours, 0, theirs);
  }

  // Whether only a broadcast gives `value` a part for each row.
  bool is_broadcast_over_rows(ir::Value value, int64_t stride) const {
    for (; stride > 0 && only_repeats(batch_[value]); value = batch_[value].inputs[0]) {
      const ir::Node& node = batch_[value];
      if (node.op == Op::kReshape) continue;
      const std::optional<RowAxis> place = row_axis(node.type.shape, stride, rows_);
      if (!place) return false;
      const Shape& from = batch_[node.inputs[0]].type.shape;
      const int64_t axis = place->axis - node.type.rank() + std::ssize(from);
      stride = axis < 0 || from[axis] == 1 ? 0 : stride_of(from, {axis, place->run});
    }
    return stride == 0;
  }

  // Weights are told by how they are made, so that only what follows from shapes is ever computed.
  bool match_shared(ir::Value ours, int64_t stride, ir::Value theirs) {
    const Digest& our_source = batch_digests_[before_repeats(batch_, ours).id];
    const Digest& their_source = single_digests_[before_repeats(single_, theirs).id];
    if (our_source == their_source && is_broadcast_over_rows(ours, stride)) return true;
    if (!batch_[ours].is_constant || !single_[theirs].is_constant) return false;
    // A mismatch ends the search, so what was seen before has matched.
    return !matched_.emplace(ours.id, stride, theirs.id).second ||
           repeats_for_each_row(contents_of(batch_, ours), stride, contents_of(single_, theirs));
  }

  bool repeats_for_each_row(const Tensor& ours, int64_t stride, const Tensor& theirs) const {
    const int64_t copies = stride > 0 ? rows_ : 1;
    if (ours.dtype() != theirs.dtype() || ours.size() != copies * theirs.size()) return false;
    const size_t bytes = stride > 0 ? stride * size_of(ours.dtype()) : ours.byte_size();
    const auto* ours_at = static_cast<const std::byte*>(ours.data());
    const auto* theirs_at = static_cast<const std::byte*>(theirs.data());
    for (size_t block = 0; block * bytes < ours.byte_size(); ++block) {
      if (std::memcmp(ours_at + block * bytes, theirs_at + block / copies * bytes, bytes) != 0) return false;
    }
    return true;
  }

  const ir::Program &batch_, &single_;
  const int64_t rows_;
  std::vector<int64_t> strides_;
  std::map<int32_t, LocalIndices> local_indices_;
  std::vector<Digest> batch_digests_, single_digests_;
  Hasher hasher_;
  /// Steps of the two programs that have yet to be compared.
  std::vector<std::pair<ir::Value, ir::Value>> pending_;
  /// A value of each program, and between them a constant's stride or -1.
  std::set<std::tuple<int32_t, int64_t, int32_t>> matched_;
};

}  // namespace

std::optional<ir::Value> find_row_coupling(const ir::Program& batch, const ir::Program& single, int64_t rows,
                                           const std::vector<bool>& has_rows) {
  RowTracker tracker(batch, single, rows);
  const std::optional<ir::Value> meeting = tracker.follow_rows(has_rows);
  return meeting ? meeting : tracker.compare_with_single();
}

}  // namespace hr
