#include "cuda/kernel_writer.h"

#include <algorithm>
#include <bit>

#include "base/element.h"
#include "base/fail.h"

namespace hr::cuda {

std::string KernelLaunch::source() const {
  std::string all = join(text::common, text::elements);
  for (const char* header : headers) all += header;
  return all + entry;
}

KernelWriter::KernelWriter(const Request& request, std::string_view name,
                           std::initializer_list<const char*> headers)
    : request_(request), launch_{join("hr_", name), headers} {}

Code KernelWriter::pointer(Location location, std::string_view type) {
  launch_.pointers.push_back(location);
  return join("static_cast<", type, "*>(a.pointers[", launch_.pointers.size() - 1, "])");
}

Code KernelWriter::input(size_t index, std::string_view type) {
  return pointer({Location::kOperand, static_cast<int64_t>(index)},
                 join("const ", type.empty() ? type_of(request_.input(index).dtype) : type));
}

Code KernelWriter::result(std::string_view type) {
  return pointer({Location::kResult}, type.empty() ? type_of(request_.node.type.dtype) : type);
}

Code KernelWriter::reporter() {
  return join("Reporter{",
              listed(pointer({Location::kFault}, "int"), number(Fault::marker_of(request_.node.origin))),
              "}");
}

Code KernelWriter::number(int64_t value) {
  HR_ASSERT(value == static_cast<int32_t>(value));
  launch_.numbers.push_back(static_cast<int32_t>(value));
  return join("a.numbers[", launch_.numbers.size() - 1, "]");
}

Code KernelWriter::real(float value) {
  return join("__int_as_float(", number(std::bit_cast<int32_t>(value)), ")");
}

Code KernelWriter::divisor(int64_t value) {
  const auto shift = static_cast<int>(std::bit_width(static_cast<uint64_t>(value - 1)));
  const int64_t magic = (((int64_t{1} << shift) - value) << 32) / value + 1;
  return join("Divisor{", listed(number(value), number(static_cast<int32_t>(magic)), number(shift)), "}");
}

Code KernelWriter::ints(const Shape& values) {
  std::vector<Code> items;
  for (const int64_t value : values) items.push_back(number(value));
  return join("Ints<", values.size(), ">{{", listed(items), "}}");
}

Code KernelWriter::sizes(const Shape& shape) {
  std::vector<Code> items;
  for (const int64_t size : shape) items.push_back(divisor(size));
  return join("Sizes<", shape.size(), ">{{", listed(items), "}}");
}

// The taps are written out, so that their loops unroll.
Code KernelWriter::axes(const ir::Window& window) {
  std::vector<Code> items;
  for (size_t i = 0; i < window.taps.size(); ++i) {
    items.push_back(join(
        "{",
        listed(number(request_.input(0).shape[i + 1]),
               window.taps[i] <= 7 ? join(window.taps[i]) : number(window.taps[i]), number(window.strides[i]),
               number(window.dilations[i]), number(window.before[i]), number(window.after[i])),
        "}"));
  }
  return join("List<Axis, ", items.size(), ">{{", listed(items), "}}");
}

KernelLaunch KernelWriter::for_each(int64_t count, const Code& body) {
  return in_blocks(
      ceil_div(count, KernelLaunch::kThreads),
      join("const int index = thread_index();\nif (index >= ", number(count), ") return;\n", body));
}

KernelLaunch KernelWriter::in_blocks(int64_t blocks, const Code& body) {
  launch_.blocks = static_cast<uint32_t>(blocks);
  launch_.entry =
      join("\nstruct Arguments { void* pointers[", launch_.pointers.size(), "]; int numbers[",
           launch_.numbers.size(), "]; };\nextern \"C\" __global__ void __launch_bounds__(kThreads) ",
           launch_.name, "(const __grid_constant__ Arguments a) {\n", body, ";\n}\n");
  return std::move(launch_);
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

Code listed(const std::vector<Code>& parts) {
  Code code;
  for (const Code& part : parts) code += (code.empty() ? "" : ", ") + part;
  return code;
}

Walk Walk::simplified() const {
  Walk made = {{}, std::vector<Strides>(strides.size())};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    bool joins = !made.shape.empty();
    for (size_t i = 0; i < strides.size(); ++i)
      joins = joins && made.strides[i].back() == strides[i][axis] * shape[axis];
    (joins ? made.shape.back() : made.shape.emplace_back(1)) *= shape[axis];
    for (size_t i = 0; i < strides.size(); ++i)
      (joins ? made.strides[i].back() : made.strides[i].emplace_back()) = strides[i][axis];
  }
  return made.shape.empty() ? Walk{{1}, std::vector<Strides>(strides.size(), Strides{1})} : made;
}

Code activated(KernelWriter& writer, Code value, const ir::Bounds& bounds, ir::Op activation) {
  if (!bounds.is_open())
    value = join(bounds.replaces_nan ? "op_saturate(" : "op_clamp(",
                 listed(value, writer.real(bounds.low), writer.real(bounds.high)), ")");
  return activation == ir::Op::kCast ? value : join("op_", name_of(activation), "(", value, ")");
}

}  // namespace hr::cuda
