// The types of operations that move elements.
#include <algorithm>
#include <functional>
#include <utility>

#include "base/fail.h"
#include "base/packed_bits.h"
#include "ir/typing/rules.h"

namespace hr::ir::typing {
namespace {

Type reshape(const Node& node, const Operands& in) {
  const Shape& shape = node.get<Type>().shape;
  if (checked_size(shape) != in[0].size())
    fail<ShapeError>("shape ", in[0].shape, " has ", in[0].size(), " elements and cannot become ", shape);
  return {in[0].dtype, shape};
}

Type bit_cast(const Node& node, const Operands& in) {
  const auto& to = node.get<Type>();
  checked_size(to.shape);
  if (to.bytes() != in[0].bytes())
    fail<ModelError>(in[0].dtype, " cannot be read as ", to.dtype, ", which has another size");
  return to;
}

Type unpacked_bits(const Node& node, const Operands& in) {
  const auto& to = node.get<Type>();
  HR_ASSERT(in[0].dtype == DType::kUInt8 && bits_of(to.dtype) < 8);
  HR_ASSERT(std::cmp_equal(in[0].size(), packed_size(to.dtype, to.size())));
  return to;
}

Type broadcast(const Node& node, const Operands& in) {
  const Shape& shape = node.get<Type>().shape;
  if (broadcast_shapes(in[0].shape, shape) != shape)
    fail<ShapeError>("shape ", in[0].shape, " does not broadcast to ", shape);
  return {in[0].dtype, shape};
}

Type transpose(const Node& node, const Operands& in) {
  return transposed(in[0], node.get<Permutation>().axes);
}

Type slice(const Node& node, const Operands& in) {
  const auto& region = node.get<Region>();
  const Type& x = in[0];
  const size_t rank = x.shape.size();
  HR_ASSERT(region.starts.size() == rank && region.steps.size() == rank && region.sizes.size() == rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    if (region.sizes[axis] == 0) continue;
    const int64_t first = region.starts[axis];
    const int64_t last = first + (region.sizes[axis] - 1) * region.steps[axis];
    HR_ASSERT(std::min(first, last) >= 0 && std::max(first, last) < x.shape[axis]);
  }
  return {x.dtype, region.sizes};
}

Type pad(const Node& node, const Operands& in) {
  const auto& pads = node.get<Pads>();
  const Type& fill = in[1];
  Type result = in[0];
  expect_same_dtype(result, fill);
  if (fill.size() != 1) fail<ShapeError>("the padding value must be a scalar, but has shape ", fill.shape);
  HR_ASSERT(pads.before.size() == result.shape.size() && pads.after.size() == result.shape.size());
  for (int64_t axis = 0; axis < result.rank(); ++axis) {
    HR_ASSERT(pads.before[axis] >= 0 && pads.after[axis] >= 0);
    result.shape[axis] += pads.before[axis] + pads.after[axis];
  }
  return result;
}

// Whether they have one rank, and `fits` holds for their sizes along every axis but `axis`.
bool fit_apart_from(int64_t axis, const Type& a, const Type& b, auto fits) {
  if (a.rank() != b.rank()) return false;
  for (int64_t other = 0; other < a.rank(); ++other) {
    if (other != axis && !fits(a.shape[other], b.shape[other])) return false;
  }
  return true;
}

Type concat(const Node& node, const Operands& in) {
  const int64_t axis = checked_axis(node.get<AlongAxis>().axis, in[0]);
  Type result = in[0];
  for (size_t i = 1; i < in.size(); ++i) {
    expect_same_dtype(in[0], in[i]);
    if (!fit_apart_from(axis, in[0], in[i], std::equal_to<>()))
      fail<ShapeError>("shapes ", in[0].shape, " and ", in[i].shape, " cannot be joined along axis ", axis);
    result.shape[axis] += in[i].shape[axis];
    checked_size(result.shape);
  }
  return result;
}

Type gather(const Node& node, const Operands& in) {
  const Type& indices = in[1];
  expect_indices(indices);
  const int64_t axis = checked_axis(node.get<AlongAxis>().axis, in[0]);
  Type result = in[0];
  const auto place = result.shape.erase(result.shape.begin() + axis);
  result.shape.insert(place, indices.shape.begin(), indices.shape.end());
  return result;
}

Type picked_by_elements(int64_t axis, const Type& x, const Type& indices) {
  expect_indices(indices);
  if (!fit_apart_from(checked_axis(axis, x), indices, x, std::less_equal<>()))
    fail<ShapeError>("indices of shape ", indices.shape, " do not fit data of shape ", x.shape);
  return {x.dtype, indices.shape};
}

Type picked_by_tuples(int64_t batch_axes, const Type& x, const Type& indices) {
  expect_indices(indices);
  const bool has_axes =
      batch_axes >= 0 && batch_axes < indices.rank() && batch_axes + indices.shape.back() <= x.rank();
  if (!has_axes || !std::equal(x.shape.begin(), x.shape.begin() + batch_axes, indices.shape.begin())) {
    fail<ShapeError>("indices of shape ", indices.shape, " do not fit data of shape ", x.shape, " with ",
                     batch_axes, " batch axes");
  }
  Shape shape(indices.shape.begin(), indices.shape.end() - 1);
  shape.insert(shape.end(), x.shape.begin() + batch_axes + indices.shape.back(), x.shape.end());
  return {x.dtype, shape};
}

Type gather_elements(const Node& node, const Operands& in) {
  return picked_by_elements(node.get<AlongAxis>().axis, in[0], in[1]);
}

Type gather_nd(const Node& node, const Operands& in) {
  return picked_by_tuples(node.get<AlongAxis>().axis, in[0], in[1]);
}

Type scatter(const Node& node, const Operands& in) {
  const int64_t axis = node.get<Scatter>().axis;
  const Type& updates = in[2];
  expect_same_dtype(in[0], updates);
  const Type picked =
      axis == Scatter::kByTuples ? picked_by_tuples(0, in[0], in[1]) : picked_by_elements(axis, in[0], in[1]);
  if (picked != updates)
    fail<ShapeError>("the updates have shape ", updates.shape, ", but the indices pick ", picked.shape);
  return in[0];
}

Type pack(const Node& node, const Operands& in) {
  const auto& packing = node.get<Packing>();
  const Type x = transposed(in[0], packing.order);
  HR_ASSERT(packing.batch_rank + 2 <= x.rank() && x.shape.back() % packing.groups == 0 && packing.width > 0);
  const auto operands = static_cast<int64_t>(in.size());
  for (size_t i = 1; i < in.size(); ++i) HR_ASSERT(in[i] == in[0]);
  const int64_t matrices = operands * product(x.shape, 0, packing.batch_rank) * packing.groups;
  const int64_t panels = ceil_div(x.shape.back() / packing.groups, packing.width);
  const int64_t depth = product(x.shape, packing.batch_rank, x.rank() - 1);
  return {x.dtype, {matrices, panels, Packing::rows_for(depth, packing.sorted_segments), packing.width}};
}

Type insert(const Node& node, const Operands& in) {
  const auto& parts = node.get<Insertion>().parts;
  HR_ASSERT(in.size() == parts.size() + 1 && in[0].rank() > 0);
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto& [from, to] = parts[i];
    Type source = in[i + 1];
    HR_ASSERT(from.first + from.count <= source.shape.back() && to + from.count <= in[0].shape.back());
    source.shape.back() = in[0].shape.back();
    HR_ASSERT(source == in[0]);
  }
  return in[0];
}

Type transfer(const Node&, const Operands& in) { return in[0]; }

}  // namespace

Rule movement_rule(Op op) {
  switch (op) {
    case Op::kReshape: return reshape;
    case Op::kBitCast: return bit_cast;
    case Op::kUnpackBits: return unpacked_bits;
    case Op::kBroadcast: return broadcast;
    case Op::kTranspose: return transpose;
    case Op::kSlice: return slice;
    case Op::kPad: return pad;
    case Op::kConcat: return concat;
    case Op::kGather: return gather;
    case Op::kGatherElements: return gather_elements;
    case Op::kGatherNd: return gather_nd;
    case Op::kScatter: return scatter;
    case Op::kInsert: return insert;
    case Op::kPack: return pack;
    case Op::kTransfer: return transfer;
    default: return nullptr;
  }
}

}  // namespace hr::ir::typing
