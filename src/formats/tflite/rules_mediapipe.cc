// MediaPipe's custom operators, which LiteRT runs too. Their options are a C struct of 32-bit integers.
#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "formats/tflite/window.h"

namespace hr::tflite {
namespace {

struct StructOptions {
  enum Field : uint8_t { kPadding, kStrideWidth, kStrideHeight, kWidth, kHeight, kActivation, kCount };
  enum Padding : uint8_t { kSame = 1, kValid };

  explicit StructOptions(const Call& call) {
    const std::string_view bytes = call.custom_options();
    if (!bytes.empty()) std::memcpy(fields, bytes.data(), std::min(bytes.size(), sizeof(fields)));
    if ((fields[kPadding] != kSame && fields[kPadding] != kValid) || std::ranges::min(strides()) < 1)
      fail<ModelError>("its options give padding ", fields[kPadding], " and strides ", strides(),
                       "; convert the model again");
  }

  bool keeps_size() const { return fields[kPadding] == kSame; }
  Shape strides() const { return {fields[kStrideHeight], fields[kStrideWidth]}; }

  /// The height and width of a pool's windows, which lie side by side.
  Shape tile() const {
    if (Shape{fields[kHeight], fields[kWidth]} != strides())
      throw Unsupported("whose strides differ from its window");
    if (fields[kActivation] != 0) throw Unsupported("with a fused activation");
    return strides();
  }

  int32_t fields[kCount] = {};
};

// Several sizes of result fit a stride, and only the declared one tells which is meant.
Values transpose_conv_with_bias(const Call& call) {
  const StructOptions options(call);
  const Shape strides = options.strides();
  const std::vector<Dim> declared = call.result().spec.shape.value_or(std::vector<Dim>());
  Shape pads(4), extra(2);
  for (const int64_t i : {0, 1}) {
    const int64_t taps = call.size(1, i + 1), stride = strides[i],
                  usual = options.keeps_size() ? stride : taps;
    const int64_t size = declared.size() == 4 ? declared[i + 1].size.value_or(usual) : usual;
    const int64_t excess =
        options.keeps_size() ? (size - 1) / stride * stride + taps - size : (taps - size) % stride;
    const int64_t cut = std::max<int64_t>(excess, 0);
    pads[i] = cut / 2;
    pads[i + 2] = cut - cut / 2;
    extra[i] = cut - excess;
  }
  const Attributes attributes = {{"strides", strides}, {"pads", pads}, {"output_padding", extra}};
  const Value x = channels_first(call.real(0)), weights = transpose(call.real(1), {3, 0, 1, 2});
  return {channels_last(
      op("ConvTranspose", {x, weights, call.has(2) ? flat(call.real(2)) : Value()}, attributes))};
}

// The second result is each maximum's place in its window, counted down the columns.
Values max_pool_with_places(const Call& call) {
  const StructOptions options(call);
  const Shape tile = options.tile();
  const Value x = call.real(0), steps = constant(x, Tensor::of(tile)), image = sizes(x, 1, 3);
  const Value windows = (options.keeps_size() ? image + steps - 1 : image) / steps;
  const Value margin = windows * steps - image, before = at_least(margin, 0) / 2;
  const Value whole =
      op("Pad", {x, concat({before, margin - before}), Value(), Shape{1, 2}}, {{"mode", "edge"}});
  const Value batch = size_along(x, 0), channels = size_along(x, 3);
  const Value split = reshape(whole, concat({batch, part(windows, 0, 1), Shape{tile[0]}, part(windows, 1),
                                             Shape{tile[1]}, channels}));
  const Value taps = reshape(transpose(split, {0, 1, 3, 4, 2, 5}),
                             concat({batch, windows, Shape{tile[0] * tile[1]}, channels}));
  return {squeeze(reduce("Max", taps, {3}), {3}), op("ArgMax", {taps}, {{"axis", 3}, {"keepdims", 0}})};
}

Values max_unpool_by_places(const Call& call) {
  const Shape tile = StructOptions(call).tile();
  const Value x = call.real(0), steps = constant(x, Tensor::of(tile));
  // Beside [batch, height, 1, width, 1, channels], these are the rows and columns of a window.
  const Value rows = unsqueeze(count_to(part(steps, 0, 1)), {1, 2, 3}),
              columns = unsqueeze(count_to(part(steps, 1)), {1});
  const Value is_chosen =
      op("Equal", {unsqueeze(call.integers(1), {2, 4}), columns * static_cast<double>(tile[0]) + rows});
  return {reshape(where(is_chosen, unsqueeze(x, {2, 4}), x.constant_like(0)),
                  concat({size_along(x, 0), sizes(x, 1, 3) * steps, size_along(x, 3)}))};
}

}  // namespace

std::span<const Rule> mediapipe_rules() {
  static constexpr Rule kRules[] = {
      {"Convolution2DTransposeBias", transpose_conv_with_bias},
      {"MaxPoolingWithArgmax2D", max_pool_with_places},
      {"MaxUnpooling2D", max_unpool_by_places},
  };
  return kRules;
}

}  // namespace hr::tflite
