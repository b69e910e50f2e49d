// Runs one operator for each line of JSON, and prints its output or its error.
#include <iostream>
#include <nlohmann/json.hpp>

#include "support.h"

using Json = nlohmann::json;

static ge::Tensor tensor_from(const Json& given) {
  const ge::TensorDesc desc(ge::Shape(given["shape"].get<std::vector<int64_t>>()), given["format"],
                            given["dtype"]);
  return {desc, given["bytes"].get<std::vector<uint8_t>>()};
}

static void set(ge::Operator& op, const std::string& name, const Json& value) {
  if (value.is_boolean()) {
    op.SetAttr(name, value.get<bool>());
  } else if (value.is_number_integer()) {
    op.SetAttr(name, value.get<int>());
  } else if (value.is_number()) {
    op.SetAttr(name, value.get<double>());
  } else if (value.is_string()) {
    op.SetAttr(name, value.get<std::string>());
  } else {
    op.SetAttr(name, value.get<std::vector<int32_t>>());
  }
}

static Json run(const Json& given) {
  const std::string type = given["type"];
  ge::Operator op = ge::OperatorFactory::CreateOperator("tested", type);
  if (type == "AddN") op = ge::op::AddN("tested").create_dynamic_input_x(3);
  if (type == "ConcatD") op = ge::op::ConcatD("tested").create_dynamic_input_x(2);
  if (type == "ConcatV2") op = ge::op::ConcatV2("tested").create_dynamic_input_x(2);
  for (const auto& [name, value] : given["attributes"].items()) set(op, name, value);
  // The first input is fed, and the others are constants.
  const ge::op::Data data;
  const uint32_t first_input = 0;
  op.SetInput(first_input, data, 0);
  for (uint32_t i = 1; i < given["inputs"].size(); ++i)
    op.SetInput(i, ge::op::Const().set_attr_value(tensor_from(given["inputs"][i])), 0);
  ge::Session session({});
  std::vector<ge::Tensor> outputs;
  if (session.AddGraph(0, ge::Graph().SetInputs({data})) != ge::SUCCESS ||
      session.RunGraph(0, {tensor_from(given["inputs"][0])}, outputs) != ge::SUCCESS)
    return {{"error", ge::GEGetErrorMsg()}};
  const ge::Tensor& output = outputs.at(0);
  return {{"shape", output.GetTensorDesc().GetShape().GetDims()},
          {"dtype", output.GetDataType()},
          {"bytes", std::vector(output.GetData(), output.GetData() + output.GetSize())}};
}

int main() {
  ge::GEInitialize({});
  for (std::string line; std::getline(std::cin, line);) std::cout << run(Json::parse(line)) << std::endl;
}
