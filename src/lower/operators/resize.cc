// Resizing, one axis at a time. Coordinates are float32, as in PyTorch and ONNX Runtime, except where the
// nearest pixel can be found exactly.
#include <algorithm>
#include <cmath>
#include <span>
#include <string_view>
#include <vector>

#include "base/dtype_traits.h"
#include "base/element.h"
#include "base/fail.h"
#include "base/shape.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

struct ResizeMethod {
  std::string_view mode;
  // The attribute coordinate_transformation_mode.
  std::string_view transformation;
  // The attribute nearest_mode, or "simple" for Upsample, which rounds up when it shrinks and else down.
  std::string_view rounding;
  bool antialias = false;
  bool excludes_outside = false;
  double cubic_coefficient = -0.75;
  double extrapolation_value = 0;
};

struct ResizedAxis {
  int64_t input_size;
  int64_t output_size;
  float scale = 1;
  // The scale as a fraction. The denominator is 0 if the file has only a rounded scale, such as 0.3.
  double numerator = 1;
  double denominator = 1;
  // The region of interest of tf_crop_and_resize, as shares of the input.
  float roi_start = 0;
  float roi_end = 1;

  bool is_unchanged() const {
    return input_size == output_size && scale == 1 && roi_start == 0 && roi_end == 1;
  }

  // The coordinate in the input of the output's pixel `index`.
  float source_of(int64_t index, std::string_view transformation) const {
    const auto x = static_cast<float>(index);
    const auto in = static_cast<float>(input_size);
    const auto out = static_cast<float>(output_size);
    if (transformation == "asymmetric") return x / scale;
    if (transformation == "tf_half_pixel_for_nn") return (x + 0.5F) / scale;
    if (transformation == "align_corners") return output_size == 1 ? 0 : x * (in - 1) / (out - 1);
    if (transformation == "tf_crop_and_resize") {
      if (output_size == 1) return (roi_start + roi_end) / 2 * (in - 1);
      return roi_start * (in - 1) + x * (roi_end - roi_start) * (in - 1) / (out - 1);
    }
    if (transformation == "pytorch_half_pixel" && output_size == 1) return 0;
    const float offset = transformation == "half_pixel_symmetric" ? in / 2 * (1 - out / (scale * in)) : 0;
    return offset + (x + 0.5F) / scale - 0.5F;
  }

  bool has_exact_sources(std::string_view transformation) const {
    return transformation == "align_corners" || (denominator != 0 && transformation != "tf_crop_and_resize");
  }

  // The same by one division of two exact numbers, so that a tie between two pixels comes out as a tie.
  double exact_source_of(int64_t index, std::string_view transformation) const {
    const auto x = static_cast<double>(index);
    const auto in = static_cast<double>(input_size);
    const auto out = static_cast<double>(output_size);
    if (transformation == "align_corners") return output_size == 1 ? 0 : x * (in - 1) / (out - 1);
    if (transformation == "pytorch_half_pixel" && output_size == 1) return 0;
    if (transformation == "asymmetric") return x * denominator / numerator;
    double offset = transformation == "tf_half_pixel_for_nn" ? 0 : -numerator;
    if (transformation == "half_pixel_symmetric") offset += in * numerator - out * denominator;
    return ((2 * x + 1) * denominator + offset) / (2 * numerator);
  }

  // NaN gives the first pixel.
  int64_t clamped(double pixel) const {
    return pixel > 0 ? static_cast<int64_t>(std::min(pixel, static_cast<double>(input_size - 1))) : 0;
  }
};

using ResizedAxes = std::vector<ResizedAxis>;

int64_t nearest_pixel(const ResizedAxis& axis, int64_t index, const ResizeMethod& method) {
  const bool is_exact = axis.has_exact_sources(method.transformation);
  const double source = is_exact ? axis.exact_source_of(index, method.transformation)
                                 : axis.source_of(index, method.transformation);
  // A rounded scale leaves a tie slightly off. This is ONNX Runtime's allowance for that.
  const double margin = is_exact ? 0 : 1e-6;
  if (method.rounding == "round_prefer_floor") return axis.clamped(std::ceil(source - 0.5 - margin));
  if (method.rounding == "round_prefer_ceil") return axis.clamped(std::floor(source + 0.5 + margin));
  const bool rounds_up = method.rounding == "ceil" || (method.rounding == "simple" && axis.scale < 1);
  return axis.clamped(rounds_up ? std::ceil(source) : std::floor(source));
}

Value resize_nearest(Builder& b, Value x, int64_t number, const ResizedAxis& axis,
                     const ResizeMethod& method) {
  Tensor table = Tensor::empty(DType::kInt64, {axis.output_size});
  const std::span<int64_t> pixels = table.mutable_values<int64_t>();
  for (int64_t i = 0; i < axis.output_size; ++i) pixels[i] = nearest_pixel(axis, i, method);
  return b.gather(x, b.constant(table), number);
}

double filter_weight(const ResizeMethod& method, double distance) {
  const double x = std::abs(distance);
  if (method.mode == "linear") return std::max(1 - x, 0.0);
  const double a = method.cubic_coefficient;
  if (x <= 1) return ((a + 2) * x - a - 3) * x * x + 1;
  if (x < 2) return a * (((x - 5) * x + 8) * x - 4);
  return 0;
}

Value interpolate(Builder& b, Value x, int64_t number, const ResizedAxis& axis, const ResizeMethod& method) {
  // Antialiasing stretches the filter by as much as the image shrinks.
  const double filter_scale = method.antialias && axis.output_size > 0 ? std::min(axis.scale, 1.0F) : 1;
  const double support = method.mode == "linear" ? 1 : 2;
  const auto radius = static_cast<int64_t>(std::ceil(support / filter_scale));
  const int64_t taps = 2 * radius;
  Tensor index_table = Tensor::empty(DType::kInt64, {axis.output_size, taps});
  Tensor weight_table = Tensor::empty(DType::kFloat64, {axis.output_size, taps});
  for (int64_t i = 0; i < axis.output_size; ++i) {
    const std::span<int64_t> indices = index_table.mutable_values<int64_t>().subspan(i * taps, taps);
    const std::span<double> weights = weight_table.mutable_values<double>().subspan(i * taps, taps);
    const double centre = axis.source_of(i, method.transformation);
    double sum = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double pixel = std::floor(centre) + static_cast<double>(tap + 1 - radius);
      indices[tap] = axis.clamped(pixel);
      const bool is_excluded = method.excludes_outside && static_cast<double>(indices[tap]) != pixel;
      weights[tap] = is_excluded ? 0 : filter_weight(method, (pixel - centre) * filter_scale);
      sum += weights[tap];
    }
    if (sum == 0) continue;
    for (double& weight : weights) weight /= sum;
  }
  const Values operands = {x, b.constant(index_table), b.constant(convert(weight_table, b.dtype(x)))};
  return b.emit(Op::kResample, operands, ir::AlongAxis{number});
}

// Replaces the pixels whose source lies outside the input.
Value extrapolate(Builder& b, Value x, int64_t number, const ResizedAxis& axis, const ResizeMethod& method) {
  std::vector<bool> inside;
  for (int64_t i = 0; i < axis.output_size; ++i) {
    const float source = axis.source_of(i, method.transformation);
    inside.push_back(source >= 0 && source <= static_cast<float>(axis.input_size - 1));
  }
  const Value is_inside = along(b, b.constant(Tensor::of(inside)), number, b.rank(x));
  return b.select(is_inside, x, b.scalar_like(x, method.extrapolation_value));
}

Value resize(Builder& b, Value x, const ResizedAxes& axes, const ResizeMethod& method) {
  const DType dtype = b.dtype(x);
  const bool interpolates = method.mode != "nearest";
  if (interpolates && dtype != DType::kFloat64) x = b.cast(x, DType::kFloat32);
  for (int64_t i = std::ssize(axes) - 1; i >= 0; --i) {
    const ResizedAxis& axis = axes[i];
    if (axis.is_unchanged()) continue;
    if (axis.input_size == 0 && axis.output_size > 0)
      fail<ShapeError>("axis ", i, " is empty, so it cannot be enlarged");
    x = interpolates ? interpolate(b, x, i, axis, method) : resize_nearest(b, x, i, axis, method);
    if (method.transformation == "tf_crop_and_resize") x = extrapolate(b, x, i, axis, method);
  }
  if (interpolates && !is_float(dtype)) {
    const auto [lowest, highest] = range_of(dtype);
    x = b.clamp(b.unary(Op::kRound, x), static_cast<float>(lowest), static_cast<float>(highest));
  }
  return b.cast(x, dtype);
}

ResizedAxes unchanged_axes(const Shape& shape) {
  ResizedAxes axes;
  for (const int64_t size : shape) axes.push_back({.input_size = size, .output_size = size});
  return axes;
}

void apply_scales(ResizedAxes& axes, const Axes& chosen, const std::vector<double>& scales) {
  if (scales.size() != chosen.size()) {
    fail<ShapeError>("it needs a scale or a size for each of ", chosen.size(), " axes, but got scales ",
                     scales);
  }
  for (size_t i = 0; i < chosen.size(); ++i) {
    ResizedAxis& axis = axes[chosen[i]];
    axis.scale = static_cast<float>(scales[i]);
    const float size = axis.scale * static_cast<float>(axis.input_size);
    if (!(axis.scale > 0 && size < kMaxElements)) fail<ShapeError>("scales ", scales, " are out of range");
    axis.output_size = axis.scale == 1 ? axis.input_size : static_cast<int64_t>(size);
    // A scale with so few bits, such as 0.75, was not rounded.
    const bool is_exact = std::fmod(axis.scale, 0x1p-10F) == 0;
    axis.numerator = axis.scale;
    axis.denominator = is_exact ? 1 : 0;
  }
}

void apply_sizes(ResizedAxes& axes, const Axes& chosen, const Shape& sizes) {
  if (sizes.size() != chosen.size())
    fail<ShapeError>("sizes ", sizes, " do not fit ", chosen.size(), " axes");
  checked_size(sizes);
  for (size_t i = 0; i < chosen.size(); ++i) {
    ResizedAxis& axis = axes[chosen[i]];
    axis.output_size = sizes[i];
    if (axis.input_size == 0) continue;
    axis.scale = static_cast<float>(axis.output_size) / static_cast<float>(axis.input_size);
    axis.numerator = static_cast<double>(axis.output_size);
    axis.denominator = static_cast<double>(axis.input_size);
  }
}

// Gives all chosen axes the smallest or the largest of their scales.
void keep_aspect_ratio(ResizedAxes& axes, const Axes& chosen, std::string_view policy) {
  if (policy == "stretch" || chosen.empty()) return;
  const auto scale_of_axis = [&](int64_t i) { return axes[i].scale; };
  const int64_t leading = policy == "not_larger" ? std::ranges::min(chosen, {}, scale_of_axis)
                                                 : std::ranges::max(chosen, {}, scale_of_axis);
  for (const int64_t i : chosen) {
    ResizedAxis& axis = axes[i];
    axis.scale = axes[leading].scale;
    axis.numerator = axes[leading].numerator;
    axis.denominator = axes[leading].denominator;
    axis.output_size = std::llround(std::min(axis.scale * static_cast<float>(axis.input_size), 0x1p60F));
  }
}

void apply_roi(ResizedAxes& axes, const Axes& chosen, const std::vector<double>& roi) {
  if (roi.size() != 2 * chosen.size())
    fail<ShapeError>("roi ", roi, " needs two values for each of ", chosen.size(), " axes");
  for (size_t i = 0; i < chosen.size(); ++i) {
    axes[chosen[i]].roi_start = static_cast<float>(roi[i]);
    axes[chosen[i]].roi_end = static_cast<float>(roi[i + chosen.size()]);
  }
}

// Upsample, and Resize in opset 10.
Values lower_upsample(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  ResizedAxes axes = unchanged_axes(b.shape(x));
  apply_scales(axes, axis_range(0, b.rank(x)), node.has(1) ? node.numbers_in(1) : node.numbers("scales"));
  const bool is_nearest = node.choice("mode", {"nearest", "linear", "bilinear"}) == "nearest";
  const ResizeMethod method = {
      .mode = is_nearest ? "nearest" : "linear", .transformation = "asymmetric", .rounding = "simple"};
  return {resize(b, x, axes, method)};
}

Values lower_resize(Builder& b, const NodeContext& node) {
  enum Input : uint8_t { kData, kRoi, kScales, kSizes };
  const Value x = node.input(kData);
  const ResizeMethod method = {
      .mode = node.choice("mode", {"nearest", "linear", "cubic"}),
      .transformation =
          node.choice("coordinate_transformation_mode",
                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                       "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      .rounding = node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      .antialias = node.flag("antialias"),
      .excludes_outside = node.flag("exclude_outside"),
      .cubic_coefficient = node.number("cubic_coeff_a", -0.75),
      .extrapolation_value = node.number("extrapolation_value", 0)};
  // An empty tensor also stands for an input that is left out.
  const auto is_given = [&](Input input) { return node.has(input) && b.type(node.input(input)).size() > 0; };
  const Axes chosen = wrap_axes(node.integers("axes", axis_range(0, b.rank(x))), b.rank(x));
  ResizedAxes axes = unchanged_axes(b.shape(x));
  if (is_given(kSizes)) {
    apply_sizes(axes, chosen, node.integers_in(kSizes));
    keep_aspect_ratio(axes, chosen,
                      node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}));
  } else {
    apply_scales(axes, chosen, is_given(kScales) ? node.numbers_in(kScales) : std::vector<double>());
  }
  if (method.transformation == "tf_crop_and_resize" && is_given(kRoi))
    apply_roi(axes, chosen, node.numbers_in(kRoi));
  return {resize(b, x, axes, method)};
}

}  // namespace

std::span<const Lowering> resize_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "Resize",
       .since = 10,
       .code = lower_upsample,
       .inputs = {2, 2},
       .attributes = "mode:string",
       .by_value = only_input(1)},
      {.op = "Resize",
       .since = 11,
       .code = lower_resize,
       .inputs = {1, 4},
       .attributes = "antialias:int axes:ints coordinate_transformation_mode:string cubic_coeff_a:float "
                     "exclude_outside:int extrapolation_value:float keep_aspect_ratio_policy:string "
                     "mode:string nearest_mode:string",
       .by_value = inputs_from(1, 3)},
      {.op = "Upsample", .since = 7, .code = lower_upsample, .attributes = "mode:string scales:floats"},
      {.op = "Upsample",
       .since = 9,
       .code = lower_upsample,
       .inputs = {2, 2},
       .attributes = "mode:string",
       .by_value = only_input(1)},
  };
  return kTable;
}

}  // namespace hr::lower
