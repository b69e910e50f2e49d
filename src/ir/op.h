// The IR's operations and their attributes.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "base/hash.h"
#include "base/shape.h"
#include "headrace/tensor.h"

namespace hr {
class FileBytes;
}

namespace hr::ir {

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
  kMin,  // also "and" on bool; NaN wins
  kMax,  // also "or" on bool; NaN wins
  kEqual,
  kLess,
  kLessEqual,
  kSelect,  // condition, if true, if false
  kFused,   // Formula

  kReshape,         // Type
  kBroadcast,       // Type
  kTranspose,       // Order
  kSlice,           // Region
  kPad,             // Margins; x, scalar fill
  kConcat,          // Along
  kGather,          // Along; x, indices. Negative indices count from the end, as in the next two
  kGatherElements,  // Along; x, indices
  kGatherNd,        // Along, where `axis` is the number of batch axes; x, indices

  kReduce,     // Reduction; reduced axes keep size 1
  kArgMax,     // Search; the axis keeps size 1
  kCumSum,     // Along
  kSoftmax,    // Softmax, over the last axis
  kLayerNorm,  // Norm, over the last axis; x, scale, shift
  kPool,       // Pool; x is [batch, spatial..., channels]
  kMatMul,     // MatMul; a [batch..., m, k], b [batch..., k, n] or [k, n], then the epilogue's
  kConv,       // Conv; x [batch, spatial..., channels], w [taps..., channels / groups, filters], the same
  kPack,       // Packing
};

std::string_view name_of(Op op);
constexpr bool is_elementwise(Op op) { return op >= Op::kCast && op <= Op::kSelect; }
/// What an Epilogue can apply.
constexpr bool is_activation(Op op) { return op >= Op::kTanh && op <= Op::kHardSwish; }
constexpr bool is_comparison(Op op) { return op >= Op::kEqual && op <= Op::kLessEqual; }
/// The number of operands of an element-wise operation.
constexpr int arity(Op op) { return op == Op::kSelect ? 3 : op >= Op::kAdd ? 2 : 1; }

// Each struct below lists its fields for the printer and the hasher.

struct Type {
  DType dtype = DType::kFloat32;
  Shape shape;

  int64_t rank() const { return std::ssize(shape); }
  int64_t size() const { return product(shape); }
  int64_t bytes() const { return size() * static_cast<int64_t>(size_of(dtype)); }
  bool operator==(const Type&) const = default;
  void fields(auto&&) const {}  // It is the node's own type, which is printed and hashed anyway.
};

struct InputIndex {
  int64_t index;
  void fields(auto&& f) const { f("index", index); }
};

struct Literal {
  Tensor tensor;
  /// Equal keys mean equal contents. A weight is keyed by its identity, so that it need not be read.
  Digest key;
  /// The mapped file that `tensor` points into, if any.
  const FileBytes* file = nullptr;
  void fields(auto&&) const {}
};

struct Bounds {
  float low = -INFINITY, high = INFINITY;
  bool is_open() const { return low == -INFINITY && high == INFINITY; }
  void fields(auto&& f) const { f("low", low), f("high", high); }
};

/// A chain of element-wise operations on float32 and bool. Operands are numbered: the node's inputs
/// first, then the results of the instructions. The last instruction gives the node's value.
struct Formula {
  static constexpr size_t kMaxInputs = 8, kMaxInstructions = 24;
  struct Instruction {
    Op op;
    DType dtype;
    uint8_t operands[3];
    Bounds bounds;
  };
  std::vector<Instruction> instructions;
  void fields(auto&& f) const {
    for (const Instruction& step : instructions) {
      f(name_of(step.op), Axes(step.operands, step.operands + arity(step.op)));
      if (step.op == Op::kCast) f("to", step.dtype);
      if (step.op == Op::kClamp) step.bounds.fields(f);
    }
  }
};

struct Order {
  Axes axes;
  void fields(auto&& f) const { f("order", axes); }
};

struct Region {
  Shape starts, steps, sizes;
  void fields(auto&& f) const { f("starts", starts), f("steps", steps); }
};

struct Margins {
  Shape before, after;
  void fields(auto&& f) const { f("before", before), f("after", after); }
};

struct Along {
  int64_t axis;
  void fields(auto&& f) const { f("axis", axis); }
};

struct Reduction {
  enum Kind : uint8_t { kSum, kMean, kProduct, kMax, kMin };
  Kind kind;
  Axes axes;  // ascending
  void fields(auto&& f) const {
    constexpr std::string_view kNames[] = {"sum", "mean", "product", "max", "min"};
    f(kNames[kind], axes);
  }
};

struct Search {
  int64_t axis;
  bool smallest, last_of_equals;
  void fields(auto&& f) const { f("axis", axis), f("smallest", smallest), f("last", last_of_equals); }
};

struct Softmax {
  bool log = false;
  void fields(auto&& f) const { f("log", log); }
};

struct Norm {
  float epsilon;
  void fields(auto&& f) const { f("epsilon", epsilon); }
};

/// One entry per spatial axis. `output` is explicit, because formats round it in different ways.
struct Window {
  Shape taps, strides, dilations, before, after, output;
  void fields(auto&& f) const {
    f("taps", taps), f("strides", strides), f("dilations", dilations), f("before", before), f("after", after);
  }
};

struct Pool {
  enum Kind : uint8_t { kMax, kMean, kMeanWithPadding };
  Kind kind;
  Window window;
  void fields(auto&& f) const {
    f("mean", kind != kMax), f("counts_padding", kind == kMeanWithPadding), window.fields(f);
  }
};

/// result = activation(clamp(product + bias + residual)). The bias has one value per column and the
/// residual has the result's shape. Those that are present follow the two factors as operands.
struct Epilogue {
  bool bias = false, residual = false;
  Bounds bounds;
  /// A unary operation; kCast means none.
  Op activation = Op::kCast;

  bool is_linear() const { return bounds.is_open() && activation == Op::kCast; }
  size_t residual_operand() const { return bias ? 3 : 2; }
  void fields(auto&& f) const {
    f("bias", bias), f("residual", residual);
    if (!bounds.is_open()) bounds.fields(f);
    if (activation != Op::kCast) f(name_of(activation), true);
  }
};

struct MatMul {
  Epilogue epilogue;
  /// If not 0, the second operand comes from kPack and stands for this many columns.
  int64_t packed_columns = 0;
  void fields(auto&& f) const { epilogue.fields(f), f("packed_columns", packed_columns); }
};

struct Conv {
  Window window;
  int64_t groups = 1;
  Epilogue epilogue;
  int64_t packed_columns = 0;
  void fields(auto&& f) const {
    window.fields(f), f("groups", groups), epilogue.fields(f), f("packed_columns", packed_columns);
  }
};

/// Reads x, transposed by `order`, as [batch axes..., depth axes..., groups * columns] and gives
/// [batch * groups, panels, depth, width]: each group's columns cut into zero-padded panels.
struct Packing {
  Axes order;
  int64_t batch_rank, groups, width;
  void fields(auto&& f) const { f("order", order), f("batch_rank", batch_rank), f("groups", groups); }
};

using Attrs = std::variant<std::monostate, Type, InputIndex, Literal, Bounds, Formula, Order, Region, Margins,
                           Along, Reduction, Search, Softmax, Norm, Pool, MatMul, Conv, Packing>;

/// Calls `f(name, value)` for each field.
void for_each_field(const Attrs& attrs, auto&& f) {
  std::visit(
      [&]<class T>(const T& alternative) {
        if constexpr (!std::is_same_v<T, std::monostate>) alternative.fields(f);
      },
      attrs);
}

}  // namespace hr::ir
