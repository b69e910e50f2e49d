#include "ir/op.h"

#include <optional>

#include "base/enum_table.h"

namespace hr::ir {
namespace op_rows {
namespace {

// The usual kinds of row.

constexpr OpTraits other(std::string_view name) { return {.name = name}; }
constexpr OpTraits source(std::string_view name) { return {.name = name, .kind = OpKind::kSource}; }
constexpr OpTraits gather(std::string_view name) { return {.name = name, .kind = OpKind::kGather}; }

constexpr OpTraits cheap(std::string_view name, OpKind kind = OpKind::kOther) {
  return {.name = name, .kind = kind, .is_cheap_to_recompute = true};
}

constexpr OpTraits view(std::string_view name) { return cheap(name, OpKind::kView); }
constexpr OpTraits copy(std::string_view name) { return cheap(name, OpKind::kCopy); }

constexpr OpTraits elementwise(std::string_view name, int arity, OperandTypes types = OperandTypes::kAny) {
  OpTraits row = cheap(name, OpKind::kElementwise);
  row.arity = arity;
  row.operand_types = types;
  return row;
}

constexpr OpTraits unary(std::string_view name) { return elementwise(name, 1); }
constexpr OpTraits unary_on_floats(std::string_view name) {
  return elementwise(name, 1, OperandTypes::kFloats);
}
constexpr OpTraits binary(std::string_view name) { return elementwise(name, 2); }
constexpr OpTraits bitwise(std::string_view name) { return elementwise(name, 2, OperandTypes::kIntegers); }

constexpr OpTraits step_function(std::string_view name, int arity = 1) {
  OpTraits row = elementwise(name, arity);
  row.is_step_function = true;
  return row;
}

constexpr OpTraits rounding(std::string_view name) {
  OpTraits row = step_function(name);
  row.is_rounding = true;
  return row;
}

constexpr OpTraits with_unbounded_slope(std::string_view name) {
  OpTraits row = unary_on_floats(name);
  row.has_unbounded_slope = true;
  return row;
}

constexpr OpTraits activation(std::string_view name) {
  OpTraits row = unary_on_floats(name);
  row.is_activation = true;
  return row;
}

constexpr OpTraits on_bool_too(std::string_view name, int arity) {
  OpTraits row = elementwise(name, arity);
  row.works_on_bool = true;
  return row;
}

constexpr OpTraits comparison(std::string_view name) {
  OpTraits row = on_bool_too(name, 2);
  row.is_comparison = true;
  return row;
}

// An operation without a row does not compile.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"
constexpr std::optional<OpTraits> row_of(Op op) {
  switch (op) {
    case Op::kInput: return source("input");
    case Op::kConstant: return source("constant");
    case Op::kIota: return cheap("iota");
    case Op::kCast: return unary("cast");
    case Op::kClamp: return unary_on_floats("clamp");
    case Op::kNeg: return unary("neg");
    case Op::kAbs: return unary("abs");
    case Op::kSign: return step_function("sign");
    case Op::kFloor: return rounding("floor");
    case Op::kCeil: return rounding("ceil");
    case Op::kRound: return rounding("round");
    case Op::kSqrt: return with_unbounded_slope("sqrt");
    case Op::kExp: return with_unbounded_slope("exp");
    case Op::kLog: return with_unbounded_slope("log");
    case Op::kSin: return with_unbounded_slope("sin");
    case Op::kCos: return with_unbounded_slope("cos");
    case Op::kExpm1: return with_unbounded_slope("expm1");
    case Op::kLog1p: return with_unbounded_slope("log1p");
    case Op::kTan: return with_unbounded_slope("tan");
    case Op::kAsin: return with_unbounded_slope("asin");
    case Op::kAcos: return with_unbounded_slope("acos");
    case Op::kAtan: return with_unbounded_slope("atan");
    case Op::kSinh: return with_unbounded_slope("sinh");
    case Op::kCosh: return with_unbounded_slope("cosh");
    case Op::kAsinh: return with_unbounded_slope("asinh");
    case Op::kAcosh: return with_unbounded_slope("acosh");
    case Op::kAtanh: return with_unbounded_slope("atanh");
    case Op::kErf: return unary_on_floats("erf");
    case Op::kTanh: return activation("tanh");
    case Op::kSigmoid: return activation("sigmoid");
    case Op::kGelu: return activation("gelu");
    case Op::kGeluTanh: return activation("gelu_tanh");
    case Op::kSilu: return activation("silu");
    case Op::kHardSwish: return activation("hard_swish");
    case Op::kAdd: return binary("add");
    case Op::kSub: return binary("sub");
    case Op::kMul: return binary("mul");
    case Op::kDiv: return binary("div");
    case Op::kRemainder: return binary("remainder");
    case Op::kPow: return binary("pow");
    case Op::kAnd: return bitwise("and");
    case Op::kOr: return bitwise("or");
    case Op::kXor: return bitwise("xor");
    case Op::kShiftLeft: return bitwise("shift_left");
    case Op::kShiftRight: return bitwise("shift_right");
    case Op::kMin: return on_bool_too("min", 2);
    case Op::kMax: return on_bool_too("max", 2);
    case Op::kEqual: return comparison("equal");
    case Op::kLess: return comparison("less");
    case Op::kLessEqual: return comparison("less_equal");
    case Op::kSelect: return on_bool_too("select", 3);
    case Op::kFused: return cheap("fused");
    case Op::kQuantise: return step_function("quantise", 3);
    case Op::kDequantise: return elementwise("dequantise", 3);
    case Op::kReshape: return view("reshape");
    case Op::kBitCast: return view("bit_cast");
    case Op::kUnpackBits: return other("unpack_bits");
    case Op::kBroadcast: return copy("broadcast");
    case Op::kTranspose: return copy("transpose");
    case Op::kSlice: return copy("slice");
    case Op::kPad: return copy("pad");
    case Op::kConcat: return copy("concat");
    case Op::kGather: return gather("gather");
    case Op::kGatherElements: return gather("gather_elements");
    case Op::kGatherNd: return gather("gather_nd");
    case Op::kScatter: return other("scatter");
    case Op::kResample: return other("resample");
    case Op::kReduce: return other("reduce");
    case Op::kArgMax: return other("arg_max");
    case Op::kTopK: return other("top_k");
    case Op::kCumulate: return other("cumulate");
    case Op::kSoftmax: return other("softmax");
    case Op::kLayerNorm: return other("layer_norm");
    case Op::kPool: return other("pool");
    case Op::kMatMul: return other("matmul");
    case Op::kConv: return other("conv");
    case Op::kAttention: return other("attention");
    case Op::kCachedAttention: return other("cached_attention");
    case Op::kRoiAlign: return other("roi_align");
    case Op::kRecurrent: return other("recurrent");
    case Op::kFourier: return other("fourier");
    case Op::kRandom: return other("random");
    case Op::kPack: return cheap("pack");
    case Op::kTransfer: return other("transfer");
    case Op::kBottleneck: return other("bottleneck");
    case Op::kInsert: return other("insert");
    case Op::kRequantise: return other("requantise");
    case Op::kLookup: return other("lookup");
    case Op::kForest: return other("forest");
    case Op::kFind: return other("find");
    case Op::kDistances: return other("distances");
    case Op::kCouple: return other("couple");
    case Op::kSumInOrder: return other("sum_in_order");
    case Op::kDequantiseBlocks: return other("dequantise_blocks");
    case Op::kPackBlocks: return other("pack_blocks");
    case Op::kBlockMatMul: return other("block_matmul");
    case Op::kBlockGather: return other("block_gather");
    case Op::kBatchNorm: return other("batch_norm");
    case Op::kColumnSums: return other("column_sums");
    case Op::kWeightGradient: return other("weight_gradient");
    case Op::kMaxPoolIndices: return other("max_pool_indices");
    case Op::kWindowGradient: return other("window_gradient");
    case Op::kRoiAlignGradient: return other("roi_align_gradient");
    case Op::kNoise: return other("noise");
    case Op::kUpdate: return other("update");
  }
  return std::nullopt;
}
#pragma GCC diagnostic pop

constexpr EnumTable<Op, row_of> kTable;

}  // namespace
}  // namespace op_rows

const OpTraits& traits(Op op) { return op_rows::kTable[op]; }
std::span<const Op> all_ops() { return op_rows::kTable.keys(); }

}  // namespace hr::ir
