// The IR's operations, and what each one is. Ask `traits`: the order of Op means nothing.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace hr::ir {

/// Each comment names the operation's struct of attributes, if it has one, and then its operands.
enum class Op : uint8_t {
  kInput,     // InputIndex
  kConstant,  // Literal
  kIota,      // Type: 0, 1, 2, ... in row-major order

  // Element-wise, with NumPy's broadcasting. Operands have one type, apart from kSelect's condition.
  kCast,   // Type
  kClamp,  // Bounds
  kNeg,
  kAbs,
  kSign,
  kFloor,
  kCeil,
  kRound,  // ties to even
  kSqrt,
  kExp,
  kLog,
  kSin,
  kCos,
  kExpm1,
  kLog1p,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kAsinh,
  kAcosh,
  kAtanh,
  kErf,
  kTanh,
  kSigmoid,
  kGelu,
  kGeluTanh,
  kSilu,
  kHardSwish,
  kAdd,
  kSub,
  kMul,
  kDiv,        // integers round toward zero
  kRemainder,  // has the sign of the dividend
  kPow,
  kAnd,
  kOr,
  kXor,
  kShiftLeft,
  kShiftRight,  // by a negative amount, both shift everything out
  kMin,         // also "and" on bool; NaN wins
  kMax,         // also "or" on bool; NaN wins
  kEqual,
  kLess,
  kLessEqual,
  kSelect,  // condition, if true, if false
  kFused,   // Formula

  // Quantisation. These are element-wise too, so the scale and the zero point broadcast against the data.
  // They are scalars for a whole tensor, and have one long axis for a scale per channel. Data with a scale
  // per block has an axis for the places within a block, where they have size 1. `fuse_quantisation`
  // replaces both operations, so no back end meets them.
  kQuantise,    // x, scale, zero point: saturate(round(x / scale) + zero point), in the zero point's type
  kDequantise,  // x, scale, zero point: (x - zero point) * scale, in float32

  kReshape,         // Type
  kBitCast,         // Type: the same bytes, read as another
  kUnpackBits,      // Type; uint8, which holds its elements as base/packed_bits.h describes
  kBroadcast,       // Type
  kTranspose,       // Permutation
  kSlice,           // Region
  kPad,             // Pads; x, scalar fill
  kConcat,          // AlongAxis
  kGather,          // AlongAxis; x, indices. Negative indices count from the end, as in the next two
  kGatherElements,  // AlongAxis; x, indices
  kGatherNd,        // AlongAxis, where `axis` is the number of batch axes; x, indices

  kScatter,   // Scatter; x, indices, updates
  kResample,  // AlongAxis; x, indices [size, taps], weights [size, taps]. A tap of weight 0 is not read

  kReduce,      // Reduction; reduced axes keep size 1
  kArgMax,      // ArgMax; the axis keeps size 1
  kTopK,        // TopK; gives indices, the best first
  kCumulate,    // Cumulative
  kSoftmax,     // Softmax, over the last axis
  kLayerNorm,   // Norm, over the last axis; x, scale, shift
  kPool,        // Pool; x is [batch, spatial..., channels]
  kMatMul,      // MatMul; a [batch..., m, k], b [batch..., k, n] or [k, n], then the epilogue's
  kConv,        // Conv; x [batch, spatial..., channels], w [taps..., channels / groups, filters], the same
  kAttention,   // Attention
  kRoiAlign,    // RoiAlign; x [batch, height, width, channels], boxes [n, 4], images [n]
  kRecurrent,   // Recurrent
  kFourier,     // Fourier; x [..., points, 2]
  kRandom,      // Random; [draw, nonce], which the engine supplies
  kPack,        // Packing
  kTransfer,    // Transfer
  kBottleneck,  // Bottleneck
  kInsert,      // Insertion
  kRequantise,  // Requantisation; sums [..., n], multipliers [n] and shifts [n], all int32
  kLookup,      // table [256], a; or table [256, 256], a, b. All are bytes, and a and b have one shape
  kCachedAttention,  // CachedAttention

  // Classical machine learning.
  kForest,      // Forest; see ForestOperand in ir/forest.h. Gives [rows, targets]
  kFind,        // Find; x, keys [n]. Gives each element's place among the keys, or n
  kDistances,   // x [rows, depth], points [depth, n]. Gives the squares of their distances, [rows, n]
  kCouple,      // Coupling; float32 [rows, pairs]. Gives [rows, classes]
  kSumInOrder,  // float32 [rows, n]. Adds from left to right, rounding each time. Gives [rows, 1]

  // Weights in blocks. Lowering makes the first, of constants only, and the CPU turns its readers into the
  // rest.
  kDequantiseBlocks,  // Blocks; gives float32 [rows, depth]
  kPackBlocks,   // BlockPanels; the same operands, whose floats may be float16. Gives uint8 [panels, bytes]
  kBlockMatMul,  // BlockMatMul; x, panels, the epilogue's, then any gated panels
  kBlockGather,  // BlockPanels; panels, indices. Gives float32 [indices..., depth]

  // For training. Images are channels-last.
  kBatchNorm,         // Norm, by the statistics of each column; x, scale, shift
  kColumnSums,        // a, b, and a centre for each: [2, columns], the sums of a and of a * b, once centred
  kWeightGradient,    // WeightGradient; x, and the gradient of a kConv's result
  kMaxPoolIndices,    // Pool; for each maximum the number of its first tap, in x's type
  kWindowGradient,    // WindowGradient
  kRoiAlignGradient,  // RoiAlign; its operands, and the gradient of its result. Gives that of x
  kNoise,             // Random; like kRandom, but uniform float32 from a hash, which is far quicker
  kUpdate,            // see UpdateOperand
};

enum class OpKind : uint8_t {
  /// Has no operands, and nothing to compute.
  kSource,
  /// Each element comes from the operands' elements at the same place, after broadcasting.
  kElementwise,
  /// The result is its operand's memory.
  kView,
  /// Copies elements of any type, to and from places that are known when it is compiled.
  kCopy,
  /// Copies elements of any type, from the places that another operand names.
  kGather,
  kOther,
};

enum class OperandTypes : uint8_t { kAny, kFloats, kIntegers };

struct OpTraits {
  std::string_view name;
  OpKind kind = OpKind::kOther;
  /// It costs about as much as reading its result, so training makes it again instead of keeping it.
  bool is_cheap_to_recompute = false;

  // The rest is about element-wise operations.

  /// The number of operands.
  int arity = 0;
  OperandTypes operand_types = OperandTypes::kAny;
  /// An Epilogue can apply it.
  bool is_activation = false;
  /// Its result is bool.
  bool is_comparison = false;
  /// It is right for bool operands that are held as the floats 0 and 1.
  bool works_on_bool = false;
  /// Its result is a whole number, and integers pass unchanged.
  bool is_rounding = false;
  /// Its slope is 0 wherever it has one.
  bool is_step_function = false;
  /// Its slope can be infinite or NaN, which a gradient of 0 must not pick up.
  bool has_unbounded_slope = false;
};

const OpTraits& traits(Op op);
std::span<const Op> all_ops();

inline std::string_view name_of(Op op) { return traits(op).name; }
inline int arity(Op op) { return traits(op).arity; }
inline bool is_elementwise(Op op) { return traits(op).kind == OpKind::kElementwise; }
inline bool is_view(Op op) { return traits(op).kind == OpKind::kView; }
/// Its result is weights in the layout of a kernel, which no input shape changes. It reads unaligned
/// operands.
inline bool is_packing(Op op) { return op == Op::kPack || op == Op::kPackBlocks; }
inline bool is_activation(Op op) { return traits(op).is_activation; }
inline bool is_comparison(Op op) { return traits(op).is_comparison; }

}  // namespace hr::ir
