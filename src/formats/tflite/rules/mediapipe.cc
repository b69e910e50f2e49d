// MediaPipe's custom operators, which LiteRT runs too.
#include <algorithm>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "base/fail.h"
#include "formats/tflite/rule.h"
#include "formats/tflite/rules/window.h"

namespace hr::tflite {
namespace {

// They are a C struct of 32-bit integers.
class MediaPipeOptions {
 public:
  explicit MediaPipeOptions(const OperatorContext& ctx) {
    const std::string_view bytes = ctx.custom_options();
    if (!bytes.empty()) std::memcpy(fields_, bytes.data(), std::min(bytes.size(), sizeof(fields_)));
    const int32_t padding = fields_[kPadding];
    if ((padding != kSame && padding != kValid) || std::ranges::min(strides()) < 1) {
      fail<ModelError>("its options give padding ", padding, " and strides ", strides(),
                       "; convert the model again");
    }
  }

  bool has_same_padding() const { return fields_[kPadding] == kSame; }
  Shape strides() const { return {fields_[kStrideHeight], fields_[kStrideWidth]}; }

  // The height and width of a pool's windows, which must lie side by side.
  Shape pool_window() const {
    if (Shape{fields_[kHeight], fields_[kWidth]} != strides())
      throw Unsupported("whose strides differ from its window");
    if (fields_[kActivation] != 0) throw Unsupported("with a fused activation");
    return strides();
  }

 private:
  enum Field : uint8_t { kPadding, kStrideWidth, kStrideHeight, kWidth, kHeight, kActivation, kFieldCount };
  enum Padding : uint8_t { kSame = 1, kValid };

  int32_t fields_[kFieldCount] = {};
};

// Several sizes of result fit a stride, and only the declared one tells which is meant.
Values transpose_conv_with_bias(const OperatorContext& ctx) {
  const MediaPipeOptions options(ctx);
  const Shape strides = options.strides();
  const std::vector<Dim> declared = ctx.result().spec.shape.value_or(std::vector<Dim>());
  Shape pads(4);
  Shape output_padding(2);
  for (const int64_t i : {0, 1}) {
    const int64_t taps = ctx.declared_size(1, i + 1);
    const int64_t stride = strides[i];
    // Only the size modulo the stride matters, so that of one input pixel can stand for an open one.
    const int64_t size_for_one_pixel = options.has_same_padding() ? stride : taps;
    const int64_t size =
        declared.size() == 4 ? declared[i + 1].size.value_or(size_for_one_pixel) : size_for_one_pixel;
    // By how much the full result is larger than the declared one.
    const int64_t excess =
        options.has_same_padding() ? (size - 1) / stride * stride + taps - size : (taps - size) % stride;
    const int64_t cut = std::max<int64_t>(excess, 0);
    pads[i] = cut / 2;
    pads[i + 2] = cut - cut / 2;
    output_padding[i] = cut - excess;
  }
  const Attributes attributes = {{"strides", strides}, {"pads", pads}, {"output_padding", output_padding}};
  const Value x = channels_first(ctx.real(0));
  const Value weights = transpose(ctx.real(1), {3, 0, 1, 2});
  const Value bias = ctx.has(2) ? flatten(ctx.real(2)) : Value();
  return {channels_last(op("ConvTranspose", {x, weights, bias}, attributes))};
}

// The second result is each maximum's position in its window, counted down the columns.
Values max_pool_with_argmax(const OperatorContext& ctx) {
  const MediaPipeOptions options(ctx);
  const Shape window = options.pool_window();
  const Value x = ctx.real(0);
  const Value strides = constant(x, Tensor::of(window));
  const Value image = shape_of(x, 1, 3);
  const Value counts = (options.has_same_padding() ? image + strides - 1 : image) / strides;
  // Pads or crops the image to whole windows.
  const Value margin = counts * strides - image;
  const Value before = at_least(margin, 0) / 2;
  const Value padded =
      op("Pad", {x, concat({before, margin - before}), Value(), Shape{1, 2}}, {{"mode", "edge"}});

  const Value batch = size_along(x, 0);
  const Value channels = size_along(x, 3);
  const Value split = reshape(padded, concat({batch, slice(counts, 0, 1), Shape{window[0]}, slice(counts, 1),
                                              Shape{window[1]}, channels}));
  const Value by_columns = transpose(split, {0, 1, 3, 4, 2, 5});
  const Value taps = reshape(by_columns, concat({batch, counts, Shape{window[0] * window[1]}, channels}));
  return {squeeze(reduce("Max", taps, {3}), {3}), op("ArgMax", {taps}, {{"axis", 3}, {"keepdims", 0}})};
}

Values max_unpool(const OperatorContext& ctx) {
  const Shape window = MediaPipeOptions(ctx).pool_window();
  const Value x = ctx.real(0);
  const Value strides = constant(x, Tensor::of(window));
  // These broadcast to [batch, height, window's rows, width, window's columns, channels].
  const Value row = unsqueeze(iota(slice(strides, 0, 1)), {1, 2, 3});
  const Value column = unsqueeze(iota(slice(strides, 1)), {1});
  const Value position = column * static_cast<double>(window[0]) + row;
  const Value is_maximum = op("Equal", {unsqueeze(ctx.as_int64(1), {2, 4}), position});
  const Value y = where(is_maximum, unsqueeze(x, {2, 4}), x.constant_like(0));
  return {reshape(y, concat({size_along(x, 0), shape_of(x, 1, 3) * strides, size_along(x, 3)}))};
}

}  // namespace

std::span<const Rule> mediapipe_rules() {
  static constexpr Rule kRules[] = {
      {"Convolution2DTransposeBias", transpose_conv_with_bias},
      {"MaxPoolingWithArgmax2D", max_pool_with_argmax},
      {"MaxUnpooling2D", max_unpool},
  };
  return kRules;
}

}  // namespace hr::tflite
