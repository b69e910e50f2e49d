// Operations that only pick elements: each says where an element of its result comes from.
#include <algorithm>
#include <cstddef>
#include <cstring>

#include "base/element.h"
#include "base/fail.h"
#include "base/packed_bits.h"
#include "ir/reference/forms.h"

namespace hr::ir::reference {
namespace {

struct Source {
  const void* data;
  int64_t position;
};

int64_t index_at(const Operand& indices, int64_t position, int64_t size) {
  return checked_index(loader<int64_t>(indices.type->dtype)(indices.data, position), size);
}

Source in_first(Operands in, const Index& index) {
  return {in[0].data, position_in(in[0].type->shape, index)};
}

Source from_transpose(const Axes& order, Operands in, const Index& index) {
  Index from = {};
  for (size_t axis = 0; axis < order.size(); ++axis) from[order[axis]] = index[axis];
  return in_first(in, from);
}

Source from_slice(const Region& region, Operands in, Index index) {
  for (size_t axis = 0; axis < region.starts.size(); ++axis) {
    index[axis] = region.starts[axis] + index[axis] * region.steps[axis];
  }
  return in_first(in, index);
}

Source from_pad(const Pads& margins, Operands in, Index index) {
  for (size_t axis = 0; axis < margins.before.size(); ++axis) {
    index[axis] -= margins.before[axis];
    if (index[axis] < 0 || index[axis] >= in[0].type->shape[axis]) return {in[1].data, 0};
  }
  return in_first(in, index);
}

Source from_concat(int64_t axis, Operands in, Index index) {
  while (index[axis] >= in[0].type->shape[axis]) {
    index[axis] -= in[0].type->shape[axis];
    in = in.subspan(1);
  }
  return in_first(in, index);
}

Source from_gather(int64_t axis, Operands in, int64_t position) {
  const Shape& shape = in[0].type->shape;
  const int64_t inner = product(shape, axis + 1, std::ssize(shape));
  const int64_t count = in[1].type->size();
  const int64_t picked = index_at(in[1], position / inner % count, shape[axis]);
  return {in[0].data, (position / inner / count * shape[axis] + picked) * inner + position % inner};
}

Source from_gather_elements(int64_t axis, Operands in, Index index, int64_t position) {
  index[axis] = index_at(in[1], position, in[0].type->shape[axis]);
  return in_first(in, index);
}

Source from_gather_nd(int64_t batch, Operands in, Index index, int64_t position) {
  const Shape& shape = in[0].type->shape;
  const int64_t depth = in[1].type->shape.back();
  const int64_t inner = product(shape, batch + depth, std::ssize(shape));
  for (int64_t i = 0; i < depth; ++i)
    index[batch + i] = index_at(in[1], position / inner * depth + i, shape[batch + i]);
  std::fill(index.begin() + batch + depth, index.end(), 0);
  return {in[0].data, position_in(shape, index) + position % inner};
}

Source from_insert(const Node& node, Operands in, int64_t position) {
  const auto& parts = node.get<Insertion>().parts;
  const int64_t pixel = position / node.type.shape.back();
  const int64_t channel = position % node.type.shape.back();
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto& [from, to] = parts[i];
    if (channel < to || channel >= to + from.count) continue;
    return {in[i + 1].data, pixel * in[i + 1].type->shape.back() + from.first + channel - to};
  }
  return {in[0].data, position};
}

Source from_pack(const Node& node, Operands in, const Index& index) {
  static constexpr uint64_t kZero = 0;
  const auto& packing = node.get<Packing>();
  HR_ASSERT(packing.sorted_segments == 0);
  const Shape& shape = in[0].type->shape;
  const int64_t columns = shape[packing.order.back()] / packing.groups;
  const int64_t column = index[1] * packing.width + index[3];
  if (column >= columns) return {&kZero, 0};
  Index transposed = {};
  const int64_t operand_matrices = node.type.shape[0] / std::ssize(in);
  const int64_t matrix = index[0] % operand_matrices;
  transposed[shape.size() - 1] = matrix % packing.groups * columns + column;
  int64_t row = matrix / packing.groups * node.type.shape[2] + index[2];
  for (int64_t axis = std::ssize(shape) - 2; axis >= 0; --axis) {
    transposed[axis] = row % shape[packing.order[axis]];
    row /= shape[packing.order[axis]];
  }
  return from_transpose(packing.order, in.subspan(index[0] / operand_matrices), transposed);
}

Source source_of(const Node& node, Operands in, const Index& index, int64_t position) {
  switch (node.op) {
    case Op::kBroadcast: return {in[0].data, position_in(in[0].type->shape, index, node.type.rank())};
    case Op::kTranspose: return from_transpose(node.get<Permutation>().axes, in, index);
    case Op::kSlice: return from_slice(node.get<Region>(), in, index);
    case Op::kPad: return from_pad(node.get<Pads>(), in, index);
    case Op::kConcat: return from_concat(node.get<AlongAxis>().axis, in, index);
    case Op::kGather: return from_gather(node.get<AlongAxis>().axis, in, position);
    case Op::kGatherElements: return from_gather_elements(node.get<AlongAxis>().axis, in, index, position);
    case Op::kGatherNd: return from_gather_nd(node.get<AlongAxis>().axis, in, index, position);
    case Op::kInsert: return from_insert(node, in, position);
    case Op::kPack: return from_pack(node, in, index);
    default: broken_invariant("an operation that moves elements", __FILE_NAME__, __LINE__);
  }
}

void move_elements(const Node& node, Operands in, void* out) {
  const size_t size = size_of(node.type.dtype);
  for_each_index(node.type.shape, [&](const Index& index, int64_t position) {
    const Source source = source_of(node, in, index, position);
    std::memcpy(static_cast<std::byte*>(out) + position * size,
                static_cast<const std::byte*>(source.data) + source.position * size, size);
  });
}

void copy_bytes(const Node& node, Operands in, void* out) { std::memcpy(out, in[0].data, node.type.bytes()); }

// Applies `count` updates, from position `from` of them, to the result from position `to` on.
void apply_updates(Op combine, const Operand& updates, int64_t from, int64_t count, void* out, int64_t to) {
  const DType dtype = updates.type->dtype;
  if (combine == Op::kCast) {
    const size_t size = size_of(dtype);
    std::memcpy(static_cast<std::byte*>(out) + to * size, elements<std::byte>(updates) + from * size,
                count * size);
    return;
  }
  with_wide_type(dtype, [&]<class Wide>(Wide) {
    const Load<Wide> read = loader<Wide>(dtype);
    const Store<Wide> write = storer<Wide>(dtype);
    for (int64_t i = 0; i < count; ++i)
      write(out, to + i, apply(combine, read(out, to + i), read(updates.data, from + i)));
  });
}

void scatter(const Node& node, Operands in, void* out) {
  const auto& attrs = node.get<Scatter>();
  const Operand& indices = in[1];
  const Operand& updates = in[2];
  copy_bytes(node, in, out);
  if (attrs.axis != Scatter::kByTuples) {
    for_each_index(indices.type->shape, [&](const Index& index, int64_t position) {
      const int64_t to = from_gather_elements(attrs.axis, in, index, position).position;
      apply_updates(attrs.combine, updates, position, 1, out, to);
    });
    return;
  }
  const Shape& shape = node.type.shape;
  const int64_t depth = indices.type->shape.back();
  const int64_t inner = product(shape, depth, std::ssize(shape));
  const int64_t tuples = updates.type->size() / inner;
  for (int64_t tuple = 0; tuple < tuples; ++tuple) {
    poll_after(depth + inner);
    int64_t row = 0;
    for (int64_t axis = 0; axis < depth; ++axis)
      row = row * shape[axis] + index_at(indices, tuple * depth + axis, shape[axis]);
    apply_updates(attrs.combine, updates, tuple * inner, inner, out, row * inner);
  }
}

void unpack(const Node& node, Operands in, void* out) {
  unpack_bits(node.type.dtype, elements<uint8_t>(in[0]), node.type.size(), static_cast<uint8_t*>(out));
}

}  // namespace

Form movement_form(Op op) {
  switch (op) {
    case Op::kReshape:
    case Op::kBitCast:
    case Op::kTransfer: return copy_bytes;
    case Op::kUnpackBits: return unpack;
    case Op::kBroadcast:
    case Op::kTranspose:
    case Op::kSlice:
    case Op::kPad:
    case Op::kConcat:
    case Op::kGather:
    case Op::kGatherElements:
    case Op::kGatherNd:
    case Op::kInsert:
    case Op::kPack: return move_elements;
    case Op::kScatter: return scatter;
    default: return nullptr;
  }
}

}  // namespace hr::ir::reference
