// The attributes of the IR's operations.
#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "base/hash.h"
#include "base/shape.h"
#include "headrace/tensor.h"
#include "ir/op.h"

namespace hr {
class FileBytes;
}

namespace hr::ir {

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
  /// It is one of the model's own, rather than something made for one shape.
  bool is_weight = false;
  /// It is int8, and from -64 to 64.
  bool has_seven_bits = false;
  /// For a scalar of half precision that a lowering made: the number before it was rounded.
  std::optional<double> unrounded = {};
  /// For a weight: its largest magnitude, once a compile has asked. Later ones then need not read it.
  std::shared_ptr<std::optional<double>> magnitude = {};
  void fields(auto&&) const {}
};

struct Bounds {
  float low = -INFINITY, high = INFINITY;
  /// NaN becomes `low`, so that a quantiser gives it a code. Never so in an Epilogue.
  bool replaces_nan = false;
  bool is_open() const { return low == -INFINITY && high == INFINITY; }
  void fields(auto&& f) const {
    f("low", low);
    f("high", high);
    if (replaces_nan) f("replaces_nan", true);
  }
};

/// A chain of element-wise operations on float32 and bool. Operands are numbered: the node's inputs
/// first, then the results of the instructions. The last gives the node's value, and may cast to any type.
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

struct Permutation {
  Axes axes;
  void fields(auto&& f) const { f("order", axes); }
};

struct Region {
  Shape starts, steps, sizes;
  void fields(auto&& f) const {
    f("starts", starts);
    f("steps", steps);
  }
};

struct Pads {
  Shape before, after;
  void fields(auto&& f) const {
    f("before", before);
    f("after", after);
  }
};

struct AlongAxis {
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

struct ArgMax {
  int64_t axis;
  bool smallest, last_of_equals;
  void fields(auto&& f) const {
    f("axis", axis);
    f("smallest", smallest);
    f("last", last_of_equals);
  }
};

/// NaN is the largest, and the first of equals wins.
struct TopK {
  int64_t axis, count;
  bool smallest;
  void fields(auto&& f) const {
    f("axis", axis);
    f("smallest", smallest);
  }
};

struct Cumulative {
  enum Kind : uint8_t { kSum, kProduct, kLogSumExp };
  Kind kind;
  int64_t axis;
  void fields(auto&& f) const {
    f("product", kind == kProduct);
    f("log_sum_exp", kind == kLogSumExp);
    f("axis", axis);
  }
};

/// The inverse of kGatherElements along `axis`, or of kGatherNd. Updates apply in order.
struct Scatter {
  static constexpr int64_t kByTuples = -1;
  int64_t axis;
  /// A binary operation on the old value and the update; kCast replaces it.
  Op combine = Op::kCast;
  void fields(auto&& f) const {
    f("axis", axis);
    f(name_of(combine), combine != Op::kCast);
  }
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
  /// Adds those of a channels-last tensor to its own, if they are all around the image.
  bool absorb(const Pads& pads) {
    if (pads.before[0] + pads.after[0] + pads.before.back() + pads.after.back() > 0) return false;
    for (size_t i = 0; i < taps.size(); ++i) {
      before[i] += pads.before[i + 1];
      after[i] += pads.after[i + 1];
    }
    return true;
  }
  void fields(auto&& f) const {
    f("taps", taps);
    f("strides", strides);
    f("dilations", dilations);
    f("before", before);
    f("after", after);
  }
};

struct Pool {
  enum Kind : uint8_t { kMax, kSum, kMean, kMeanWithPadding };
  Kind kind;
  Window window;
  void fields(auto&& f) const {
    f("sum", kind == kSum);
    f("mean", kind >= kMean);
    f("counts_padding", kind == kMeanWithPadding);
    window.fields(f);
  }
};

/// TFLite's way from sums to codes: clamp(round(sum * multiplier * 2^(shift - 31)) + zero). Ties go away from
/// 0.
struct Requantising {
  DType to;
  int64_t zero, low, high;
  /// The product is first rounded to 31 bits fewer, with ties going up.
  bool rounds_twice;
  void fields(auto&& f) const {
    f("zero", zero);
    f("low", low);
    f("high", high);
    f("rounds_twice", rounds_twice);
  }
};

/// How a back end may end a product of integers. Two operands after the bias give each column's scale and
/// shift: v = sum * scale + shift.
///   To float32, the rest of the epilogue follows.
///   To bytes, the result is round(clamp(v)) + zero. With a residual, of bytes too, v first becomes
///   round(first clamp(v)) * own + residual * other + offset.
///   With `exact`, the two operands are a kRequantise's instead.
struct Rescale {
  /// int32 means that there is none.
  DType to = DType::kInt32;
  Bounds first;
  float own = 0, other = 0, offset = 0, zero = 0;
  std::optional<Requantising> exact = {};

  explicit operator bool() const { return to != DType::kInt32; }
  void fields(auto&& f) const {
    if (exact) {
      f("requantised_to", to);
      exact->fields(f);
      return;
    }
    f("rescaled_to", to);
    first.fields(f);
    f("own", own);
    f("other", other);
    f("offset", offset);
    f("zero", zero);
  }
};

/// result = activation(clamp(product + bias + residual)). The bias has one value per column and the
/// residual has the result's shape. Those that are present follow the two factors as operands.
struct Epilogue {
  bool bias = false, residual = false;
  Bounds bounds;
  /// A unary operation; kCast means none.
  Op activation = Op::kCast;
  Rescale rescale = {};

  bool is_linear() const { return bounds.is_open() && activation == Op::kCast; }
  size_t scale_operand() const { return bias ? 3 : 2; }
  size_t residual_operand() const { return scale_operand() + (rescale ? 2 : 0); }
  void fields(auto&& f) const {
    f("bias", bias);
    f("residual", residual);
    if (!bounds.is_open()) bounds.fields(f);
    if (activation != Op::kCast) f(name_of(activation), true);
    if (rescale) rescale.fields(f);
  }
};

/// What each word of packed factors holds. Its parts are neighbours in depth.
enum class Words : uint8_t { kFloats, kInt16Pairs, kBFloat16Pairs, kByteQuads };

/// Factors of int16, or of uint8 by int8, give exact sums of int32, here and in a Conv. The epilogue then
/// has at most a bias.
struct MatMul {
  Epilogue epilogue;
  /// If not 0, the second operand comes from kPack and stands for this many columns.
  int64_t packed_columns = 0;
  Words words = Words::kFloats;
  void fields(auto&& f) const {
    epilogue.fields(f);
    f("packed_columns", packed_columns);
    f("words", static_cast<int>(words));
  }
};

struct Conv {
  Window window;
  int64_t groups = 1;
  Epilogue epilogue;
  int64_t packed_columns = 0;
  Words words = Words::kFloats;
  /// If not 0, the packed weights are transformed for Winograd's method, with tiles of this size.
  /// Weights that are transformed but not packed are [points + taps, channels, filters], with the plain ones
  /// at the end.
  int64_t tile = 0;
  /// The weights are [filters, taps..., channels].
  bool filters_first = false;
  /// Of a depthwise one that is requantised: x is uint8, padded with this. With float weights it is
  /// subtracted.
  std::optional<uint8_t> zero_code = {};
  void fields(auto&& f) const {
    window.fields(f);
    f("groups", groups);
    epilogue.fields(f);
    f("packed_columns", packed_columns);
    f("words", static_cast<int>(words));
    f("tile", tile);
    f("filters_first", filters_first);
    if (zero_code) f("zero_code", int64_t{*zero_code});
  }
};

/// softmax(scale * q k + bias) v. The operands are q, k, v, maybe a bias, and after that maybe a mask of
/// bool. Where the mask is false, the score is the bias alone. Both broadcast, but not along the keys.
struct Attention {
  static constexpr size_t kBias = 3, kMask = 4;
  /// How one is read from its operand, in elements.
  struct View {
    Shape shape, strides;
    int64_t offset;
  };
  /// [batch..., queries, depth], [batch..., depth, keys] and [batch..., keys, width].
  View q, k, v;
  float scale;
  /// Whether a row of weights that would be NaN is 0 instead.
  bool zeroes_nans;
  /// The result is [batch..., queries, width], transposed by this. The last axis stays.
  Axes order;
  void fields(auto&& f) const {
    for (const View* view : {&q, &k, &v}) {
      f("shape", view->shape);
      f("strides", view->strides);
      f("offset", view->offset);
    }
    f("scale", scale);
    f("zeroes_nans", zeroes_nans);
    f("order", order);
  }
};

/// Boxes are (left, top, right, bottom). The result is [n, height, width, channels].
struct RoiAlign {
  int64_t height, width;
  /// Along each axis of a bin; 0 takes about one per pixel.
  int64_t samples;
  float scale;
  bool is_max, half_pixel;
  void fields(auto&& f) const {
    f("samples", samples);
    f("scale", scale);
    f("max", is_max);
    f("half_pixel", half_pixel);
  }
};

/// The usual cells, with their gates in ONNX's order. The operands are
///   inputs   [steps, batch, directions, gates * size], already projected and with their biases
///   weights  [directions, size, gates * size], or their kPack with a group for each gate
///   state    [2, directions, batch, size]: hidden and cell
///   lengths  [batch] of int32
///   bias     [directions, size], which kGruResetLast adds before it resets
/// The result is [steps + 2, directions, batch, size]: each step's hidden state, which is 0 past a
/// sequence's length, and then the last state.
struct Recurrent {
  enum Cell : uint8_t { kTanh, kGru, kGruResetLast, kLstm };
  Cell cell;
  /// Directions from this one on run backward.
  int64_t first_backward;
  bool is_packed = false;
  int64_t gates() const { return cell == kTanh ? 1 : cell == kLstm ? 4 : 3; }
  void fields(auto&& f) const {
    constexpr std::string_view kNames[] = {"tanh", "gru", "gru_reset_last", "lstm"};
    f(kNames[cell], true);
    f("first_backward", first_backward);
    f("packed", is_packed);
  }
};

/// The inverse divides by the number of points.
struct Fourier {
  bool inverse;
  void fields(auto&& f) const { f("inverse", inverse); }
};

/// Standard normal float64, or uniform in [0, 1). The nonce is mixed in unless `is_seeded`.
struct Random {
  Shape shape;
  bool normal, is_seeded;
  uint32_t seed;
  void fields(auto&& f) const {
    f("normal", normal);
    f("seeded", is_seeded);
    f("seed", seed);
  }
};

/// Reads x, transposed by `order`, as [batch axes..., depth axes..., groups * columns] and gives
/// [batch * groups, panels, depth, width]: each group's columns cut into zero-padded panels.
struct Packing {
  Axes order;
  int64_t batch_rank, groups, width;
  void fields(auto&& f) const {
    f("order", order);
    f("batch_rank", batch_rank);
    f("groups", groups);
  }
};

/// A depthwise convolution with a pointwise one before it, after it, or both. The operands are x, then the
/// weights and the bias of each, and then the last one's residual. Pointwise weights come from kPack.
struct Bottleneck {
  std::optional<Epilogue> expansion;
  Window window;
  Epilogue epilogue;
  std::optional<Epilogue> projection;
  void fields(auto&& f) const {
    f("expands", expansion.has_value());
    window.fields(f);
    f("projects", projection.has_value());
    for (const std::optional<Epilogue>& each : {expansion, {epilogue}, projection}) {
      if (each) each->fields(f);
    }
  }
};

/// The gradient of a convolution's weights: [taps..., channels / groups, filters].
struct WeightGradient {
  Window window;
  int64_t groups = 1;
  void fields(auto&& f) const {
    window.fields(f);
    f("groups", groups);
  }
};

/// The reverse of a window that keeps channels apart: each pixel of the first operand is added to those
/// under its taps. The second holds weights [taps..., 1, channels], or kMaxPoolIndices.
struct WindowGradient {
  Window window;
  Shape image;
  bool is_max_pool;
  void fields(auto&& f) const {
    window.fields(f);
    f("is_max_pool", is_max_pool);
  }
};

/// kUpdate is the one operation that writes to its operands: the weight, and the 0, 1 or 2 moments that
/// follow these. So it is added after the passes. With g = gradient * scale + penalty * weight,
///   first  = first_decay * first + first_share * g
///   second = second_decay * second + second_share * g^2
///   weight = keep * weight - rate * (g, first, or first / (sqrt(second) * correction + epsilon))
/// An element is left alone if any of that is not finite. The result, [1], is not 0 if one was.
struct UpdateOperand {
  enum : uint8_t { kWeight, kGradient, kScale, kCoefficients, kMoments };
};
/// The operand is these, as float64.
struct Coefficients {
  static constexpr int64_t kCount = 9;
  double rate = 0, keep = 1, penalty = 0;
  double first_decay = 0, first_share = 1, second_decay = 0, second_share = 0, correction = 1, epsilon = 0;
};

/// A copy into a device's working memory, or else into the host's or an output.
struct Transfer {
  bool to_device;
  void fields(auto&& f) const { f("to_device", to_device); }
};

using Attrs = std::variant<std::monostate, Type, InputIndex, Literal, Bounds, Formula, Permutation, Region,
                           Pads, AlongAxis, Reduction, ArgMax, TopK, Cumulative, Scatter, Softmax, Norm, Pool,
                           MatMul, Conv, Attention, RoiAlign, Recurrent, Fourier, Random, Packing, Transfer,
                           Bottleneck, Requantising, WeightGradient, WindowGradient>;

/// Calls `f(name, value)` for each field.
void for_each_field(const Attrs& attrs, auto&& f) {
  std::visit(
      [&]<class T>(const T& alternative) {
        if constexpr (!std::is_same_v<T, std::monostate>) alternative.fields(f);
      },
      attrs);
}

}  // namespace hr::ir
