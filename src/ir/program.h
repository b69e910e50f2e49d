#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/chunked_vector.h"
#include "ir/attributes.h"
#include "ir/op.h"

namespace hr::ir {

/// The result of a node, named by the node's position.
struct Value {
  int32_t id = -1;
  explicit operator bool() const { return id >= 0; }
  bool operator==(const Value&) const = default;
};
using Values = std::vector<Value>;

/// The processor that a node has been placed on, if any. An input that has a side stays there, at one
/// address.
enum class Side : uint8_t { kEither, kHost, kDevice };

struct Node {
  Op op = Op::kInput;
  Values inputs;
  Attrs attrs;
  Type type;
  /// The source node that this came from, for messages; -1 if none.
  int32_t origin = -1;
  /// Whether it depends on no input.
  bool is_constant = false;
  /// The other source nodes that passes have fused into it, or the first 128 of them. Sorted.
  std::vector<int32_t> absorbed = {};
  Side side = Side::kEither;

  /// Adds the source nodes of `other` to `absorbed`.
  void absorb(const Node& other);

  template <class T>
  const T& get() const {
    return attrs.get<T>();
  }
  /// Null unless this is a kMatMul, a kBlockMatMul or a kConv.
  const Epilogue* epilogue() const;
  Epilogue* epilogue() { return const_cast<Epilogue*>(std::as_const(*this).epilogue()); }
};

/// Nodes in SSA form with known shapes. Each has one result and comes after its operands.
struct Program {
  /// A reference to a node survives the adding of others.
  ChunkedVector<Node> nodes;
  Values outputs;

  const Node& operator[](Value value) const { return nodes[value.id]; }
  int32_t size() const { return static_cast<int32_t>(nodes.size()); }
};

/// The type that `node` must have. Throws ShapeError or ModelError if its operands do not fit.
Type infer_type(const Program& program, const Node& node);
/// A test asks this of every operation.
bool has_typing_rule(Op op);

/// Checks the order and the types of all nodes.
void verify(const Program& program);

/// How often each node is read by the nodes that an output needs, or as an output. 0 means dead.
std::vector<int32_t> count_uses(const Program& program);

/// The node that owns the memory of `value`.
Value owner_of(const Program& program, Value value);
/// For each node, whether it is `value` or `value` depends on it.
std::vector<bool> ancestors_of(const Program& program, Value value);

/// Where a kTranspose, kSlice, kBroadcast or kReshape finds each element of its result, in a dense operand.
struct StridedView {
  int64_t offset = 0;
  Strides strides;
};
StridedView strided_view_of(const Program& program, const Node& node);

/// A digest of what `node` computes, given those of all earlier nodes. It is the same in any program.
Digest digest_of(const Node& node, const std::vector<Digest>& earlier, Hasher& hasher);

/// `%3 = add(%1, %2) : float32 [2, 3]`
std::string to_text(const Program& program, Value value);
std::string to_text(const Program& program);

/// Further lines for a node's box, and its colour. Both may be empty.
struct DotStyle {
  std::vector<std::string> lines;
  std::string_view colour = {};
};
/// In Graphviz's language.
std::string to_dot(const Program& program, bool with_constants,
                   const std::function<DotStyle(Value)>& style_of);

}  // namespace hr::ir
