#include "compat/functions/parameters.h"

#include <utility>
#include <vector>

namespace hr::compat {
namespace {

using FlowFunc::TensorDataType;

class FunctionParameter final : public FlowFunc::AttrValue {
 public:
  explicit FunctionParameter(Attr value) : value_(std::move(value)) {}

  int32_t GetVal(bool& value) const override { return copy_to(value); }
  int32_t GetVal(int64_t& value) const override { return copy_to(value); }
  int32_t GetVal(float& value) const override { return copy_to(value); }
  int32_t GetVal(ge::AscendString& value) const override { return copy_to(value); }
  int32_t GetVal(std::vector<bool>& value) const override { return copy_to(value); }
  int32_t GetVal(std::vector<int64_t>& value) const override { return copy_to(value); }
  int32_t GetVal(std::vector<float>& value) const override { return copy_to(value); }
  int32_t GetVal(std::vector<ge::AscendString>& value) const override { return copy_to(value); }
  int32_t GetVal(std::vector<std::vector<int64_t>>& value) const override { return copy_to(value); }

  // A function has its own enum for data types, with the same numbers.
  int32_t GetVal(TensorDataType& value) const override {
    const auto* code = std::get_if<ge::DataType>(&value_);
    if (code == nullptr) return FlowFunc::FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH;
    value = static_cast<TensorDataType>(*code);
    return FlowFunc::FLOW_FUNC_SUCCESS;
  }
  int32_t GetVal(std::vector<TensorDataType>& value) const override {
    const auto* codes = std::get_if<std::vector<ge::DataType>>(&value_);
    if (codes == nullptr) return FlowFunc::FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH;
    value.clear();
    for (const ge::DataType code : *codes) value.push_back(static_cast<TensorDataType>(code));
    return FlowFunc::FLOW_FUNC_SUCCESS;
  }

 private:
  template <class T>
  int32_t copy_to(T& value) const {
    const T* held = std::get_if<T>(&value_);
    if (held == nullptr) return FlowFunc::FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH;
    value = *held;
    return FlowFunc::FLOW_FUNC_SUCCESS;
  }

  Attr value_;
};

}  // namespace

std::shared_ptr<const FlowFunc::AttrValue> to_function_parameter(Attr value) {
  return std::make_shared<FunctionParameter>(std::move(value));
}

}  // namespace hr::compat
