// Resizing, one axis at a time. Coordinates are float32, as in PyTorch and ONNX Runtime, except where the
// nearest pixel can be found exactly.
#include <algorithm>
#include <cmath>

#include "base/element.h"
#include "base/fail.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"

namespace hr::lower {
namespace {

struct Method {
  std::string_view mode, mapping, rounding;
  bool antialias = false, excludes_outside = false;
  double cubic = -0.75;
};

struct Axis {
  int64_t from, to;
  float scale = 1, start = 0, end = 1;
  /// The scale as a fraction. The denominator is 0 if the file has only a rounded scale, such as 0.3.
  double numerator = 1, denominator = 1;

  bool is_exact(std::string_view mapping) const {
    return mapping == "align_corners" || (denominator != 0 && mapping != "tf_crop_and_resize");
  }

  /// One division of two exact numbers, so a tie comes out as one.
  double exact_source_of(int64_t index, std::string_view mapping) const {
    const auto x = static_cast<double>(index), size = static_cast<double>(from),
               count = static_cast<double>(to);
    if (to == 1 && (mapping == "align_corners" || mapping == "pytorch_half_pixel")) return 0;
    if (mapping == "align_corners") return x * (size - 1) / (count - 1);
    if (mapping == "asymmetric") return x * denominator / numerator;
    double offset = mapping == "tf_half_pixel_for_nn" ? 0 : -numerator;
    if (mapping == "half_pixel_symmetric") offset += size * numerator - count * denominator;
    return ((2 * x + 1) * denominator + offset) / (2 * numerator);
  }

  float source_of(int64_t index, std::string_view mapping) const {
    const auto x = static_cast<float>(index), size = static_cast<float>(from), count = static_cast<float>(to);
    if (mapping == "asymmetric") return x / scale;
    if (mapping == "tf_half_pixel_for_nn") return (x + 0.5F) / scale;
    if (mapping == "align_corners") return to == 1 ? 0 : x * (size - 1) / (count - 1);
    if (mapping == "tf_crop_and_resize")
      return to == 1 ? (start + end) / 2 * (size - 1)
                     : start * (size - 1) + x * (end - start) * (size - 1) / (count - 1);
    if (mapping == "pytorch_half_pixel" && to == 1) return 0;
    return (mapping == "half_pixel_symmetric" ? size / 2 * (1 - count / (scale * size)) : 0) +
           (x + 0.5F) / scale - 0.5F;
  }

  int64_t clamped(double at) const {
    return at > 0 ? static_cast<int64_t>(std::min(at, static_cast<double>(from - 1))) : 0;
  }
};

int64_t nearest_pixel(const Axis& axis, int64_t index, const Method& method) {
  const bool is_exact = axis.is_exact(method.mapping);
  const double at =
      is_exact ? axis.exact_source_of(index, method.mapping) : axis.source_of(index, method.mapping);
  // A rounded scale leaves a tie slightly off. This is ONNX Runtime's allowance for that.
  const double margin = is_exact ? 0 : 1e-6;
  if (method.rounding == "round_prefer_floor") return axis.clamped(std::ceil(at - 0.5 - margin));
  if (method.rounding == "round_prefer_ceil") return axis.clamped(std::floor(at + 0.5 + margin));
  const bool rounds_up = method.rounding == "ceil" || (method.rounding == "toward_kept" && axis.scale < 1);
  return axis.clamped(rounds_up ? std::ceil(at) : std::floor(at));
}

double filter(const Method& method, double distance) {
  const double x = std::abs(distance), a = method.cubic;
  if (method.mode == "linear") return std::max(1 - x, 0.0);
  return x <= 1 ? ((a + 2) * x - a - 3) * x * x + 1 : x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

Value resize_axis(Builder& b, Value x, int64_t number, const Axis& axis, const Method& method) {
  if (axis.from == 0 && axis.to > 0) fail<ShapeError>("axis ", number, " is empty, so it cannot be enlarged");
  if (method.mode == "nearest") {
    Tensor picked = Tensor::empty(DType::kInt64, {axis.to});
    for (int64_t i = 0; int64_t & index : picked.mutable_values<int64_t>())
      index = nearest_pixel(axis, i++, method);
    return b.gather(x, b.constant(picked), number);
  }
  const double narrowing = method.antialias && axis.to > 0 ? std::min(axis.scale, 1.0F) : 1;
  const auto reach = static_cast<int64_t>(std::ceil((method.mode == "linear" ? 1 : 2) / narrowing));
  Tensor indices = Tensor::empty(DType::kInt64, {axis.to, 2 * reach}),
         weights = Tensor::empty(DType::kFloat64, {axis.to, 2 * reach});
  for (int64_t i = 0; i < axis.to; ++i) {
    const double centre = axis.source_of(i, method.mapping);
    const std::span<double> row = weights.mutable_values<double>().subspan(2 * reach * i, 2 * reach);
    double sum = 0;
    for (int64_t tap = 0; tap < 2 * reach; ++tap) {
      const double at = std::floor(centre) + static_cast<double>(tap + 1 - reach);
      const int64_t index = indices.mutable_values<int64_t>()[2 * reach * i + tap] = axis.clamped(at);
      sum += row[tap] = method.excludes_outside && static_cast<double>(index) != at
                            ? 0
                            : filter(method, (at - centre) * narrowing);
    }
    for (double& weight : row) weight /= sum != 0 ? sum : 1;
  }
  return b.emit(Op::kResample, {x, b.constant(indices), b.constant(convert(weights, b.dtype(x)))},
                ir::AlongAxis{number});
}

Value resize(Builder& b, Value x, const std::vector<Axis>& axes, const Method& method, double beyond = 0) {
  const DType dtype = b.dtype(x);
  const bool rounds = method.mode != "nearest" && !is_float(dtype);
  if (method.mode != "nearest" && dtype != DType::kFloat64) x = b.cast(x, DType::kFloat32);
  for (int64_t i = std::ssize(axes) - 1; i >= 0; --i) {
    const Axis& axis = axes[i];
    if (axis.from == axis.to && axis.scale == 1 && axis.start == 0 && axis.end == 1) continue;
    x = resize_axis(b, x, i, axis, method);
    if (method.mapping != "tf_crop_and_resize") continue;
    std::vector<bool> inside;
    for (int64_t k = 0; k < axis.to; ++k) {
      const float at = axis.source_of(k, method.mapping);
      inside.push_back(at >= 0 && at <= static_cast<float>(axis.from - 1));
    }
    x = b.select(along(b, b.constant(Tensor::of(inside)), i, b.rank(x)), x, b.scalar_like(x, beyond));
  }
  if (rounds)
    x = b.clamp(b.unary(Op::kRound, x), static_cast<float>(range_of(dtype).first),
                static_cast<float>(range_of(dtype).second));
  return b.cast(x, dtype);
}

std::vector<Axis> unchanged(const Shape& shape) {
  std::vector<Axis> axes;
  for (const int64_t size : shape) axes.push_back({size, size});
  return axes;
}

void apply_scales(std::vector<Axis>& axes, const Axes& chosen, const std::vector<double>& scales) {
  if (scales.size() != chosen.size())
    fail<ShapeError>("it needs a scale or a size for each of ", chosen.size(), " axes, but got scales ",
                     scales);
  for (size_t i = 0; i < chosen.size(); ++i) {
    Axis& axis = axes[chosen[i]];
    axis.scale = static_cast<float>(scales[i]);
    const float size = axis.scale * static_cast<float>(axis.from);
    if (!(axis.scale > 0 && size < kMaxElements)) fail<ShapeError>("scales ", scales, " are out of range");
    axis.to = axis.scale == 1 ? axis.from : static_cast<int64_t>(size);
    // A scale of so few bits, such as 0.75, is meant as it stands.
    axis.numerator = axis.scale;
    axis.denominator = std::fmod(axis.scale, 0x1p-10F) == 0 ? 1 : 0;
  }
}

void apply_sizes(std::vector<Axis>& axes, const Axes& chosen, const Shape& sizes, std::string_view policy) {
  if (sizes.size() != chosen.size())
    fail<ShapeError>("sizes ", sizes, " do not fit ", chosen.size(), " axes");
  checked_size(sizes);
  for (size_t i = 0; i < chosen.size(); ++i) {
    Axis& axis = axes[chosen[i]];
    axis.to = sizes[i];
    if (axis.from == 0) continue;
    axis.scale = static_cast<float>(axis.to) / static_cast<float>(axis.from);
    axis.numerator = static_cast<double>(axis.to);
    axis.denominator = static_cast<double>(axis.from);
  }
  if (policy == "stretch" || chosen.empty()) return;
  const auto scale_of = [&](int64_t i) { return axes[i].scale; };
  const Axis leading = axes[policy == "not_larger" ? std::ranges::min(chosen, {}, scale_of)
                                                   : std::ranges::max(chosen, {}, scale_of)];
  for (const int64_t i : chosen) {
    const int64_t from = axes[i].from;
    axes[i] = leading;
    axes[i].from = from;
    axes[i].to = std::llround(std::min(leading.scale * static_cast<float>(from), 0x1p60F));
  }
}

// Upsample, and Resize in opset 10.
Values lower_upsample(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  std::vector<Axis> axes = unchanged(b.shape(x));
  apply_scales(axes, axis_range(0, b.rank(x)), node.has(1) ? node.numbers_in(1) : node.numbers("scales"));
  const bool is_nearest = node.choice("mode", {"nearest", "linear", "bilinear"}) == "nearest";
  return {resize(b, x, axes, {is_nearest ? "nearest" : "linear", "asymmetric", "toward_kept"})};
}

Values lower_resize(Builder& b, const NodeContext& node) {
  const Value x = node.input(0);
  const Method method = {
      node.choice("mode", {"nearest", "linear", "cubic"}),
      node.choice("coordinate_transformation_mode",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                   "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      node.flag("antialias"),
      node.flag("exclude_outside"),
      node.number("cubic_coeff_a", -0.75)};
  const auto is_given = [&](size_t i) { return node.has(i) && b.type(node.input(i)).size() > 0; };
  const Axes chosen = wrap_axes(node.integers("axes", axis_range(0, b.rank(x))), b.rank(x));
  std::vector<Axis> axes = unchanged(b.shape(x));
  if (is_given(3)) {
    apply_sizes(axes, chosen, node.integers_in(3),
                node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}));
  } else {
    apply_scales(axes, chosen, is_given(2) ? node.numbers_in(2) : std::vector<double>());
  }
  if (method.mapping == "tf_crop_and_resize" && is_given(1)) {
    const std::vector<double> box = node.numbers_in(1);
    if (box.size() != 2 * chosen.size())
      fail<ShapeError>("roi ", box, " needs two values for each of ", chosen.size(), " axes");
    for (size_t i = 0; i < chosen.size(); ++i)
      axes[chosen[i]].start = static_cast<float>(box[i]),
      axes[chosen[i]].end = static_cast<float>(box[i + chosen.size()]);
  }
  return {resize(b, x, axes, method, node.number("extrapolation_value", 0))};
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
