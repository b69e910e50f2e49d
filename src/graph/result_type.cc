// An output has the element type that an attribute names, or else that of the first input. The tables here
// hold the exceptions. tests/python/test_result_types.py fails for an operator that is missing.
#include "graph/result_type.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

namespace hr {
namespace {

constexpr size_t kEveryOutput = SIZE_MAX;

struct FixedResultType {
  std::string_view op;
  DType dtype;
  size_t output = kEveryOutput;
};

constexpr FixedResultType kFixedResultTypes[] = {
    {"ArgMax", DType::kInt64},
    {"ArgMin", DType::kInt64},
    {"BlackmanWindow", DType::kFloat32},
    {"ConstantOfShape", DType::kFloat32},
    {"ConvInteger", DType::kInt32},
    {"DequantizePacked", DType::kFloat32},
    {.op = "Dropout", .dtype = DType::kBool, .output = 1},
    {.op = "DynamicQuantizeLinear", .dtype = DType::kUInt8, .output = 0},
    {.op = "DynamicQuantizeLinear", .dtype = DType::kFloat32, .output = 1},
    {.op = "DynamicQuantizeLinear", .dtype = DType::kUInt8, .output = 2},
    {.op = "EmbedLayerNormalization", .dtype = DType::kInt32, .output = 1},
    {"Equal", DType::kBool},
    {"Greater", DType::kBool},
    {"GreaterOrEqual", DType::kBool},
    {"HammingWindow", DType::kFloat32},
    {"HannWindow", DType::kFloat32},
    {"IsInf", DType::kBool},
    {"IsNaN", DType::kBool},
    {.op = "LayerNormalization", .dtype = DType::kFloat32, .output = 1},
    {.op = "LayerNormalization", .dtype = DType::kFloat32, .output = 2},
    {"Less", DType::kBool},
    {"LessOrEqual", DType::kBool},
    {"MatMulInteger", DType::kInt32},
    {"MatMulIntegerToFloat", DType::kFloat32},
    {.op = "MaxPool", .dtype = DType::kInt64, .output = 1},
    {"MelWeightMatrix", DType::kFloat32},
    {"Multinomial", DType::kInt32},
    {"MurmurHash3", DType::kUInt32},
    {"NonMaxSuppression", DType::kInt64},
    {"NonZero", DType::kInt64},
    {"OptionalHasElement", DType::kBool},
    {"QAttention", DType::kFloat32},
    {.op = "QEmbedLayerNormalization", .dtype = DType::kFloat32, .output = 0},
    {"RegexFullMatch", DType::kBool},
    {"SequenceLength", DType::kInt64},
    {"Shape", DType::kInt64},
    {"Size", DType::kInt64},
    {.op = "StringSplit", .dtype = DType::kInt64, .output = 1},
    {"TfIdfVectorizer", DType::kFloat32},
    {.op = "TopK", .dtype = DType::kInt64, .output = 1},
    {.op = "Unique", .dtype = DType::kInt64, .output = 1},
    {.op = "Unique", .dtype = DType::kInt64, .output = 2},
    {.op = "Unique", .dtype = DType::kInt64, .output = 3},
    {"Unpack", DType::kUInt8},
};

struct ResultLikeInput {
  std::string_view op;
  size_t input;
  // The row does not apply to the outputs before this one.
  size_t first_output = 0;
  // By default, the type is then that of the first input.
  std::optional<DType> if_left_out = {};
};

constexpr ResultLikeInput kResultsLikeInputs[] = {
    {.op = "CastLike", .input = 1},
    {.op = "DequantizeLinear", .input = 1},
    {.op = "EmbedLayerNormalization", .input = 2},
    {.op = "GatherBlockQuantized", .input = 2},
    {.op = "LinearAttention", .input = 3, .first_output = 1},
    {.op = "OneHot", .input = 2},
    {.op = "QGemm", .input = 8, .if_left_out = DType::kFloat32},
    {.op = "QLinearConcat", .input = 1},
    {.op = "QLinearConv", .input = 7},
    {.op = "QLinearMatMul", .input = 7},
    {.op = "QLinearWhere", .input = 1},
    {.op = "QuantizeLinear", .input = 2, .if_left_out = DType::kUInt8},
    {.op = "Where", .input = 1},
};

constexpr std::string_view kSequenceMakers[] = {"SequenceConstruct", "SequenceEmpty", "SequenceErase",
                                                "SequenceInsert", "SplitToSequence"};

std::optional<DType> dtype_in_attributes(const NodeDef& node) {
  constexpr std::string_view kTypeAttributes[] = {"dtype", "output_datatype", "output_dtype", "output_type",
                                                  "to"};
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* tensor = std::get_if<Tensor>(&attribute)) return tensor->dtype();
    if (name.starts_with("value_int")) return DType::kInt64;
    if (name.starts_with("value_string")) return DType::kString;
    if (name == "positive" && std::holds_alternative<int64_t>(attribute) && std::get<int64_t>(attribute) == 0)
      return DType::kInt32;
    const auto* code = std::get_if<int64_t>(&attribute);
    if (code != nullptr && std::ranges::count(kTypeAttributes, name) > 0) return dtype_from_onnx(*code);
  }
  return std::nullopt;
}

DType result_dtype(const NodeDef& node, const InputTypes& inputs, size_t output) {
  if (const std::optional<DType> named = dtype_in_attributes(node)) return *named;
  for (const FixedResultType& row : kFixedResultTypes) {
    if (row.op == node.op && (row.output == kEveryOutput || row.output == output)) return row.dtype;
  }
  const auto is_given = [&](size_t input) { return input < inputs.size() && inputs[input].has_value(); };
  for (const ResultLikeInput& row : kResultsLikeInputs) {
    if (row.op != node.op || output < row.first_output) continue;
    if (is_given(row.input)) return *inputs[row.input];
    if (row.if_left_out) return *row.if_left_out;
  }
  return is_given(0) ? *inputs[0] : DType::kFloat32;
}

// The type of the list that the attribute `stem` has, under a name such as "values_floats".
std::optional<DType> type_of_list(const NodeDef& node, std::string_view stem) {
  for (const auto& [name, attribute] : node.attributes) {
    if (!name.starts_with(stem)) continue;
    if (const auto* tensor = std::get_if<Tensor>(&attribute)) return tensor->dtype();
    if (name.ends_with("strings")) return DType::kString;
    return name.ends_with("floats") ? DType::kFloat32 : DType::kInt64;
  }
  return std::nullopt;
}

TensorSpec ml_result_type(const NodeDef& node, DType input, size_t output) {
  constexpr std::string_view kLikeInput[] = {"ArrayFeatureExtractor", "Binarizer", "DictVectorizer",
                                             "Imputer", "TreeEnsemble"};
  if (std::ranges::count(kLikeInput, node.op) > 0) return {.dtype = input};
  const DType labels = type_of_list(node, "classlabels_").value_or(DType::kInt64);
  if (node.op == "ZipMap") return {.is_sequence = true, .key_dtype = labels};
  if (node.op.ends_with("Classifier") && output == 0) return {.dtype = labels};
  if (node.op == "LabelEncoder" || node.op == "CategoryMapper") {
    const DType other = input == DType::kString ? DType::kInt64 : DType::kString;
    return {.dtype = type_of_list(node, "values_").value_or(other)};
  }
  const auto found = node.attributes.find("cast_to");
  const auto* cast_to = found == node.attributes.end() ? nullptr : std::get_if<std::string>(&found->second);
  if (cast_to == nullptr || *cast_to == "TO_FLOAT") return {.dtype = DType::kFloat32};
  return {.dtype = *cast_to == "TO_STRING" ? DType::kString : DType::kInt64};
}

}  // namespace

TensorSpec result_type(const NodeDef& node, const InputTypes& inputs, size_t output) {
  if (node.domain == kMlDomain && !inputs.empty() && inputs[0])
    return ml_result_type(node, *inputs[0], output);
  if (!node.subgraphs.empty()) {
    const std::vector<TensorSpec>& results = node.subgraphs.begin()->second->outputs;
    // The first result of a Loop's body is its condition.
    const size_t index = node.op == "Loop" ? output + 1 : output;
    if (index < results.size())
      return {.dtype = results[index].dtype,
              .is_sequence = results[index].is_sequence || node.op == "SequenceMap"};
  }
  return {.dtype = result_dtype(node, inputs, output),
          .is_sequence = std::ranges::count(kSequenceMakers, node.op) > 0};
}

}  // namespace hr
