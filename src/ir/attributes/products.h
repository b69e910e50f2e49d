// The attributes of matrix products and convolutions, and of the operations that are built from them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/shape.h"
#include "ir/attributes/basic.h"
#include "ir/op.h"
#include "ir/product_format.h"

namespace hr::ir {

/// TFLite's fixed-point requantisation: clamp(round(sum * multiplier * 2^(shift - 31)) + zero_point). Ties
/// round away from 0.
struct Requantisation {
  DType to;
  int64_t zero_point, low, high;
  /// The product with the multiplier is first divided by 2^31 and rounded, with ties going up.
  bool rounds_twice;
  void fields(auto&& f) const {
    f("zero_point", zero_point);
    f("low", low);
    f("high", high);
    f("rounds_twice", rounds_twice);
  }
};

/// How the epilogue of an integer product turns its int32 sums into floats or bytes. Two operands after the
/// bias give a scale and a shift, for each column or for all: v = sum * scale + shift.
///   To float32, the rest of the epilogue follows.
///   To bytes, the result is round(clamp(v)) + zero_point, with the epilogue's bounds. A residual is bytes
///   too, and v then first becomes
///     round(clamp(v, product_bounds)) * product_scale + residual * residual_scale + offset.
///   An activation excludes a residual. It is applied to v, which is then multiplied by `activation_scale`.
///   With `fixed_point`, the two operands are the multipliers and the shifts of a kRequantise instead.
///   With `has_table`, a third operand is the table of a kLookup, which the bytes go through last.
/// A back end that has no kernel for it calls `expand_quantisation`.
struct Rescale {
  /// int32 means that there is none.
  DType to = DType::kInt32;
  Bounds product_bounds;
  float product_scale = 0;
  float residual_scale = 0;
  float offset = 0;
  float zero_point = 0;
  float activation_scale = 1;
  std::optional<Requantisation> fixed_point = {};
  bool has_table = false;

  explicit operator bool() const { return to != DType::kInt32; }
  void fields(auto&& f) const {
    f("table", has_table);
    if (fixed_point) {
      f("requantised_to", to);
      fixed_point->fields(f);
      return;
    }
    f("rescaled_to", to);
    product_bounds.fields(f);
    f("product_scale", product_scale);
    f("residual_scale", residual_scale);
    f("offset", offset);
    f("zero_point", zero_point);
    f("activation_scale", activation_scale);
  }
};

/// result = activation(clamp(product + bias + residual)). The bias has one value per column and the
/// residual has the result's shape. Those that are present follow the two factors as operands.
struct Epilogue {
  bool bias = false;
  bool residual = false;
  Bounds bounds;
  /// A unary operation; kCast means none.
  Op activation = Op::kCast;
  Rescale rescale = {};

  bool is_linear() const { return bounds.is_open() && activation == Op::kCast; }
  size_t scale_operand() const { return bias ? 3 : 2; }
  size_t table_operand() const { return scale_operand() + (rescale ? 2 : 0); }
  size_t residual_operand() const { return table_operand() + (rescale.has_table ? 1 : 0); }
  /// Of the product, with its two factors.
  size_t operand_count() const { return residual_operand() + (residual ? 1 : 0); }
  void fields(auto&& f) const {
    f("bias", bias);
    f("residual", residual);
    if (!bounds.is_open()) bounds.fields(f);
    if (activation != Op::kCast) f(name_of(activation), true);
    if (rescale) rescale.fields(f);
  }
};

/// Factors of int16, or of uint8 by int8 or int16, give exact sums of int32, here and in a Conv. Without a
/// Rescale, the epilogue then has at most a bias.
struct MatMul {
  Epilogue epilogue;
  /// If not 0, the second operand comes from kPack and stands for this many columns.
  int64_t packed_columns = 0;
  ProductFormat format = ProductFormat::kFloat32;
  void fields(auto&& f) const {
    epilogue.fields(f);
    f("packed_columns", packed_columns);
    f(traits(format).name, format != ProductFormat::kFloat32);
  }
};

/// Where a convolution puts its filters' results, in an image of more channels.
struct Placement {
  int64_t first_channel = 0;
  /// Of that image. 0 means that the result is as usual.
  int64_t channels = 0;
  /// The other channels come from a last operand, in the place of a residual. Otherwise they hold anything.
  bool has_image = false;

  explicit operator bool() const { return channels > 0; }
};

struct Conv {
  Window window;
  int64_t groups = 1;
  Epilogue epilogue;
  int64_t packed_columns = 0;
  ProductFormat format = ProductFormat::kFloat32;
  /// If not 0, the packed weights are transformed for Winograd's method, with tiles of this size.
  /// Weights that are transformed but not packed are [points + taps, channels, filters], with the plain ones
  /// at the end.
  int64_t tile = 0;
  /// The weights are [filters, taps..., channels].
  bool filters_first = false;
  /// What the window's padding holds, if x is uint8.
  uint8_t padding_value = 0;
  /// For sorted weights: the runs of memory in which a window is read. A run is one tap, or a row of them.
  int64_t sorted_segments = 0;
  /// Only with packed weights. If the range is not empty, just those channels of x are read.
  ChannelRange input_channels = {};
  Placement placement = {};

  /// For `Kernel::may_overwrite`, and 0 if there is neither: the operand that is a residual or a placement's
  /// image.
  uint32_t replaced_operand_bit() const {
    return epilogue.residual || placement.has_image ? 1U << epilogue.residual_operand() : 0;
  }
  void fields(auto&& f) const {
    if (input_channels.count > 0) f("input_channels", Shape{input_channels.first, input_channels.count});
    if (placement) f("first_channel", placement.first_channel);
    window.fields(f);
    f("groups", groups);
    epilogue.fields(f);
    f("packed_columns", packed_columns);
    f(traits(format).name, format != ProductFormat::kFloat32);
    f("tile", tile);
    f("filters_first", filters_first);
    if (padding_value != 0) f("padding_value", int64_t{padding_value});
    if (sorted_segments != 0) f("sorted_segments", sorted_segments);
  }
};

/// softmax(scale * q k + bias) v. The operands are q, k and v, and then those of these that it has:
///   bias     float32 [batch..., queries, keys]
///   mask     bool, likewise. Where it is false, the score is the bias alone, or -infinity without one
///   borders  int64 [batch..., queries, count]: places among the keys, which may lie outside them
///   sink     float32 [batch..., queries, 1]: the score of one more key, whose value is 0
/// These four broadcast, but not along their last axis.
struct Attention {
  /// How a matrix is read from its operand, in elements.
  struct View {
    Shape shape, strides;
    int64_t offset;
  };
  enum Borders : uint8_t {
    kNoBorders,
    /// A query sees the keys from its first border up to its second. It does not read the others.
    kSpan,
    /// The borders cut a query's keys into regions. Bit i of a region's number says that its keys come before
    /// border i. The bias and the mask have a row for each region, instead of one for each query.
    kRegions,
  };
  static constexpr int64_t kMaxBorders = 3;
  /// What is 0 instead of NaN.
  enum Zeroes : uint8_t {
    kNothing,
    /// The result of a query whose scores are all -infinity.
    kMaskedRows,
    /// Any row of weights.
    kNanWeights,
  };

  /// [batch..., queries, depth], [batch..., depth, keys] and [batch..., keys, width]. The last batch axis is
  /// that of the heads. Keys and values may have fewer, and each then serves a group of neighbouring heads.
  View q, k, v;
  float scale;
  /// If not 0, the scaled product p becomes cap * tanh(p).
  float cap = 0;
  bool has_bias = false;
  bool has_mask = false;
  Borders borders = kNoBorders;
  bool has_sink = false;
  Zeroes zeroes = kNothing;
  /// The result is [batch..., queries, width], transposed by this. The last axis stays.
  Axes order;

  static constexpr size_t bias_operand() { return 3; }
  size_t mask_operand() const { return bias_operand() + (has_bias ? 1 : 0); }
  size_t borders_operand() const { return mask_operand() + (has_mask ? 1 : 0); }
  size_t sink_operand() const { return borders_operand() + (borders != kNoBorders ? 1 : 0); }
  /// The heads of queries that share one of keys and values.
  int64_t group_size() const {
    const size_t rank = q.shape.size();
    return rank > 2 ? q.shape[rank - 3] / k.shape[rank - 3] : 1;
  }
  void fields(auto&& f) const {
    for (const View* view : {&q, &k, &v}) {
      f("shape", view->shape);
      f("strides", view->strides);
      f("offset", view->offset);
    }
    f("scale", scale);
    f("cap", cap);
    f("bias", has_bias);
    f("mask", has_mask);
    f("span", borders == kSpan);
    f("regions", borders == kRegions);
    f("sink", has_sink);
    f("zeroes_masked_rows", zeroes == kMaskedRows);
    f("zeroes_nan_weights", zeroes == kNanWeights);
    f("order", order);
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

  int64_t gates() const {
    if (cell == kTanh) return 1;
    return cell == kLstm ? 4 : 3;
  }
  void fields(auto&& f) const {
    constexpr std::string_view kNames[] = {"tanh", "gru", "gru_reset_last", "lstm"};
    f(kNames[cell], true);
    f("first_backward", first_backward);
    f("packed", is_packed);
  }
};

/// Reads x, transposed by `order`, as [batch axes..., depth axes..., groups * columns] and gives
/// [batch * groups, panels, depth, width]: each group's columns cut into zero-padded panels. Several operands
/// of one type count as one more batch axis, in front.
struct Packing {
  Axes order;
  int64_t batch_rank, groups, width;
  /// If not 0, the depth is so many equal segments. Each is cut into runs of at most kMaxSortedRun rows, and
  /// each run gets a row in front, in which the kernel notes the order that it has sorted the others into.
  int64_t sorted_segments = 0;

  static constexpr int64_t kMaxSortedRun = 60;
  /// The rows of a panel that holds this depth.
  static int64_t rows_for(int64_t depth, int64_t sorted_segments) {
    if (sorted_segments == 0) return depth;
    return depth + sorted_segments * ceil_div(depth / sorted_segments, kMaxSortedRun);
  }
  void fields(auto&& f) const {
    if (sorted_segments != 0) f("sorted_segments", sorted_segments);
    f("order", order);
    f("batch_rank", batch_rank);
    f("groups", groups);
  }
};

/// A depthwise convolution with a packed pointwise one before it, after it, or both. The operands are x, and
/// then those of each convolution that follow its input. Only the last may have a residual.
struct Bottleneck {
  std::optional<Conv> expansion;
  Conv depthwise;
  std::optional<Conv> projection;

  /// The operands that hold the weights. Those of the expansion come right after x.
  size_t depthwise_operand() const { return expansion ? expansion->epilogue.operand_count() : 1; }
  size_t projection_operand() const { return depthwise_operand() + depthwise.epilogue.operand_count() - 1; }
  void fields(auto&& f) const {
    f("expands", expansion.has_value());
    if (expansion) expansion->fields(f);
    depthwise.fields(f);
    f("projects", projection.has_value());
    if (projection) projection->fields(f);
  }
};

}  // namespace hr::ir
