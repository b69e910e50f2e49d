#include "ir/program.h"

#include <algorithm>

#include "base/fail.h"

namespace hr::ir {

const Epilogue* Node::epilogue() const {
  if (op == Op::kMatMul) return &get<MatMul>().epilogue;
  if (op == Op::kBlockMatMul) return &get<BlockMatMul>().epilogue;
  return op == Op::kConv ? &get<Conv>().epilogue : nullptr;
}

void Node::absorb(const Node& other) {
  // A chain of any length can fold into one node, and each link copies the list.
  constexpr size_t kMaxAbsorbed = 128;
  const auto add = [&](int32_t source) {
    if (source < 0 || source == origin || absorbed.size() == kMaxAbsorbed) return;
    const auto place = std::ranges::lower_bound(absorbed, source);
    if (place == absorbed.end() || *place != source) absorbed.insert(place, source);
  };
  add(other.origin);
  std::ranges::for_each(other.absorbed, add);
}

void verify(const Program& program) {
  for (int32_t id = 0; id < program.size(); ++id) {
    const Node& node = program.nodes[id];
    for (const Value input : node.inputs) {
      if (!input || input.id >= id)
        fail<Error>("%", id, " reads %", input.id, ", which is not defined before it");
    }
    if (const Type expected = infer_type(program, node); expected != node.type) {
      fail<Error>(to_text(program, {id}), " should have type ", expected.dtype, " ", expected.shape);
    }
  }
  for (const Value output : program.outputs) {
    if (!output || output.id >= program.size()) fail<Error>("output %", output.id, " is not defined");
  }
}

std::vector<int32_t> count_uses(const Program& program) {
  std::vector<int32_t> uses(program.size());
  for (const Value output : program.outputs) ++uses[output.id];
  for (int32_t id = program.size() - 1; id >= 0; --id) {
    if (uses[id] == 0) continue;
    for (const Value input : program.nodes[id].inputs) ++uses[input.id];
  }
  return uses;
}

Value owner_of(const Program& program, Value value) {
  while (is_view(program[value].op)) value = program[value].inputs[0];
  return value;
}

std::vector<bool> ancestors_of(const Program& program, Value value) {
  std::vector<bool> needed(program.size());
  needed[value.id] = true;
  for (int32_t id = value.id; id >= 0; --id) {
    if (!needed[id]) continue;
    for (const Value input : program.nodes[id].inputs) needed[input.id] = true;
  }
  return needed;
}

StridedView strided_view_of(const Program& program, const Node& node) {
  if (node.op == Op::kReshape) return {0, dense_strides(node.type.shape)};
  const Shape& from = program[node.inputs[0]].type.shape;
  if (node.op == Op::kBroadcast) return {0, broadcast_strides(from, node.type.shape)};
  if (node.op == Op::kTranspose) return {0, permute(dense_strides(from), node.get<Permutation>().axes)};
  const auto& region = node.get<Region>();
  StridedView view = {0, dense_strides(from)};
  for (size_t axis = 0; axis < from.size(); ++axis) {
    view.offset += region.starts[axis] * view.strides[axis];
    if (region.sizes[axis] > 1) view.strides[axis] *= region.steps[axis];
  }
  return view;
}

Digest digest_of(const Node& node, const std::vector<Digest>& earlier, Hasher& hasher) {
  if (node.op == Op::kConstant) return node.get<Literal>().key;
  hasher.add(node.op);
  hasher.add(node.type.dtype);
  hasher.add(node.type.shape);
  for (const Value input : node.inputs) hasher.add(earlier[input.id]);
  for_each_field(node.attrs, [&](std::string_view name, const auto& value) {
    hasher.add_bytes(name.data(), name.size());
    hasher.add(value);
  });
  return hasher.finish();
}

}  // namespace hr::ir
