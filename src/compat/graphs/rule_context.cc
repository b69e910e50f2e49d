#include "compat/graphs/rule_context.h"

#include <algorithm>
#include <string_view>

#include "base/dtype_traits.h"
#include "base/element.h"
#include "compat/graphs/tensors.h"

namespace hr::compat {
namespace {

// ONNX operators that a rule usually adds around the one that does the work.
constexpr std::string_view kHelperOps[] = {"Transpose", "Einsum",          "Cast",   "Shape",
                                           "Concat",    "ConstantOfShape", "Reshape"};

}  // namespace

const ge::Tensor& value_attribute(const Snapshot::Node& node) {
  return std::get<ge::Tensor>(*node.find_attribute("value"));
}

const ge::TensorDesc* find_description(const Snapshot::Node& node) {
  if (node.input_descs.contains("x")) return &node.input_descs.at("x");
  return node.output_desc ? &*node.output_desc : nullptr;
}

std::vector<Value> RuleContext::inputs() const {
  std::vector<Value> values;
  for (const std::string& name : node_.input_names()) {
    if (has_input(name)) values.push_back(input(name));
  }
  return values;
}

std::vector<int64_t> RuleContext::constant_input(const std::string& name) const {
  const Snapshot::Node& producer = producer_of(name);
  if (!is_constant(producer) || !is_integer(input(name).dtype()))
    fail<ModelError>("its input ", quote(name), " must be a Const of integers");
  const Tensor converted = convert(view_of(value_attribute(producer)), DType::kInt64);
  const auto values = converted.values<int64_t>();
  return {values.begin(), values.end()};
}

ge::Format RuleContext::input_format(const std::string& name) const {
  const auto found = node_.input_descs.find(name);
  return found != node_.input_descs.end() ? found->second.GetFormat() : ge::FORMAT_ND;
}

ge::Format RuleContext::producer_format(const std::string& name) const {
  const Snapshot::Node& producer = producer_of(name);
  if (producer.output_desc && producer.output_desc->GetFormat() != ge::FORMAT_ND)
    return producer.output_desc->GetFormat();
  if (producer.is_data() || is_variable(producer)) {
    const ge::TensorDesc* desc = find_description(producer);
    if (desc != nullptr && desc->GetFormat() != ge::FORMAT_ND) return desc->GetFormat();
  }
  if (is_constant(producer) || is_variable(producer))
    return value_attribute(producer).GetTensorDesc().GetFormat();
  return ge::FORMAT_ND;
}

// The node that does the work gets the operator's own name, which a profile then shows.
Value RuleContext::op(const std::string& type, const std::vector<Value>& inputs,
                      const Attributes& attributes) {
  const bool is_helper = std::ranges::count(kHelperOps, type) > 0 && !node_.type.starts_with(type);
  if (is_helper || is_name_taken_) {
    ++helper_count_;
    return graph_.op(type, inputs, attributes, join(node_.name, "/", type, helper_count_));
  }
  is_name_taken_ = true;
  return graph_.op(type, inputs, attributes, node_.name);
}

}  // namespace hr::compat
