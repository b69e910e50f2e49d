#include "cuda/codegen/code.h"

#include <bit>

#include "base/dtype_traits.h"

namespace hr::cuda {

Code comma_list(const std::vector<Code>& parts) {
  Code code;
  for (const Code& part : parts) {
    if (!code.empty()) code += ", ";
    code += part;
  }
  return code;
}

Code list_of(std::string_view type, const std::vector<Code>& items) {
  return join(template_of("List", type, items.size()), "{{", comma_list(items), "}}");
}

Code converted(std::string_view type, const Code& value) {
  return call_of(template_of("convert", type), value);
}

std::string_view type_of(DType dtype) {
  switch (dtype) {
    case DType::kFloat32: return "float";
    case DType::kFloat64: return "double";
    case DType::kFloat16: return "Float16";
    case DType::kBFloat16: return "BFloat16";
    case DType::kInt8: return "signed char";
    case DType::kInt16: return "short";
    case DType::kInt32: return "int";
    case DType::kInt64: return "Int64";
    case DType::kUInt16: return "unsigned short";
    case DType::kUInt32: return "unsigned";
    case DType::kUInt64: return "UInt64";
    case DType::kBool: return "Bool";
    default: return "unsigned char";  // uint8, and the types that kernels only copy
  }
}

std::string_view wide_type_of(DType dtype) {
  if (dtype == DType::kFloat64 || dtype == DType::kUInt64) return type_of(dtype);
  return is_float(dtype) ? "float" : "Int64";
}

std::string_view word_of(size_t bytes) {
  constexpr std::string_view kNames[] = {"char", "short", "int", "Int64", "Pack<int, 4>"};
  return kNames[std::countr_zero(bytes)];
}

}  // namespace hr::cuda
