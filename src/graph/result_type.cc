#include <algorithm>

#include "graph/graph_builder.h"

namespace hr {

static std::optional<DType> dtype_in_attributes(const NodeDef& node) {
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* tensor = std::get_if<Tensor>(&attribute)) return tensor->dtype();
    if (name.starts_with("value_int")) return DType::kInt64;
    const bool names_type = name == "to" || name == "dtype" || name == "output_dtype" ||
                            name == "output_datatype" || name == "output_type";
    if (const auto* code = std::get_if<int64_t>(&attribute); names_type && code != nullptr)
      return dtype_from_onnx(*code);
  }
  return std::nullopt;
}

TensorSpec result_type(const NodeDef& node, const std::vector<Value>& inputs, size_t output) {
  const auto is = [&](std::initializer_list<std::string_view> ops) {
    return std::ranges::count(ops, node.op) > 0;
  };
  const auto like = [&](size_t i, DType otherwise = DType::kFloat32) {
    return i < inputs.size() && !inputs[i].name().empty() ? inputs[i].dtype() : otherwise;
  };
  const auto dtype = [&] {
    if (is({"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf",
            "OptionalHasElement"}))
      return DType::kBool;
    if (is({"Shape", "Size", "ArgMax", "ArgMin", "NonZero", "NonMaxSuppression", "SequenceLength"}))
      return DType::kInt64;
    if (output > 0 && is({"TopK", "Unique", "MaxPool"})) return DType::kInt64;
    if (output > 0 && is({"Dropout"})) return DType::kBool;
    if (is({"DynamicQuantizeLinear"})) return output == 1 ? DType::kFloat32 : DType::kUInt8;
    if (output > 0 && is({"LayerNormalization"})) return DType::kFloat32;
    if (const std::optional<DType> named = dtype_in_attributes(node)) return *named;
    if (is({"MatMulInteger", "ConvInteger", "Multinomial"}) ||
        (output == 1 && is({"EmbedLayerNormalization"})))
      return DType::kInt32;
    if (is({"ConstantOfShape", "TfIdfVectorizer", "MelWeightMatrix", "MatMulIntegerToFloat", "QAttention"}) ||
        node.op.ends_with("Window"))
      return DType::kFloat32;
    if (is({"Unpack"})) return DType::kUInt8;
    if (is({"DequantizePacked"})) return DType::kFloat32;
    if (is({"QuantizeLinear"})) return like(2, DType::kUInt8);
    if (is({"QLinearConv", "QLinearMatMul", "QGemm"})) return like(is({"QGemm"}) ? 8 : 7);
    if (is({"Where", "CastLike", "DequantizeLinear", "QLinearConcat", "QLinearWhere"})) return like(1);
    return like(is({"OneHot", "EmbedLayerNormalization", "GatherBlockQuantized"}) ? 2 : 0);
  };
  if (!node.subgraphs.empty()) {
    const std::vector<TensorSpec>& made = node.subgraphs.begin()->second->outputs;
    const size_t index = is({"Loop"}) ? output + 1 : output;
    if (index < made.size())
      return {"", made[index].dtype, std::nullopt, made[index].is_sequence || is({"SequenceMap"})};
  }
  return {"", dtype(), std::nullopt,
          is({"SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SplitToSequence"})};
}

}  // namespace hr
