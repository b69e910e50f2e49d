// The analysis has two parts. The first goes forward, and checks that no value mixes two rows. The second
// goes back from the outputs, and checks that the program for the batch takes the same steps as the program
// for a single row, with the same constants. That is needed because lowering has turned all that depends on
// the size of the batch into constants and attributes.
//
// One number, its stride, says where the rows lie in a value, and no reshape changes it: element i belongs to
// row i / stride % rows. A value that all rows share has a stride of 0.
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
  int64_t axis;
  int64_t run;
  bool operator==(const RowAxis&) const = default;
};

std::optional<RowAxis> row_axis(const Shape& shape, int64_t stride, int64_t rows) {
  int64_t inner = 1;
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0 && stride % inner == 0; --axis) {
    if (shape[axis] % (stride / inner * rows) == 0) return RowAxis{axis, stride / inner};
    inner *= shape[axis];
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

  const int64_t tuple = indices.shape.back();
  const int64_t tuple_axes = indices.rank() - 1;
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
      // Of each operand, or -1 if it has none.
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
    case Op::kFind: return axis;
    case Op::kForest:
    case Op::kDistances:
    case Op::kCouple:
    case Op::kSumInOrder:
    case Op::kPool:
    case Op::kConv: return axis_if(axis == 0, axis);
    default: return std::nullopt;
  }
}

Tensor contents_of(const ir::Program& program, ir::Value value) {
  const auto* literal = program[value].attrs.get_if<ir::Literal>();
  return literal != nullptr && literal->file == nullptr ? literal->tensor : ir::evaluate(program, {value})[0];
}

// Lowering leaves these out where a size is 1, so the two programs differ in them.
bool is_reshape_or_broadcast(const ir::Node& node) {
  return node.op == Op::kReshape || node.op == Op::kBroadcast;
}

ir::Value skip_reshapes(const ir::Program& program, ir::Value value) {
  while (is_reshape_or_broadcast(program[value])) value = program[value].inputs[0];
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

  /// Both give the first node that fails their check.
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
      const auto [in_batch, in_single] = pending_.back();
      pending_.pop_back();
      if (!match_step(in_batch, in_single)) return in_batch;
    }
    return std::nullopt;
  }

 private:
  static constexpr int64_t kNotConstant = -1;

  /// The constant indices of a gather from the rows, as they would be within each row.
  struct LocalIndices {
    Tensor indices;
    int64_t stride;
  };

  std::optional<RowAxis> place_in(ir::Value value) const {
    return row_axis(batch_[value].type.shape, strides_[value.id], rows_);
  }

  // The stride of a node's result, or 0 if it mixes rows.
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

  bool match_output(ir::Value in_batch, ir::Value in_single) {
    Shape shape = batch_[in_batch].type.shape;
    if (shape.empty() || shape[0] != rows_) return false;
    shape[0] = 1;
    if (shape != single_[in_single].type.shape) return false;
    if (strides_[in_batch.id] == 0) return match_shared(in_batch, product(shape), in_single);
    return strides_[in_batch.id] == product(shape) && match_rows(in_batch, in_single);
  }

  bool has_same_row_shape(ir::Value in_batch, ir::Value in_single) const {
    const std::optional<RowAxis> place = place_in(in_batch);
    if (!place) return false;
    Shape shape = batch_[in_batch].type.shape;
    shape[place->axis] /= rows_;
    return without_ones(shape) == without_ones(single_[in_single].type.shape);
  }

  bool match_rows(ir::Value in_batch, ir::Value in_single) {
    const ir::Value batch_step = skip_reshapes(batch_, in_batch);
    const ir::Value single_step = skip_reshapes(single_, in_single);
    const bool is_new = matched_.emplace(batch_step.id, kNotConstant, single_step.id).second;
    if (is_new) pending_.emplace_back(batch_step, single_step);
    return has_same_row_shape(in_batch, in_single);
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

  bool match_step(ir::Value in_batch, ir::Value in_single) {
    const ir::Node& node = batch_[in_batch];
    const ir::Node& other = single_[in_single];
    if (digest_of_operation(node) != digest_of_operation(other) || !has_same_row_shape(in_batch, in_single))
      return false;
    if (const auto local = local_indices_.find(in_batch.id); local != local_indices_.end()) {
      return match_rows(node.inputs[0], other.inputs[0]) && single_[other.inputs[1]].is_constant &&
             repeats_for_each_row(local->second.indices, local->second.stride,
                                  convert(contents_of(single_, other.inputs[1]), DType::kInt64));
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!match_operand(in_batch, i, other.inputs[i])) return false;
    }
    return true;
  }

  bool match_operand(ir::Value reader, size_t operand, ir::Value in_single) {
    const ir::Node& node = batch_[reader];
    const ir::Value in_batch = node.inputs[operand];
    if (strides_[in_batch.id] > 0) return match_rows(in_batch, in_single);
    // A constant may have a part for each row, and then all those must be alike.
    const Shape& shape = batch_[in_batch].type.shape;
    const RowAxis place = place_in(reader).value();
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] == 1 || axis_after(batch_, node, operand, axis) != place.axis) continue;
      return shape[axis] == node.type.shape[place.axis] &&
             match_shared(in_batch, stride_of(shape, {axis, place.run}), in_single);
    }
    return match_shared(in_batch, 0, in_single);
  }

  // Whether only a broadcast gives `value` a part for each row.
  bool is_broadcast_over_rows(ir::Value value, int64_t stride) const {
    while (stride > 0 && is_reshape_or_broadcast(batch_[value])) {
      const ir::Node& node = batch_[value];
      value = node.inputs[0];
      if (node.op == Op::kReshape) continue;
      const std::optional<RowAxis> place = row_axis(node.type.shape, stride, rows_);
      if (!place) return false;
      const Shape& from = batch_[node.inputs[0]].type.shape;
      const int64_t axis = place->axis - node.type.rank() + std::ssize(from);
      const bool is_broadcast = axis < 0 || from[axis] == 1;
      stride = is_broadcast ? 0 : stride_of(from, {axis, place->run});
    }
    return stride == 0;
  }

  // Weights are compared by their digests, so only constants that follow from shapes are ever computed.
  bool match_shared(ir::Value in_batch, int64_t stride, ir::Value in_single) {
    const Digest& batch_source = batch_digests_[skip_reshapes(batch_, in_batch).id];
    const Digest& single_source = single_digests_[skip_reshapes(single_, in_single).id];
    if (batch_source == single_source && is_broadcast_over_rows(in_batch, stride)) return true;
    if (!batch_[in_batch].is_constant || !single_[in_single].is_constant) return false;
    // A mismatch ends the search, so what was seen before has matched.
    const bool is_new = matched_.emplace(in_batch.id, stride, in_single.id).second;
    return !is_new ||
           repeats_for_each_row(contents_of(batch_, in_batch), stride, contents_of(single_, in_single));
  }

  bool repeats_for_each_row(const Tensor& in_batch, int64_t stride, const Tensor& in_single) const {
    const int64_t copies = stride > 0 ? rows_ : 1;
    if (in_batch.dtype() != in_single.dtype() || in_batch.size() != copies * in_single.size()) return false;
    const size_t bytes = stride > 0 ? stride * size_of(in_batch.dtype()) : in_batch.byte_size();
    const auto* batch_bytes = static_cast<const std::byte*>(in_batch.data());
    const auto* single_bytes = static_cast<const std::byte*>(in_single.data());
    for (size_t block = 0; block * bytes < in_batch.byte_size(); ++block) {
      if (std::memcmp(batch_bytes + block * bytes, single_bytes + block / copies * bytes, bytes) != 0)
        return false;
    }
    return true;
  }

  const ir::Program& batch_;
  const ir::Program& single_;
  const int64_t rows_;
  std::vector<int64_t> strides_;
  std::map<int32_t, LocalIndices> local_indices_;
  std::vector<Digest> batch_digests_;
  std::vector<Digest> single_digests_;
  Hasher hasher_;
  /// Steps of the two programs that have yet to be compared.
  std::vector<std::pair<ir::Value, ir::Value>> pending_;
  /// A value of each program, and between them a constant's stride or kNotConstant.
  std::set<std::tuple<int32_t, int64_t, int32_t>> matched_;
};

}  // namespace

std::optional<ir::Value> find_row_coupling(const ir::Program& batch, const ir::Program& single, int64_t rows,
                                           const std::vector<bool>& has_rows) {
  RowTracker tracker(batch, single, rows);
  const std::optional<ir::Value> mixing = tracker.follow_rows(has_rows);
  return mixing ? mixing : tracker.compare_with_single();
}

}  // namespace hr
