#include "compat/graphs/rules.h"

#include <cmath>
#include <span>
#include <string_view>
#include <utility>

#include "compat/graphs/tensors.h"

namespace hr::compat {
namespace {

using Ints = std::vector<int64_t>;

// ONNX has no boolean attributes, and its float ones are doubles here.
Attribute flag(bool value) { return int64_t{value}; }
Attribute float_attribute(const RuleContext& c, const std::string& name) {
  return double{c.get<float>(name)};
}

Value with_scalar(RuleContext& c, const char* type, const Value& x, double scalar) {
  return c.op(type, {x, x.constant_like(scalar)});
}

Value scaled(RuleContext& c, const Value& x, double factor) {
  return factor == 1 ? x : with_scalar(c, "Mul", x, factor);
}

Value cast_to(RuleContext& c, const Value& x, DType dtype) {
  return c.op("Cast", {x}, {{"to", int64_t{onnx_code_of(dtype)}}});
}

Value transposed(RuleContext& c, const Value& x, const Ints& order) {
  return c.op("Transpose", {x}, {{"perm", order}});
}

Value concatenated(RuleContext& c, const std::vector<Value>& parts, int64_t axis) {
  return c.op("Concat", parts, {{"axis", axis}});
}

// Element-wise operators.

Value add_scalar(RuleContext& c) { return with_scalar(c, "Add", c.input("x"), c.get<float>("value")); }
Value multiply_by_scalar(RuleContext& c) {
  return with_scalar(c, "Mul", c.input("x"), c.get<float>("value"));
}
Value square(RuleContext& c) { return c.op("Mul", {c.input("x"), c.input("x")}); }
Value rsqrt(RuleContext& c) { return c.op("Reciprocal", {c.op("Sqrt", {c.input("x")})}); }
Value cast(RuleContext& c) { return cast_to(c, c.input("x"), dtype_from_code(c.get<int64_t>("dst_type"))); }

Value squared_difference(RuleContext& c) {
  const Value difference = c.op("Sub", c.inputs());
  return c.op("Mul", {difference, difference});
}

// Exp and Log are of `scale * x + shift`, and have a base.
Value scaled_and_shifted(RuleContext& c) {
  const Value x = scaled(c, c.input("x"), c.get<float>("scale"));
  const float shift = c.get<float>("shift");
  return shift == 0 ? x : with_scalar(c, "Add", x, shift);
}

double log_of_base(const RuleContext& c) {
  const float base = c.get<float>("base");
  if (base == -1) return 1;
  if (!(base > 0)) fail<ModelError>("its base is ", base, ", but must be positive, or -1 for e");
  return std::log(base);
}

Value exponential(RuleContext& c) {
  const Value exponent = scaled(c, scaled_and_shifted(c), log_of_base(c));
  return c.op("Exp", {exponent});
}

Value logarithm(RuleContext& c) {
  const Value natural = c.op("Log", {scaled_and_shifted(c)});
  return scaled(c, natural, 1 / log_of_base(c));
}

Value clip_by_value(RuleContext& c) {
  const Value capped = c.op("Min", {c.input("x"), c.input("clip_value_max")});
  return c.op("Max", {capped, c.input("clip_value_min")});
}

// Activations.

Value relu6(RuleContext& c) {
  const Value& x = c.input("x");
  return c.op("Clip", {x, x.constant_like(0), x.constant_like(6)});
}

Value leaky_relu(RuleContext& c) {
  return c.op("LeakyRelu", c.inputs(), {{"alpha", float_attribute(c, "negative_slope")}});
}

Value hard_sigmoid(RuleContext& c) {
  return c.op("HardSigmoid", c.inputs(),
              {{"alpha", float_attribute(c, "alpha")}, {"beta", float_attribute(c, "beta")}});
}

Value swish(RuleContext& c) {
  const Value& x = c.input("x");
  const Value gate = c.op("Sigmoid", {scaled(c, x, c.get<float>("scale"))});
  return c.op("Mul", {x, gate});
}

// `input_scale` applies only to negative values.
Value elu(RuleContext& c) {
  const Value& x = c.input("x");
  const float input_scale = c.get<float>("input_scale");
  Value result = c.op("Elu", {scaled(c, x, input_scale)}, {{"alpha", float_attribute(c, "alpha")}});
  if (input_scale != 1) result = c.op("Where", {with_scalar(c, "Greater", x, 0), x, result});
  return scaled(c, result, c.get<float>("scale"));
}

// ONNX's softmax has only one axis.
Value softmax(RuleContext& c) {
  const Ints& axes = c.get<Ints>("axes");
  const Value x = c.inputs()[0];
  const bool is_log = c.type().starts_with("Log");
  if (axes.size() == 1) return c.op(is_log ? "LogSoftmax" : "Softmax", {x}, {{"axis", axes[0]}});
  const Value shifted = c.op("Sub", {x, c.op("ReduceMax", {x, c.integers(axes)})});
  const Value logs = c.op("Sub", {shifted, c.op("ReduceLogSumExp", {shifted, c.integers(axes)})});
  return is_log ? logs : c.op("Exp", {logs});
}

// Convolution and pooling.

bool is_channels_last(const RuleContext& c) {
  const ge::Format described = c.input_format("x");
  if (!c.is_set("data_format") && described != ge::FORMAT_ND) return described == ge::FORMAT_NHWC;
  const std::string format = c.get_text("data_format");
  if (format != "NHWC" && format != "NCHW")
    fail<ModelError>("its data_format is ", quote(format), ", but must be \"NHWC\" or \"NCHW\"");
  return format == "NHWC";
}

const Ints& four_values(const RuleContext& c, const std::string& attribute) {
  const Ints& values = c.get<Ints>(attribute);
  if (values.size() != 4) fail<ModelError>(quote(attribute), " is ", values, ", but must have four values");
  return values;
}

// From four values in the data's order.
Ints height_and_width(const RuleContext& c, const std::string& attribute) {
  const Ints& values = four_values(c, attribute);
  const bool is_nhwc = is_channels_last(c);
  const size_t channel_axis = is_nhwc ? 3 : 1;
  const size_t height_axis = is_nhwc ? 1 : 2;
  if (values[0] != 1 || values[channel_axis] != 1)
    fail<ModelError>(quote(attribute), " is ", values, ", but must be 1 for N and C of ",
                     is_nhwc ? "NHWC" : "NCHW");
  return {values[height_axis], values[height_axis + 1]};
}

void set_padding(const RuleContext& c, const std::string& mode, Attributes& attributes) {
  const bool has_pads = c.has_attribute("pads");
  if (mode == "SAME") {
    attributes["auto_pad"] = "SAME_UPPER";
  } else if (mode == "CALCULATED" && has_pads) {
    // From top, bottom, left and right, to the beginnings and then the ends.
    const Ints& pads = four_values(c, "pads");
    attributes["pads"] = Ints{pads[0], pads[2], pads[1], pads[3]};
  } else if (mode != "VALID") {
    fail<ModelError>("its padding is ", quote(mode), ", but must be \"SAME\" or \"VALID\"",
                     has_pads ? " or \"CALCULATED\"" : "");
  }
}

// ONNX's images are NCHW. The layout pass removes these transposes again.
Value image_op(RuleContext& c, const std::string& type, std::vector<Value> inputs,
               const Attributes& attributes) {
  if (!is_channels_last(c)) return c.op(type, inputs, attributes);
  inputs[0] = transposed(c, inputs[0], {0, 3, 1, 2});
  return transposed(c, c.op(type, inputs, attributes), {0, 2, 3, 1});
}

Value filter_as_nchw(RuleContext& c) {
  ge::Format format = c.input_format("filter");
  if (format == ge::FORMAT_ND) format = c.producer_format("filter");
  if (format == ge::FORMAT_ND) format = is_channels_last(c) ? ge::FORMAT_HWCN : ge::FORMAT_NCHW;
  const Value& filter = c.input("filter");
  if (format == ge::FORMAT_NCHW) return filter;
  return transposed(c, filter, format == ge::FORMAT_HWCN ? Ints{3, 2, 0, 1} : Ints{0, 3, 1, 2});
}

Value conv2d(RuleContext& c) {
  if (c.has_input("offset_w") || c.get<int64_t>("offset_x") != 0)
    fail<ModelError>("offset_w and offset_x, which serve quantised filters, are not supported");
  Attributes attributes = {{"strides", height_and_width(c, "strides")},
                           {"dilations", height_and_width(c, "dilations")},
                           {"group", c.get<int64_t>("groups")}};
  const bool is_same = four_values(c, "pads") == Ints{-1, -1, -1, -1};
  set_padding(c, is_same ? "SAME" : "CALCULATED", attributes);
  std::vector<Value> inputs = c.inputs();
  inputs[1] = filter_as_nchw(c);
  return image_op(c, "Conv", inputs, attributes);
}

// MaxPool and AvgPool have fewer attributes than their later versions.
Value pool(RuleContext& c) {
  const std::string type = c.type().starts_with("Max") ? "MaxPool" : "AveragePool";
  if (c.has_attribute("global_pooling") && c.get<bool>("global_pooling"))
    return image_op(c, "Global" + type, {c.input("x")}, {});
  Attributes attributes = {{"kernel_shape", height_and_width(c, "ksize")},
                           {"strides", height_and_width(c, "strides")}};
  set_padding(c, c.get_text(c.has_attribute("pads") ? "padding_mode" : "padding"), attributes);
  if (attributes.contains("pads")) attributes["ceil_mode"] = flag(c.get<bool>("ceil_mode"));
  if (c.has_attribute("exclusive")) attributes["count_include_pad"] = flag(!c.get<bool>("exclusive"));
  return image_op(c, type, {c.input("x")}, attributes);
}

Value bias_add(RuleContext& c) {
  if (is_channels_last(c)) return c.op("Add", c.inputs());
  // The bias gets the shape [-1, 1, ...], with a 1 for each axis after the channels.
  const Value spatial_shape = c.op("Shape", {c.input("x")}, {{"start", int64_t{2}}});
  const Value spatial_rank = c.op("Shape", {spatial_shape});
  const Value ones = c.op("ConstantOfShape", {spatial_rank}, {{"value", Tensor::of(Ints{1})}});
  const Value shape = concatenated(c, {c.integers({-1}), ones}, 0);
  const Value bias = c.op("Reshape", {c.input("bias"), shape});
  return c.op("Add", {c.input("x"), bias});
}

// Products and reductions.

// Einsum swaps the last two axes whatever the rank.
Value matmul_operand(RuleContext& c, const std::string& name) {
  const std::string prefix = c.has_attribute("adj_x1") ? "adj_" : "transpose_";
  if (!c.get<bool>(prefix + name)) return c.input(name);
  return c.op("Einsum", {c.input(name)}, {{"equation", "...ij->...ji"}});
}

Value matmul(RuleContext& c) {
  const Value product = c.op("MatMul", {matmul_operand(c, "x1"), matmul_operand(c, "x2")});
  return c.has_input("bias") ? c.op("Add", {product, c.input("bias")}) : product;
}

Value reduce_by_input(RuleContext& c) {
  const Value axes = c.op("Reshape", {cast_to(c, c.input("axes"), DType::kInt64), c.integers({-1})});
  return c.op(c.type(), {c.input("x"), axes},
              {{"keepdims", flag(c.get<bool>("keep_dims"))},
               {"noop_with_empty_axes", flag(c.get<bool>("noop_with_empty_axes"))}});
}

Value reduce_by_attribute(RuleContext& c) {
  const std::string type_without_d = c.type().substr(0, c.type().size() - 1);
  return c.op(type_without_d, {c.input("x"), c.integers(c.get<Ints>("axes"))},
              {{"keepdims", flag(c.get<bool>("keep_dims"))}, {"noop_with_empty_axes", flag(false)}});
}

// Operators that move data, or have a dynamic input.

// The place `offset` axes after `axis`, as ONNX's Shape counts. Reshape's -1 is the place after the last
// axis.
int64_t shape_boundary(int64_t axis, int64_t offset) {
  if (axis >= 0) return axis + offset;
  const int64_t from_end = axis + offset + 1;
  return from_end < 0 ? from_end : INT32_MAX;
}

// The new shape takes the place of `num_axes` axes from `axis` on, or of all the rest if that is -1.
Value reshape(RuleContext& c) {
  const Value& x = c.input("x");
  const int64_t axis = c.get<int64_t>("axis");
  const int64_t count = c.get<int64_t>("num_axes");
  if (count < -1 || count > INT32_MAX || axis > INT32_MAX)
    fail<ModelError>("its axis ", axis, " or its num_axes ", count, " is out of range");
  std::vector<Value> parts;
  parts.push_back(c.op("Shape", {x}, {{"end", shape_boundary(axis, 0)}}));
  parts.push_back(cast_to(c, c.input("shape"), DType::kInt64));
  if (count >= 0) parts.push_back(c.op("Shape", {x}, {{"start", shape_boundary(axis, count)}}));
  return c.op("Reshape", {x, concatenated(c, parts, 0)});
}

Value flatten(RuleContext& c) { return c.op("Flatten", c.inputs(), {{"axis", c.get<int64_t>("axis")}}); }

Value transpose(RuleContext& c) {
  return transposed(c, c.input("x"), c.has_input("perm") ? c.constant_input("perm") : c.get<Ints>("perm"));
}

std::vector<Value> dynamic_inputs(const RuleContext& c) {
  std::vector<Value> values = c.inputs();
  if (c.has_input("concat_dim")) values.pop_back();
  if (values.empty()) fail<ModelError>("it has no inputs; call create_dynamic_input_x");
  if (c.is_set("N") && c.get<int64_t>("N") != std::ssize(values))
    fail<ModelError>("its N is ", c.get<int64_t>("N"), ", but it has ", count_of(values.size(), "input"));
  return values;
}

Value add_n(RuleContext& c) {
  const std::vector<Value> terms = dynamic_inputs(c);
  Value sum = terms[0];
  for (const Value& term : std::span(terms).subspan(1)) sum = c.op("Add", {sum, term});
  return sum;
}

Value concat(RuleContext& c) {
  const Ints axis =
      c.has_input("concat_dim") ? c.constant_input("concat_dim") : Ints{c.get<int64_t>("concat_dim")};
  if (axis.size() != 1) fail<ModelError>("its concat_dim must be one number");
  return concatenated(c, dynamic_inputs(c), axis[0]);
}

struct Rule {
  std::string_view type;
  Value (*apply)(RuleContext&);
};

constexpr Rule kRules[] = {
    {"AddN", add_n},
    {"Adds", add_scalar},
    {"AvgPool", pool},
    {"AvgPoolV2", pool},
    {"BatchMatMul", matmul},
    {"BatchMatMulV2", matmul},
    {"BiasAdd", bias_add},
    {"Cast", cast},
    {"ClipByValue", clip_by_value},
    {"ConcatD", concat},
    {"ConcatV2", concat},
    {"Conv2D", conv2d},
    {"Elu", elu},
    {"Exp", exponential},
    {"Flatten", flatten},
    {"HardSigmoid", hard_sigmoid},
    {"LeakyRelu", leaky_relu},
    {"Log", logarithm},
    {"LogSoftmaxV2", softmax},
    {"MatMul", matmul},
    {"MatMulV2", matmul},
    {"MaxPool", pool},
    {"MaxPoolV3", pool},
    {"Muls", multiply_by_scalar},
    {"ReduceMax", reduce_by_input},
    {"ReduceMaxD", reduce_by_attribute},
    {"ReduceMean", reduce_by_input},
    {"ReduceMeanD", reduce_by_attribute},
    {"ReduceMin", reduce_by_input},
    {"ReduceMinD", reduce_by_attribute},
    {"ReduceSum", reduce_by_input},
    {"ReduceSumD", reduce_by_attribute},
    {"Relu6", relu6},
    {"Reshape", reshape},
    {"Rsqrt", rsqrt},
    {"SoftmaxV2", softmax},
    {"Square", square},
    {"SquaredDifference", squared_difference},
    {"Swish", swish},
    {"Transpose", transpose},
    {"TransposeD", transpose},
};

// Any operator without a rule has no attributes, and the same name in ONNX unless it is listed here.
constexpr std::pair<std::string_view, const char*> kOnnxNames[] = {
    {"AddV2", "Add"},
    {"GreaterEqual", "GreaterOrEqual"},
    {"LessEqual", "LessOrEqual"},
    {"Maximum", "Max"},
    {"Minimum", "Min"},
    {"RealDiv", "Div"},
    {"SelectV2", "Where"},
};

}  // namespace

Value apply_rule(RuleContext& context) {
  for (const Rule& rule : kRules) {
    if (rule.type == context.type()) return rule.apply(context);
  }
  for (const auto& [type, onnx_name] : kOnnxNames) {
    if (type == context.type()) return context.op(onnx_name, context.inputs());
  }
  return context.op(context.type(), context.inputs());
}

}  // namespace hr::compat
