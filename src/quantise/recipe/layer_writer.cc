#include "quantise/recipe/layer_writer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "lower/lowering.h"

namespace hr::quantise {

// Empty if there is nothing to add.
static Floats corrected_bias(const Layer& layer, const Codes& codes) {
  if (codes.bias_terms.empty()) return layer.bias;
  Floats bias = codes.bias_terms;
  for (size_t i = 0; i < layer.bias.size(); ++i) bias[i] += layer.bias[i];
  return bias;
}

const LayerWriter::CodeNames& LayerWriter::names_of(const Layer& layer, const Codes& codes) {
  const auto [entry, is_new] = stored_.try_emplace(&codes);
  CodeNames& names = entry->second;
  if (!is_new) return names;
  const std::string& name = layer.node->inputs[layer.weight_input];
  names.values = list_.constant(name + ".quantized", codes.values);
  const bool is_table = layer.kind == LayerKind::kTable;
  names.scales = list_.constant(name + ".scale",
                                is_table ? codes.scales.reshaped({codes.scales.size(), 1}) : codes.scales);
  // ONNX Runtime takes a layer for quantised only if it names its zero points.
  const bool needs_zeros = codes.block_size == 0 && !is_table;
  if (codes.zero_points || needs_zeros)
    names.zero_points = list_.constant(
        name + ".zero_point", codes.zero_points.value_or(Tensor::zeros(DType::kInt8, codes.scales.shape())));
  return names;
}

std::string LayerWriter::smoothed_input(const Layer& layer) {
  std::string value = list_.cast(layer.input(), layer.weights.dtype(), DType::kFloat32);
  const auto found = layer.is_nested ? activations_.end() : activations_.find(layer.input());
  if (found == activations_.end()) return value;
  const Smoothing& smoothing = found->second.smoothing;
  // A convolution's channels come before its spatial axes.
  Shape shape(layer.weights.shape().size() - 1, 1);
  shape[0] = layer.layout.channels();
  const auto apply = [&](const char* op, const Floats& operand, const char* noun) {
    if (!operand.empty())
      value = list_.op(op, {value, list_.constant(layer.input() + noun, Tensor::of(operand, shape))},
                       layer.input() + ".smoothed");
  };
  apply("Mul", smoothing.factors, ".factors");
  apply("Add", smoothing.terms, ".terms");
  return value;
}

std::string LayerWriter::add_rounding(const std::string& value, const Range& range) {
  const std::string scale = list_.constant(value + ".scale", Tensor::scalar(range.scale));
  const std::string zero_point = list_.constant(value + ".zero_point", Tensor::scalar(range.zero_point));
  const std::string bytes = list_.op("QuantizeLinear", {value, scale, zero_point}, value + ".quantized");
  return list_.op("DequantizeLinear", {bytes, scale, zero_point}, value + ".dequantized");
}

std::string LayerWriter::rounded(const std::string& value) {
  if (!quantised_.contains(value)) quantised_[value] = {add_rounding(value, activations_.at(value).range)};
  return quantised_.at(value)[0];
}

std::string LayerWriter::add_dequantising(const Layer& layer, Form form, const Codes& codes) {
  const CodeNames& names = names_of(layer, codes);
  const int64_t axis = layer.kind == LayerKind::kMatrix ? 1 : layer.layout.output_axis;
  const std::string name = layer.node->inputs[layer.weight_input] + ".dequantized";
  // ONNX Runtime fails on a DequantizeLinear of outer weights in a subgraph, and before a MatMul of floats it
  // rounds those too. OpenVINO fails on one before a recurrent layer. Both fold the spelled-out form.
  if (form != Form::kInt8 && (layer.is_nested || !is_op(*layer.node, {"Conv", "ConvTranspose"}))) {
    Shape along_axis(codes.values.shape().size() - axis, 1);
    along_axis[0] = -1;
    const std::string scales = list_.op(
        "Reshape", {names.scales, list_.constant(name + ".shape", Tensor::of(along_axis))}, name + ".scales");
    // OpenVINO would take a cast straight from int8 for a DequantizeLinear.
    const std::string integers = list_.cast(names.values, DType::kInt8, DType::kInt32);
    return list_.op("Mul", {list_.cast(integers, DType::kInt32, DType::kFloat32), scales}, name);
  }
  return list_.op("DequantizeLinear", {names.values, names.scales, names.zero_points}, name,
                  {{"axis", axis}});
}

std::string LayerWriter::dequantised_weights(const Layer& layer, const Codes& codes) {
  return list_.cast(add_dequantising(layer, Form::kInt8Weights, codes), DType::kFloat32,
                    layer.weights.dtype());
}

// It takes the layer's name.
std::string LayerWriter::add_main_node(const Layer& layer, NodeDef node) {
  std::string output = list_.outermost().unique_name(layer.output() + ".product");
  node.name = layer.node->name;
  node.outputs = {output};
  list_.add(std::move(node));
  return output;
}

std::string LayerWriter::add_bias(const Layer& layer, const std::string& value, const Floats& bias) {
  if (bias.empty()) return value;
  return list_.op("Add", {value, list_.constant(layer.output() + ".bias", Tensor::of(bias))},
                  layer.output() + ".sum");
}

// The layer's own operator, on other operands.
std::string LayerWriter::add_float_product(const Layer& layer, Names inputs) {
  NodeDef node = *layer.node;
  node.inputs = std::move(inputs);
  node.attributes.erase("transB");
  return add_main_node(layer, std::move(node));
}

std::string LayerWriter::add_outliers(const Layer& layer, const Codes& codes, const std::string& product) {
  if (!codes.outlier_weights) return product;
  const std::string name = layer.output() + ".outliers";
  const std::string input = list_.cast(layer.input(), layer.weights.dtype(), DType::kFloat32);
  const std::string channels =
      list_.constant(name + ".channels", Tensor::of(activations_.at(layer.input()).smoothing.outliers));
  const std::string outliers = list_.op("Gather", {input, channels}, name, {{"axis", -1}});
  const std::string term = list_.op(
      "MatMul", {outliers, list_.constant(name + ".weights", *codes.outlier_weights)}, name + ".product");
  return list_.op("Add", {product, term}, name + ".sum");
}

// Only the rows that are asked for are dequantised.
std::string LayerWriter::write_table(const Layer& layer, const Codes& codes) {
  const CodeNames& names = names_of(layer, codes);
  const std::string rows = add_main_node(layer, {.op = "Gather", .inputs = {names.values, layer.input()}});
  const std::string scales = list_.op("Gather", {names.scales, layer.input()}, layer.output() + ".scales");
  return list_.op("Mul", {list_.cast(rows, DType::kInt8, DType::kFloat32), scales}, layer.output() + ".rows");
}

std::string LayerWriter::write_blocks(const Layer& layer, const Codes& codes) {
  // It lets an engine round the input to int8 too, with a scale for each block.
  constexpr int64_t kInt8AccuracyLevel = 4;
  const CodeNames& names = names_of(layer, codes);
  NodeDef node = {.op = "MatMulNBits", .domain = std::string(lower::kMicrosoft)};
  node.inputs = {list_.cast(layer.input(), layer.weights.dtype(), DType::kFloat32), names.values,
                 names.scales};
  if (codes.zero_points) node.inputs.push_back(names.zero_points);
  node.attributes = {{"K", layer.layout.depth},
                     {"N", layer.layout.outputs},
                     {"bits", codes.bits},
                     {"block_size", codes.block_size},
                     {"accuracy_level", kInt8AccuracyLevel}};
  list_.outermost().graph().opsets.try_emplace(node.domain, 1);
  return add_bias(layer, add_main_node(layer, std::move(node)), layer.bias);
}

std::string LayerWriter::write_stored_bytes(const Layer& layer, const Codes& codes) {
  Names inputs = {list_.cast(layer.input(), layer.weights.dtype(), DType::kFloat32),
                  add_dequantising(layer, Form::kInt8Weights, codes)};
  if (!layer.bias.empty()) inputs.push_back(list_.constant(layer.output() + ".bias", Tensor::of(layer.bias)));
  return add_float_product(layer, std::move(inputs));
}

std::string LayerWriter::write_static(const Layer& layer, const Codes& codes) {
  const Range& range = activations_.at(layer.input()).range;
  if (!quantised_.contains(layer.input()))
    quantised_[layer.input()] = {add_rounding(smoothed_input(layer), range)};
  Names inputs = {quantised_.at(layer.input())[0], add_dequantising(layer, Form::kInt8, codes)};
  const Floats bias = corrected_bias(layer, codes);
  if (layer.node->op == "MatMul" || bias.empty())
    return add_bias(layer, add_float_product(layer, std::move(inputs)), bias);

  constexpr double kLargestStep = 1 << 30;
  Floats scales;
  std::vector<int32_t> steps;
  for (size_t i = 0; i < bias.size(); ++i) {
    scales.push_back(range.scale * codes.scales.values<float>()[i]);
    steps.push_back(static_cast<int32_t>(
        std::clamp(std::round(double{bias[i]} / scales[i]), -kLargestStep, kLargestStep)));
  }
  const std::string name = layer.output() + ".bias";
  const Names operands = {list_.constant(name + ".quantized", Tensor::of(steps)),
                          list_.constant(name + ".scale", Tensor::of(scales))};
  inputs.push_back(list_.op("DequantizeLinear", operands, name, {{"axis", 0}}));
  return add_float_product(layer, std::move(inputs));
}

std::string LayerWriter::write_dynamic(const Layer& layer, const Codes& codes) {
  enum Result : uint8_t { kBytes, kScale, kZeroPoint };
  Names& input = quantised_[layer.input()];
  if (input.empty()) {
    const std::string floats = smoothed_input(layer);
    for (const char* suffix : {".quantized", ".scale", ".zero_point"})
      input.push_back(list_.outermost().unique_name(layer.input() + suffix));
    list_.add({.op = "DynamicQuantizeLinear", .inputs = {floats}, .outputs = input});
  }
  const CodeNames& names = names_of(layer, codes);
  const std::string sums = add_main_node(
      layer,
      {.op = "MatMulInteger", .inputs = {input[kBytes], names.values, input[kZeroPoint], names.zero_points}});
  const std::string scales = list_.op("Mul", {input[kScale], names.scales}, layer.output() + ".scales");
  const std::string scaled =
      list_.op("Mul", {list_.cast(sums, DType::kInt32, DType::kFloat32), scales}, layer.output() + ".scaled");
  return add_bias(layer, scaled, corrected_bias(layer, codes));
}

std::string LayerWriter::write(const Layer& layer, Form form, const Codes& codes) {
  const auto write_floats = [&] {
    if (layer.kind == LayerKind::kTable) return write_table(layer, codes);
    if (codes.block_size > 0) return write_blocks(layer, codes);
    if (form != Form::kInt8) return write_stored_bytes(layer, codes);
    return add_outliers(layer, codes,
                        mode_ == Mode::kStatic ? write_static(layer, codes) : write_dynamic(layer, codes));
  };
  return list_.cast(write_floats(), DType::kFloat32, layer.weights.dtype());
}

}  // namespace hr::quantise
