// A byte has only 256 values. So any element-wise function from one byte to another, such as an activation
// between a Dequantise and a Quantise, is computed for all of them when the model is compiled.
#include <unordered_map>
#include <utility>

#include "ir/quantisation.h"
#include "passes/quantisation/steps.h"

namespace hr::ir::quantisation {
namespace {

constexpr int64_t kTableSize = 256;

// Makes an expression again, with every value of a byte in the place of the bytes that it reads.
class Tabulator {
 public:
  Tabulator(Builder& b, const Shape& shape) : b_(b), shape_(shape) {}

  /// The bytes that the tables are indexed by.
  Value indices() const { return indices_; }

  /// Nothing unless the node's operands are numbers, or functions of the same bytes.
  Value table_of(const Node& node) {
    constexpr int kMaxNodes = 32;
    ++visited_;
    // Integer arithmetic could fail on a value that never occurs.
    const bool is_in_floats = node.type.dtype == DType::kFloat32 || node.type.dtype == DType::kBool;
    if (!is_elementwise(node.op) || visited_ > kMaxNodes || !(is_in_floats || node.op == Op::kQuantise))
      return {};
    Values operands;
    for (const Value input : node.inputs) {
      operands.push_back(operand_for(input));
      if (!operands.back()) return {};
    }
    if (node.op == Op::kCast) return b_.cast(operands[0], node.type.dtype);
    return b_.emit(node.op, std::move(operands), node.attrs);
  }

 private:
  Value operand_for(Value x) {
    if (b_.is_constant(x) && b_.type(x).size() == 1) return b_.reshape(x, {});
    if (b_.shape(x) != shape_) return {};
    if (const auto found = tables_.find(x.id); found != tables_.end()) return found->second;
    const Value table = is_byte_integer(b_.dtype(x)) ? table_of_bytes(x) : table_of(b_.node(x));
    tables_.emplace(x.id, table);
    return table;
  }

  Value table_of_bytes(Value x) {
    const Node& node = b_.node(x);
    const bool is_from_table = node.op == Op::kLookup && node.inputs.size() == 2;
    const Value indices = is_from_table ? node.inputs[1] : x;
    if (indices_ && indices_ != indices) return {};
    indices_ = indices;
    if (is_from_table) return node.inputs[0];
    return b_.emit(Op::kBitCast, {b_.iota(DType::kUInt8, kTableSize)}, Type{node.type.dtype, {kTableSize}});
  }

  Builder& b_;
  const Shape& shape_;
  Value indices_;
  int visited_ = 0;
  std::unordered_map<int32_t, Value> tables_;
};

}  // namespace

Replacement tabulate(Rewriter& b, const Node& node) {
  if (node.op != Op::kQuantise || !is_byte_integer(node.type.dtype) || node.is_constant) return std::nullopt;
  if (node.type.size() < 2) return std::nullopt;
  Tabulator tabulator(b, node.type.shape);
  const Value table = tabulator.table_of(node);
  // Bytes that are rounded from floats need not be stored, if all that follows joins that formula.
  if (!table || b.node(tabulator.indices()).op == Op::kQuantise) return std::nullopt;
  return b.emit(Op::kLookup, {table, tabulator.indices()});
}

}  // namespace hr::ir::quantisation
