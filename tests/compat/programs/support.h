#pragma once

#include <acl/acl.h>
#include <ge/ge_api_v2.h>

#include <cstring>
#include <string>
#include <vector>

using Floats = std::vector<float>;

inline ge::Tensor tensor_of(const Floats& values, std::vector<int64_t> shape = {}) {
  if (shape.empty()) shape = {static_cast<int64_t>(values.size())};
  return {ge::TensorDesc(ge::Shape(shape)), reinterpret_cast<const uint8_t*>(values.data()),
          values.size() * sizeof(float)};
}

inline gert::Tensor borrowed(void* address, std::initializer_list<int64_t> shape) {
  return {{shape, shape}, {ge::FORMAT_ND, ge::FORMAT_ND, {}}, gert::kOnDeviceHbm, ge::DT_FLOAT, address};
}

inline Floats floats_at(const void* data, size_t bytes) {
  const auto* first = static_cast<const float*>(data);
  return {first, first + bytes / sizeof(float)};
}
inline Floats floats_of(const ge::Tensor& tensor) { return floats_at(tensor.GetData(), tensor.GetSize()); }
inline Floats floats_of(const gert::Tensor& tensor) {
  return floats_at(tensor.GetAddr(), tensor.GetShapeSize() * sizeof(float));
}

inline ge::op::Data data_of(const char* name, int index, const std::vector<int64_t>& shape) {
  auto data = ge::op::Data(name).set_attr_index(index);
  data.update_input_desc_x(ge::TensorDesc(ge::Shape(shape)));
  return data;
}

/// relu(x @ [[1, 2], [3, 4]] + b)
inline ge::Graph layer(int64_t rows = 2) {
  const auto x = data_of("x", 0, {rows, 2});
  const auto b = data_of("b", 1, {2});
  const auto weights = ge::op::Const("weights").set_attr_value(tensor_of({1, 2, 3, 4}, {2, 2}));
  const auto product = ge::op::MatMul("product").set_input_x1(x).set_input_x2(weights);
  const auto sum = ge::op::Add("sum").set_input_x1(product).set_input_x2(b);
  return ge::Graph("layer").SetInputs({x, b}).SetOutputs({ge::op::Relu("relu").set_input_x(sum)});
}
