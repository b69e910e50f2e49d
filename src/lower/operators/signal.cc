// Fourier transforms, windows and filter banks. A signal's last axis holds the real part, and perhaps the
// imaginary one.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>
#include <vector>

#include "base/fail.h"
#include "base/shape.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

Value as_complex(Builder& b, Value x) {
  const Shape& shape = b.shape(x);
  if (shape.size() < 2 || shape.back() < 1 || shape.back() > 2)
    fail<ShapeError>("a signal's last axis must have size 1 or 2, but its shape is ", shape);
  return b.pad(x, b.rank(x) - 1, 0, 2 - shape.back());
}

Value cut_or_pad(Builder& b, Value x, int64_t axis, int64_t length) {
  const int64_t kept = std::min(length, b.shape(x)[axis]);
  return b.pad(b.slice(x, axis, 0, kept), axis, 0, length - kept);
}

int64_t checked_length(int64_t length) {
  if (length < 1 || length > kMaxElements) fail<ShapeError>("a length of ", length, " is out of range");
  return length;
}

// These transform [..., points, 2]. The spectrum of a real signal is symmetric, so one side of it says all.

Value forward_dft(Builder& b, Value x, bool is_one_sided) {
  const int64_t axis = b.rank(x) - 2;
  const Value spectrum = b.emit(Op::kFourier, {x}, ir::Fourier{.inverse = false});
  return is_one_sided ? b.slice(spectrum, axis, 0, b.shape(x)[axis] / 2 + 1) : spectrum;
}

Value inverse_dft(Builder& b, Value x) { return b.emit(Op::kFourier, {x}, ir::Fourier{.inverse = true}); }

// The real signal of `length` points that has `side` as one side of its spectrum.
Value inverse_real_dft(Builder& b, Value side, int64_t length) {
  const int64_t axis = b.rank(side) - 2;
  side = cut_or_pad(b, side, axis, length / 2 + 1);
  const Value conjugate = b.mul(side, b.cast(b.constant(Tensor::of<float>({1, -1})), b.dtype(side)));
  const int64_t mirrored = (length - 1) / 2;
  const Value other_side = b.slice(conjugate, axis, mirrored, mirrored, /*step=*/-1);
  const Value signal = inverse_dft(b, b.concat({side, other_side}, axis));
  return b.slice(signal, axis + 1, 0, 1);
}

Values lower_dft(Builder& b, const NodeContext& node) {
  const Value x = as_complex(b, node.input(0));
  const int64_t default_axis = node.opset() < 20 ? 1 : -2;
  const int64_t axis =
      wrap_axis(node.has(2) ? node.integer_in(2) : node.integer("axis", default_axis), b.rank(x));
  const int64_t points_axis = b.rank(x) - 2;
  if (axis > points_axis)
    fail<ShapeError>("the last axis holds the parts of a number, and cannot be transformed");
  const bool is_inverse = node.flag("inverse");
  const bool is_one_sided = node.flag("onesided");
  const int64_t size = b.shape(x)[axis];

  Value y = b.move_axis(x, axis, points_axis);
  if (is_inverse && is_one_sided) {
    y = inverse_real_dft(b, y, checked_length(node.has(1) ? node.integer_in(1) : 2 * size - 2));
  } else if (size == 0 && !node.has(1)) {
    // One side of an empty signal's spectrum still has the constant term, which is a sum of nothing.
    return {is_one_sided ? b.pad(x, axis, 0, 1) : x};
  } else {
    y = cut_or_pad(b, y, points_axis, checked_length(node.has(1) ? node.integer_in(1) : size));
    y = is_inverse ? inverse_dft(b, y) : forward_dft(b, y, is_one_sided);
  }
  return {b.move_axis(y, points_axis, axis)};
}

Values lower_stft(Builder& b, const NodeContext& node) {
  enum Input : uint8_t { kSignal, kHop, kWindow, kFrameLength };
  // PyTorch leaves out a real signal's last axis.
  const Value x =
      b.rank(node.input(kSignal)) == 2 ? b.expand(node.input(kSignal), 2) : node.input(kSignal, {-1, -1, -1});
  const int64_t size = b.shape(x)[1];
  const int64_t hop = checked_length(node.integer_in(kHop));
  const int64_t default_length = node.has(kWindow) ? b.type(node.input(kWindow)).size() : size;
  const int64_t length =
      checked_length(node.has(kFrameLength) ? node.integer_in(kFrameLength) : default_length);
  if (length > size) fail<ShapeError>("a frame of ", length, " does not fit a signal of ", size);

  const int64_t frame_count = (size - length) / hop + 1;
  const Value starts = b.mul(count_along(b, frame_count, 0, 2), b.integer(hop));
  Value frames = b.gather(x, b.add(starts, b.iota(DType::kInt64, length)), 1);
  if (node.has(kWindow)) frames = b.mul(frames, b.expand(node.input(kWindow, {length}), 1));
  return {forward_dft(b, as_complex(b, frames), node.flag("onesided", true))};
}

// The sum of coefficients[k] * cos(k * angle), where the angle goes once around over the window.
Values cosine_window(Builder& b, const NodeContext& node, const std::vector<double>& coefficients) {
  const int64_t size = node.integer_in(0);
  const Value index = b.iota(DType::kFloat64, size);
  const int64_t period = node.flag("periodic", true) ? size : size - 1;
  const double angle_step = 2 * std::numbers::pi / static_cast<double>(period);
  Value sum = b.scalar(DType::kFloat64, 0);
  for (size_t k = 0; k < coefficients.size(); ++k) {
    const Value cosine = b.unary(Op::kCos, b.mul(index, angle_step * static_cast<double>(k)));
    sum = b.add(sum, b.mul(cosine, coefficients[k]));
  }
  return {b.cast(sum, node.dtype("output_datatype", DType::kFloat32))};
}

Values lower_hann(Builder& b, const NodeContext& node) { return cosine_window(b, node, {0.5, -0.5}); }

Values lower_blackman(Builder& b, const NodeContext& node) {
  return cosine_window(b, node, {0.42, -0.5, 0.08});
}

Values lower_hamming(Builder& b, const NodeContext& node) {
  if (node.opset() < 29) return cosine_window(b, node, {25.0 / 46, -21.0 / 46});
  return cosine_window(b, node, {node.number("alpha", 0.54), -node.number("beta", 0.46)});
}

// Triangles whose corners are whole bins, equally spaced in mels. Mels are proportional to
// log(1 + hertz / 700).
Values lower_mel_weights(Builder& b, const NodeContext& node) {
  enum Input : uint8_t { kBands, kDftLength, kSampleRate, kLowestHertz, kHighestHertz };
  constexpr double kBreakHertz = 700;
  const int64_t bands = checked_length(node.integer_in(kBands));
  const int64_t length = checked_length(node.integer_in(kDftLength));
  const double lowest = std::log1p(node.number_in(kLowestHertz) / kBreakHertz);
  const double highest = std::log1p(node.number_in(kHighestHertz) / kBreakHertz);
  const double step = (highest - lowest) / static_cast<double>(bands + 2);
  const Value mels = b.add(b.mul(b.iota(DType::kFloat64, bands + 2), step), lowest);
  const Value hertz = b.mul(b.unary(Op::kExpm1, mels), kBreakHertz);
  const Value in_bins = b.div(b.mul(hertz, static_cast<double>(length + 1)), node.number_in(kSampleRate));
  const Value corners = b.unary(Op::kFloor, in_bins);

  // From here on the axes are [bins, bands]. A foot is the triangle's corner on the bin's side of the peak.
  const Value bin = b.expand(b.iota(DType::kFloat64, length / 2 + 1), 1);
  const Value peak = b.slice(corners, 0, 1, bands);
  const Value foot =
      b.select(b.less(bin, peak), b.slice(corners, 0, 0, bands), b.slice(corners, 0, 2, bands));
  const Value on_slope = b.clamp(b.div(b.sub(bin, foot), b.sub(peak, foot)), 0, 1);
  const Value only_peak = b.cast(b.equal(bin, peak), DType::kFloat64);
  const Value weights = b.select(b.equal(peak, foot), only_peak, on_slope);
  return {b.cast(weights, node.dtype("output_datatype", DType::kFloat32))};
}

}  // namespace

std::span<const Lowering> signal_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "BlackmanWindow",
       .since = 17,
       .code = lower_blackman,
       .attributes = "output_datatype:dtype periodic:int",
       .by_value = only_input(0)},
      {.op = "DFT",
       .since = 17,
       .code = lower_dft,
       .inputs = {1, 2},
       .attributes = "axis:int inverse:int onesided:int",
       .by_value = only_input(1)},
      {.op = "DFT",
       .since = 20,
       .code = lower_dft,
       .inputs = {1, 3},
       .attributes = "inverse:int onesided:int",
       .by_value = inputs_from(1, 2)},
      {.op = "HammingWindow",
       .since = 17,
       .code = lower_hamming,
       .attributes = "output_datatype:dtype periodic:int",
       .by_value = only_input(0)},
      {.op = "HammingWindow",
       .since = 29,
       .code = lower_hamming,
       .attributes = "alpha:float beta:float output_datatype:dtype periodic:int",
       .by_value = only_input(0)},
      {.op = "HannWindow",
       .since = 17,
       .code = lower_hann,
       .attributes = "output_datatype:dtype periodic:int",
       .by_value = only_input(0)},
      {.op = "MelWeightMatrix",
       .since = 17,
       .code = lower_mel_weights,
       .inputs = {5, 5},
       .attributes = "output_datatype:dtype",
       .by_value = inputs_from(0, 4)},
      {.op = "STFT",
       .since = 17,
       .code = lower_stft,
       .inputs = {2, 4},
       .attributes = "onesided:int",
       .by_value = only_input(1) | only_input(3)},
  };
  return kTable;
}

}  // namespace hr::lower
