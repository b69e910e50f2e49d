// A class for each operator, with members that are named after its ports and attributes.
#pragma once

#include "graph/operator.h"

namespace ge {
namespace op {

using Ints = std::vector<int64_t>;

#define HR_OP(Type, ...)                                                    \
  class Type : public Operator {                                            \
    using Self = Type;                                                      \
                                                                            \
   public:                                                                  \
    explicit Type(const AscendString& name = {}) : Operator(name, #Type) {} \
    __VA_ARGS__                                                             \
  };
#define HR_INPUT(port)                                                                                  \
  Self& set_input_##port(const Operator& source, uint32_t output = 0) {                                 \
    SetInput(#port, source, output);                                                                    \
    return *this;                                                                                       \
  }                                                                                                     \
  Self& set_input_##port(const Operator& source, const AscendString& output) {                          \
    SetInput(#port, source, output);                                                                    \
    return *this;                                                                                       \
  }                                                                                                     \
  Self& set_input_##port##_by_name(const Operator& source, const AscendString& output) {                \
    SetInput(#port, source, output);                                                                    \
    return *this;                                                                                       \
  }                                                                                                     \
  graphStatus update_input_desc_##port(const TensorDesc& desc) { return UpdateInputDesc(#port, desc); } \
  TensorDesc get_input_desc_##port() const { return GetInputDescByName(#port); }
#define HR_OPTIONAL HR_INPUT
#define HR_DYNAMIC(port)                                                                        \
  Self& create_dynamic_input_##port(uint32_t count) {                                           \
    DynamicInputRegister(count);                                                                \
    return *this;                                                                               \
  }                                                                                             \
  Self& set_dynamic_input_##port(uint32_t index, const Operator& source, uint32_t output = 0) { \
    set_dynamic_input(index, source, output);                                                   \
    return *this;                                                                               \
  }
#define HR_OUTPUT(port)                                                                                   \
  graphStatus update_output_desc_##port(const TensorDesc& desc) { return UpdateOutputDesc(#port, desc); } \
  TensorDesc get_output_desc_##port() const { return GetOutputDescByName(#port); }
#define HR_REQUIRED(name, Type)                                  \
  Self& set_attr_##name(const hr::compat::Stored<Type>& given) { \
    SetAttr(#name, given);                                       \
    return *this;                                                \
  }                                                              \
  Type get_attr_##name() const {                                 \
    Type found = {};                                             \
    GetAttr(#name, found);                                       \
    return found;                                                \
  }
#define HR_ATTR(name, Type, ...) HR_REQUIRED(name, Type)

#include "graph/ops.inc"

}  // namespace op
}  // namespace ge
