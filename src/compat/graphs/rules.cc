// What each of the Graph Engine's operators is in ONNX's.
#include <algorithm>
#include <cmath>

#include "compat/graphs/tensors.h"
#include "compat/graphs/translate.h"

namespace hr::compat {
namespace {

using Ints = std::vector<int64_t>;

Attribute flag(bool value) { return int64_t{value}; }

Value with_number(Call& c, const char* type, const Value& x, double number) {
  return c.op(type, {x, x.constant_like(number)});
}

Value scaled(Call& c, const Value& x, double factor) {
  return factor == 1 ? x : with_number(c, "Mul", x, factor);
}

Value scaled_and_shifted(Call& c) {
  const Value x = scaled(c, c["x"], c.get<float>("scale"));
  return c.get<float>("shift") == 0 ? x : with_number(c, "Add", x, c.get<float>("shift"));
}

double log_of_base(const Call& c) {
  const float base = c.get<float>("base");
  if (base != -1 && !(base > 0))
    fail<ModelError>("its base is ", base, ", but must be positive, or -1 for e");
  return base == -1 ? 1 : std::log(base);
}

Value as_int64(Call& c, const Value& x) {
  return c.op("Cast", {x}, {{"to", int64_t{onnx_code_of(DType::kInt64)}}});
}

Value as_list(Call& c, const Value& x) { return c.op("Reshape", {as_int64(c, x), c.integers({-1})}); }

Value transposed(Call& c, const Value& x, const Ints& order) {
  return c.op("Transpose", {x}, {{"perm", order}});
}

bool is_channels_last(const Call& c) {
  if (const ge::Format format = c.format("x", false); !c.is_set("data_format") && format != ge::FORMAT_ND)
    return format == ge::FORMAT_NHWC;
  const std::string format = c.text("data_format");
  if (format != "NHWC" && format != "NCHW")
    fail<ModelError>("its data_format is ", quote(format), ", but must be \"NHWC\" or \"NCHW\"");
  return format == "NHWC";
}

const Ints& four(const Call& c, const std::string& attribute) {
  const Ints& values = c.get<Ints>(attribute);
  if (values.size() != 4) fail<ModelError>(quote(attribute), " is ", values, ", but must have four values");
  return values;
}

// The height and the width, from four values in the data's order.
Ints spatial(const Call& c, const std::string& attribute) {
  const Ints& values = four(c, attribute);
  const bool is_last = is_channels_last(c);
  if (values[0] != 1 || values[is_last ? 3 : 1] != 1)
    fail<ModelError>(quote(attribute), " is ", values, ", but must be 1 for N and C of ",
                     is_last ? "NHWC" : "NCHW");
  return {values[is_last ? 1 : 2], values[is_last ? 2 : 3]};
}

void set_padding(const Call& c, const std::string& mode, Attributes& attributes) {
  if (mode == "SAME") {
    attributes["auto_pad"] = "SAME_UPPER";
  } else if (mode == "CALCULATED" && c.knows("pads")) {
    const Ints& pads = four(c, "pads");
    attributes["pads"] = Ints{pads[0], pads[2], pads[1], pads[3]};
  } else if (mode != "VALID") {
    fail<ModelError>("its padding is ", quote(mode), ", but must be \"SAME\" or \"VALID\"",
                     c.knows("pads") ? " or \"CALCULATED\"" : "");
  }
}

// The layout pass removes these transposes again.
Value on_images(Call& c, const std::string& type, std::vector<Value> inputs, const Attributes& attributes) {
  if (!is_channels_last(c)) return c.op(type, inputs, attributes);
  inputs[0] = transposed(c, inputs[0], {0, 3, 1, 2});
  return transposed(c, c.op(type, inputs, attributes), {0, 2, 3, 1});
}

Value convolve(Call& c) {
  if (c.has("offset_w") || c.get<int64_t>("offset_x") != 0)
    fail<ModelError>("offset_w and offset_x, which serve quantised filters, are not supported");
  Attributes attributes = {{"strides", spatial(c, "strides")},
                           {"dilations", spatial(c, "dilations")},
                           {"group", c.get<int64_t>("groups")}};
  set_padding(c, four(c, "pads") == Ints(4, -1) ? "SAME" : "CALCULATED", attributes);
  ge::Format format = c.format("filter", true);
  if (format == ge::FORMAT_ND) format = is_channels_last(c) ? ge::FORMAT_HWCN : ge::FORMAT_NCHW;
  std::vector<Value> inputs = c.inputs();
  if (format != ge::FORMAT_NCHW)
    inputs[1] = transposed(c, inputs[1], format == ge::FORMAT_HWCN ? Ints{3, 2, 0, 1} : Ints{0, 3, 1, 2});
  return on_images(c, "Conv", inputs, attributes);
}

Value pool(Call& c) {
  const std::string type = c.type().starts_with("Max") ? "MaxPool" : "AveragePool";
  if (c.knows("global_pooling") && c.get<bool>("global_pooling"))
    return on_images(c, "Global" + type, {c["x"]}, {});
  Attributes attributes = {{"kernel_shape", spatial(c, "ksize")}, {"strides", spatial(c, "strides")}};
  set_padding(c, c.text(c.knows("pads") ? "padding_mode" : "padding"), attributes);
  if (attributes.contains("pads")) attributes["ceil_mode"] = flag(c.get<bool>("ceil_mode"));
  if (c.knows("exclusive")) attributes["count_include_pad"] = flag(!c.get<bool>("exclusive"));
  return on_images(c, type, {c["x"]}, attributes);
}

Value add_bias(Call& c) {
  if (is_channels_last(c)) return c.op("Add", c.inputs());
  // [-1, 1, ...], with a 1 for each axis after the channels.
  const Value count = c.op("Shape", {c.op("Shape", {c["x"]}, {{"start", int64_t{2}}})});
  const Value ones = c.op("ConstantOfShape", {count}, {{"value", Tensor::of(Ints{1})}});
  return c.op("Add", {c["x"], c.op("Reshape", {c["bias"], c.op("Concat", {c.integers({-1}), ones},
                                                               {{"axis", int64_t{0}}})})});
}

Value multiply(Call& c) {
  const auto factor = [&](const std::string& name) {
    const bool is_turned = c.get<bool>((c.knows("adj_x1") ? "adj_" : "transpose_") + name);
    return is_turned ? c.op("Einsum", {c[name]}, {{"equation", "...ij->...ji"}}) : c[name];
  };
  const Value product = c.op("MatMul", {factor("x1"), factor("x2")});
  return c.has("bias") ? c.op("Add", {product, c["bias"]}) : product;
}

Value reduce(Call& c) {
  const bool has_input = c.has("axes");
  return c.op(has_input ? c.type() : c.type().substr(0, c.type().size() - 1),
              {c["x"], has_input ? as_list(c, c["axes"]) : c.integers(c.get<Ints>("axes"))},
              {{"keepdims", flag(c.get<bool>("keep_dims"))},
               {"noop_with_empty_axes", flag(has_input && c.get<bool>("noop_with_empty_axes"))}});
}

Value softmax(Call& c) {
  const Ints& axes = c.get<Ints>("axes");
  const Value x = c.inputs()[0];
  const bool is_log = c.type().starts_with("Log");
  if (axes.size() == 1) return c.op(is_log ? "LogSoftmax" : "Softmax", {x}, {{"axis", axes[0]}});
  const Value shifted = c.op("Sub", {x, c.op("ReduceMax", {x, c.integers(axes)})});
  const Value logs = c.op("Sub", {shifted, c.op("ReduceLogSumExp", {shifted, c.integers(axes)})});
  return is_log ? logs : c.op("Exp", {logs});
}

// The new shape takes the place of `num_axes` axes from `axis` on.
Value reshape(Call& c) {
  const int64_t axis = c.get<int64_t>("axis"), count = c.get<int64_t>("num_axes");
  if (count < -1 || count > INT32_MAX || axis > INT32_MAX)
    fail<ModelError>("its axis ", axis, " or its num_axes ", count, " is out of range");
  const auto boundary = [&](int64_t offset) {
    return axis >= 0 ? axis + offset : axis + offset + 1 < 0 ? axis + offset + 1 : INT32_MAX;
  };
  std::vector<Value> parts = {c.op("Shape", {c["x"]}, {{"end", boundary(0)}}), as_int64(c, c["shape"])};
  if (count >= 0) parts.push_back(c.op("Shape", {c["x"]}, {{"start", boundary(count)}}));
  return c.op("Reshape", {c["x"], c.op("Concat", parts, {{"axis", int64_t{0}}})});
}

std::vector<Value> counted(const Call& c) {
  std::vector<Value> values = c.inputs();
  if (c.has("concat_dim")) values.pop_back();
  if (values.empty()) fail<ModelError>("it has no inputs; call create_dynamic_input_x");
  if (c.is_set("N") && c.get<int64_t>("N") != std::ssize(values))
    fail<ModelError>("its N is ", c.get<int64_t>("N"), ", but it has ", count_of(values.size(), "input"));
  return values;
}

Value add_all(Call& c) {
  const std::vector<Value> terms = counted(c);
  Value sum = terms[0];
  for (const Value& term : std::span(terms).subspan(1)) sum = c.op("Add", {sum, term});
  return sum;
}

Value concatenate(Call& c) {
  const Ints axis = c.has("concat_dim") ? c.constant("concat_dim") : Ints{c.get<int64_t>("concat_dim")};
  if (axis.size() != 1) fail<ModelError>("its concat_dim must be one number");
  return c.op("Concat", counted(c), {{"axis", axis[0]}});
}

Value elu(Call& c) {
  const Value x = c["x"], negative = c.op("Elu", {scaled(c, x, c.get<float>("input_scale"))},
                                          {{"alpha", double{c.get<float>("alpha")}}});
  const Value both = c.get<float>("input_scale") == 1
                         ? negative
                         : c.op("Where", {with_number(c, "Greater", x, 0), x, negative});
  return scaled(c, both, c.get<float>("scale"));
}

Value square(Call& c, const Value& x) { return c.op("Mul", {x, x}); }

struct Rule {
  /// With a space on both sides of each.
  std::string_view types;
  Value (*apply)(Call&);
};

constexpr Rule kRules[] = {
    {" Conv2D ", convolve},
    {" MaxPool AvgPool MaxPoolV3 AvgPoolV2 ", pool},
    {" BiasAdd ", add_bias},
    {" MatMul MatMulV2 BatchMatMul BatchMatMulV2 ", multiply},
    {" ReduceSum ReduceSumD ReduceMean ReduceMeanD ReduceMax ReduceMaxD ReduceMin ReduceMinD ", reduce},
    {" SoftmaxV2 LogSoftmaxV2 ", softmax},
    {" Reshape ", reshape},
    {" AddN ", add_all},
    {" ConcatD ConcatV2 ", concatenate},
    {" Elu ", elu},
    {" Adds Muls ",
     [](Call& c) {
       return with_number(c, c.type() == "Adds" ? "Add" : "Mul", c["x"], c.get<float>("value"));
     }},
    {" Square ", [](Call& c) { return square(c, c["x"]); }},
    {" SquaredDifference ", [](Call& c) { return square(c, c.op("Sub", c.inputs())); }},
    {" Rsqrt ", [](Call& c) { return c.op("Reciprocal", {c.op("Sqrt", {c["x"]})}); }},
    {" Exp ", [](Call& c) { return c.op("Exp", {scaled(c, scaled_and_shifted(c), log_of_base(c))}); }},
    {" Log ", [](Call& c) { return scaled(c, c.op("Log", {scaled_and_shifted(c)}), 1 / log_of_base(c)); }},
    {" ClipByValue ",
     [](Call& c) {
       return c.op("Max", {c.op("Min", {c["x"], c["clip_value_max"]}), c["clip_value_min"]});
     }},
    {" Cast ",
     [](Call& c) {
       return c.op("Cast", {c["x"]}, {{"to", int64_t{onnx_code_of(dtype_from(c.get<int64_t>("dst_type")))}}});
     }},
    {" Relu6 ",
     [](Call& c) {
       return c.op("Clip", {c["x"], c["x"].constant_like(0), c["x"].constant_like(6)});
     }},
    {" LeakyRelu ",
     [](Call& c) {
       return c.op("LeakyRelu", {c["x"]}, {{"alpha", double{c.get<float>("negative_slope")}}});
     }},
    {" HardSigmoid ",
     [](Call& c) {
       return c.op("HardSigmoid", c.inputs(),
                   {{"alpha", double{c.get<float>("alpha")}}, {"beta", double{c.get<float>("beta")}}});
     }},
    {" Swish ",
     [](Call& c) {
       return c.op("Mul", {c["x"], c.op("Sigmoid", {scaled(c, c["x"], c.get<float>("scale"))})});
     }},
    {" Flatten ",
     [](Call& c) {
       return c.op("Flatten", {c["x"]}, {{"axis", c.get<int64_t>("axis")}});
     }},
    {" Transpose TransposeD ",
     [](Call& c) { return transposed(c, c["x"], c.has("perm") ? c.constant("perm") : c.get<Ints>("perm")); }},
};

// Any other has no attributes, and the same name in ONNX unless it is listed here.
constexpr std::pair<std::string_view, const char*> kOtherNames[] = {{"AddV2", "Add"},
                                                                    {"RealDiv", "Div"},
                                                                    {"Maximum", "Max"},
                                                                    {"Minimum", "Min"},
                                                                    {"GreaterEqual", "GreaterOrEqual"},
                                                                    {"LessEqual", "LessOrEqual"},
                                                                    {"SelectV2", "Where"}};

}  // namespace

Value apply_rule(Call& call) {
  for (const Rule& rule : kRules) {
    if (rule.types.find(" " + call.type() + " ") != std::string_view::npos) return rule.apply(call);
  }
  for (const auto& [theirs, ours] : kOtherNames) {
    if (theirs == call.type()) return call.op(ours, call.inputs());
  }
  return call.op(call.type(), call.inputs());
}

}  // namespace hr::compat
