#include <algorithm>
#include <initializer_list>

#include "graph/graph_builder.h"

namespace hr {

static DType dtype_in_attributes(const NodeDef& node) {
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* tensor = std::get_if<Tensor>(&attribute)) return tensor->dtype();
    if (name.starts_with("value_int")) return DType::kInt64;
    const auto* code = std::get_if<int64_t>(&attribute);
    if (name == "to" && code != nullptr) return dtype_from_onnx(*code).value_or(DType::kFloat32);
  }
  return DType::kFloat32;
}

DType result_dtype(const NodeDef& node, const std::vector<Value>& inputs, size_t output) {
  const auto is = [&](std::initializer_list<std::string_view> ops) {
    return std::ranges::count(ops, node.op) > 0;
  };
  if (is({"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}))
    return DType::kBool;
  if (is({"Shape", "Size", "ArgMax", "ArgMin"})) return DType::kInt64;
  if (is({"Cast", "Constant", "ConstantOfShape"}) || inputs.empty()) return dtype_in_attributes(node);
  if (is({"Where", "CastLike"})) return inputs.back().dtype();
  if (output > 0 && is({"Dropout"})) return DType::kBool;
  if (output > 0 && is({"LayerNormalization"})) return DType::kFloat32;
  return inputs[0].dtype();
}

}  // namespace hr
