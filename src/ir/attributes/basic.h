// The attributes of operations other than products and those of training.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "base/hash.h"
#include "base/shape.h"
#include "headrace/tensor.h"
#include "ir/op.h"

namespace hr {
class FileBytes;
}

namespace hr::ir {

struct Type {
  DType dtype = DType::kFloat32;
  Shape shape;

  int64_t rank() const { return std::ssize(shape); }
  int64_t size() const { return product(shape); }
  int64_t bytes() const { return size() * static_cast<int64_t>(size_of(dtype)); }
  bool operator==(const Type&) const = default;
  void fields(auto&&) const {}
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
  /// It comes from the model, and was not made for one input shape.
  bool is_weight = false;
  /// For a scalar of half precision that a lowering made: the number before it was rounded.
  std::optional<double> unrounded = {};
  /// For a weight: its largest magnitude, once a compile has asked. Later ones then need not read it.
  std::shared_ptr<std::optional<double>> magnitude = {};
  void fields(auto&&) const {}
};

struct Bounds {
  float low = -INFINITY;
  float high = INFINITY;
  /// NaN becomes `low`, as it does when it is quantised. This is never set in an Epilogue.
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
  static constexpr size_t kMaxInputs = 8;
  static constexpr size_t kMaxInstructions = 24;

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

/// Some neighbouring places along the last axis.
struct ChannelRange {
  int64_t first = 0;
  int64_t count = 0;
};

/// The first operand, with some of its channels replaced by those of each of the others.
struct Insertion {
  struct Part {
    ChannelRange from;
    int64_t to;
  };
  std::vector<Part> parts;
  void fields(auto&& f) const {
    for (const Part& part : parts) f("part", Shape{part.from.first, part.from.count, part.to});
  }
};

struct AlongAxis {
  int64_t axis;
  void fields(auto&& f) const { f("axis", axis); }
};

struct Reduction {
  enum Kind : uint8_t { kSum, kMean, kProduct, kMax, kMin };
  Kind kind;
  /// In ascending order.
  Axes axes;
  /// The operand is uint8, and the result float32.
  bool widens = false;

  std::string_view name() const {
    switch (kind) {
      case kSum: return "sum";
      case kMean: return "mean";
      case kProduct: return "product";
      case kMax: return "max";
      case kMin: break;
    }
    return "min";
  }
  void fields(auto&& f) const {
    f(name(), axes);
    f("widens", widens);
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

/// NaN counts as the largest value. Equal values keep their order.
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

/// The inverse of kGatherElements along `axis`, or with kByTuples of kGatherNd. Updates apply in order.
struct Scatter {
  static constexpr int64_t kByTuples = -1;
  int64_t axis;
  /// A binary operation on the old value and the update. With kCast, the update replaces the old value.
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
  /// Without this, a layer norm takes the mean to be 0, and so is an RMS norm.
  bool centres = true;
  void fields(auto&& f) const {
    f("epsilon", epsilon);
    if (!centres) f("rms", true);
  }
};

/// The sliding window of a convolution or a pool, with one entry per spatial axis. `taps` is the kernel's
/// shape, and `before` and `after` are the padding. `output` is explicit, because formats round it in
/// different ways.
struct Window {
  Shape taps, strides, dilations, before, after, output;

  /// Adds the padding of a channels-last tensor to its own. Returns false, and changes nothing, if the batch
  /// or the channels are padded.
  bool absorb(const Pads& pads) {
    if (pads.before[0] + pads.after[0] + pads.before.back() + pads.after.back() > 0) return false;
    for (size_t i = 0; i < taps.size(); ++i) {
      before[i] += pads.before[i + 1];
      after[i] += pads.after[i + 1];
    }
    return true;
  }
  /// The reverse: gives its padding as that of a channels-last tensor, and keeps none.
  Pads take_padding() {
    Pads pads = {Shape(taps.size() + 2), Shape(taps.size() + 2)};
    for (size_t i = 0; i < taps.size(); ++i) {
      std::swap(before[i], pads.before[i + 1]);
      std::swap(after[i], pads.after[i + 1]);
    }
    return pads;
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
    f("mean", kind == kMean || kind == kMeanWithPadding);
    f("counts_padding", kind == kMeanWithPadding);
    window.fields(f);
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

/// A copy into a device's working memory, or else into the host's or an output.
struct Transfer {
  bool to_device;
  void fields(auto&& f) const { f("to_device", to_device); }
};

}  // namespace hr::ir
