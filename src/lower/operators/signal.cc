// Fourier transforms, windows and filter banks.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/element.h"
#include "base/fail.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

// [..., points, 1 or 2] as [..., points, 2].
Value as_complex(Builder& b, Value x) {
  if (b.rank(x) < 2 || b.shape(x).back() < 1 || b.shape(x).back() > 2)
    fail<ShapeError>("a signal's last axis must have size 1 or 2, but its shape is ", b.shape(x));
  return b.pad(x, b.rank(x) - 1, 0, 2 - b.shape(x).back());
}

Value with_length(Builder& b, Value x, int64_t axis, int64_t length) {
  const int64_t kept = std::min(length, b.shape(x)[axis]);
  return b.pad(b.slice(x, axis, 0, kept), axis, 0, length - kept);
}

int64_t checked_length(int64_t length) {
  if (length < 1 || length > kMaxElements) fail<ShapeError>("a length of ", length, " is out of range");
  return length;
}

Value transform(Builder& b, Value x, bool inverse, bool is_one_sided) {
  const int64_t axis = b.rank(x) - 2;
  const Value y = b.emit(Op::kFourier, {x}, ir::Fourier{inverse});
  if (!is_one_sided) return y;
  return inverse ? b.slice(y, axis + 1, 0, 1) : b.slice(y, axis, 0, b.shape(x)[axis] / 2 + 1);
}

Values lower_dft(Builder& b, const NodeContext& node) {
  Value x = as_complex(b, node.input(0));
  const int64_t last = b.rank(x) - 2,
                axis = wrap_axis(
                    node.has(2) ? node.integer_in(2) : node.integer("axis", node.opset() < 20 ? 1 : -2),
                    last + 2);
  if (axis > last) fail<ShapeError>("the last axis holds the parts of a number, and cannot be transformed");
  const bool inverse = node.flag("inverse"), is_one_sided = node.flag("onesided"),
             is_half = inverse && is_one_sided;
  const int64_t size = b.shape(x)[axis];
  if (size == 0 && !node.has(1) && !is_half) {
    // One side has the constant term even so, which is a sum of nothing.
    return {is_one_sided ? b.pad(x, axis, 0, 1) : x};
  }
  const int64_t length = checked_length(node.has(1) ? node.integer_in(1) : is_half ? 2 * size - 2 : size);
  x = with_length(b, b.move_axis(x, axis, last), last, is_half ? length / 2 + 1 : length);
  if (const int64_t mirrored = (length - 1) / 2; is_half) {
    const Value conjugate = b.mul(x, b.cast(b.constant(Tensor::of<float>({1, -1})), b.dtype(x)));
    x = b.concat({x, b.slice(conjugate, last, mirrored, mirrored, -1)}, last);
  }
  return {b.move_axis(transform(b, x, inverse, is_one_sided), last, axis)};
}

Values lower_stft(Builder& b, const NodeContext& node) {
  // PyTorch leaves out a real signal's last axis.
  const Value x = b.rank(node.input(0)) == 2 ? b.expand(node.input(0), 2) : node.input(0, {-1, -1, -1});
  const int64_t size = b.shape(x)[1], hop = checked_length(node.integer_in(1));
  const int64_t length = checked_length(node.has(3)   ? node.integer_in(3)
                                        : node.has(2) ? b.type(node.input(2)).size()
                                                      : size);
  if (length > size) fail<ShapeError>("a frame of ", length, " does not fit a signal of ", size);
  const Value starts = b.mul(count_along(b, (size - length) / hop + 1, 0, 2), b.integer(hop));
  Value frames = b.gather(x, b.add(starts, b.iota(DType::kInt64, length)), 1);
  if (node.has(2)) frames = b.mul(frames, b.expand(node.input(2, {length}), 1));
  return {transform(b, as_complex(b, frames), false, node.flag("onesided", true))};
}

// The sum of terms[k] * cos(k * angle).
Values cosine_window(Builder& b, const NodeContext& node, std::initializer_list<double> terms) {
  const int64_t size = node.integer_in(0);
  const Value steps = b.iota(DType::kFloat64, size);
  const double turn =
      2 * std::numbers::pi / static_cast<double>(node.flag("periodic", true) ? size : size - 1);
  Value sum = b.scalar(DType::kFloat64, 0);
  for (double k = 0; const double term : terms)
    sum = b.add(sum, b.mul(b.unary(Op::kCos, b.mul(steps, turn * k++)), term));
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

// Triangles whose corners are whole bins, equally spaced in mels.
Values lower_mel_weights(Builder& b, const NodeContext& node) {
  const int64_t bands = checked_length(node.integer_in(0)), length = checked_length(node.integer_in(1));
  const double low = std::log1p(node.number_in(3) / 700),
               step = (std::log1p(node.number_in(4) / 700) - low) / static_cast<double>(bands + 2);
  const Value hertz =
      b.mul(b.unary(Op::kExpm1, b.add(b.mul(b.iota(DType::kFloat64, bands + 2), step), low)), 700);
  const Value corners =
      b.unary(Op::kFloor, b.div(b.mul(hertz, static_cast<double>(length + 1)), node.number_in(2)));
  const Value bin = b.expand(b.iota(DType::kFloat64, length / 2 + 1), 1),
              peak = b.slice(corners, 0, 1, bands);
  const Value foot =
      b.select(b.less(bin, peak), b.slice(corners, 0, 0, bands), b.slice(corners, 0, 2, bands));
  const Value slope = b.clamp(b.div(b.sub(bin, foot), b.sub(peak, foot)), 0, 1);
  const Value flat = b.cast(b.equal(bin, peak), DType::kFloat64);
  return {b.cast(b.select(b.equal(peak, foot), flat, slope), node.dtype("output_datatype", DType::kFloat32))};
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
