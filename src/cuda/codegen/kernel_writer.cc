#include "cuda/codegen/kernel_writer.h"

#include <utility>

#include "base/fail.h"
#include "base/shape.h"

namespace hr::cuda {

std::string KernelLaunch::source() const {
  std::string all = join(text::common, text::elements);
  for (const char* header : headers) all += header;
  return all + entry;
}

KernelWriter::KernelWriter(const Request& request, std::string_view name, std::vector<const char*> headers)
    : request_(request) {
  launch_.name = join("hr_", name);
  launch_.headers = std::move(headers);
}

Code KernelWriter::pointer(Location location, std::string_view type) {
  launch_.pointers.push_back(location);
  return join("static_cast<", type, "*>(a.pointers[", launch_.pointers.size() - 1, "])");
}

Code KernelWriter::input(size_t index, std::string_view type) {
  if (type.empty()) type = type_of(request_.input(index).dtype);
  return pointer(Location::operand(index), join("const ", type));
}

Code KernelWriter::result(std::string_view type) {
  if (type.empty()) type = type_of(request_.node.type.dtype);
  return pointer(Location::result(), type);
}

Code KernelWriter::error_reporter() {
  const int32_t marker = KernelError::marker_of(request_.node.origin);
  return "ErrorReporter" + braced(pointer(Location::error(), "int"), number(marker));
}

Code KernelWriter::number(int64_t value) {
  HR_ASSERT(value == static_cast<int32_t>(value));
  launch_.numbers.push_back(static_cast<int32_t>(value));
  return join("a.numbers[", launch_.numbers.size() - 1, "]");
}

Code KernelWriter::real(float value) {
  return call_of("__int_as_float", number(std::bit_cast<int32_t>(value)));
}

Code KernelWriter::divisor(int64_t value) {
  const int shift = ceil_log2(value);
  const int64_t magic = (((int64_t{1} << shift) - value) << 32) / value + 1;
  return "Divisor" + braced(number(value), number(static_cast<int32_t>(magic)), number(shift));
}

Code KernelWriter::ints(const Shape& values) {
  std::vector<Code> items;
  for (const int64_t value : values) items.push_back(number(value));
  return list_of("int", items);
}

Code KernelWriter::sizes(const Shape& shape) {
  std::vector<Code> items;
  for (const int64_t size : shape) items.push_back(divisor(size));
  return list_of("Divisor", items);
}

Code KernelWriter::axes(const ir::Window& window) {
  // So few taps are written into the source, so that their loop unrolls.
  constexpr int64_t kMaxUnrolledTaps = 7;
  std::vector<Code> items;
  for (size_t i = 0; i < window.taps.size(); ++i) {
    const Code taps = window.taps[i] <= kMaxUnrolledTaps ? join(window.taps[i]) : number(window.taps[i]);
    items.push_back(braced(number(request_.input(0).shape[i + 1]), taps, number(window.strides[i]),
                           number(window.dilations[i]), number(window.before[i]), number(window.after[i])));
  }
  return list_of("Axis", items);
}

KernelLaunch KernelWriter::for_each(int64_t count, const Code& body) {
  const Code guard = join("const int index = thread_index();\nif (index >= ", number(count), ") return;\n");
  return in_blocks(ceil_div(count, kThreadsPerBlock), guard + body);
}

KernelLaunch KernelWriter::in_blocks(int64_t blocks, const Code& body) {
  const Code arguments = join("\nstruct Arguments { void* pointers[", launch_.pointers.size(),
                              "]; int numbers[", launch_.numbers.size(), "]; };\n");
  const Code signature = join("extern \"C\" __global__ void __launch_bounds__(kThreads) ", launch_.name,
                              "(const __grid_constant__ Arguments a)");
  launch_.entry = join(arguments, signature, " {\n", body, ";\n}\n");
  launch_.blocks = static_cast<uint32_t>(blocks);
  return std::move(launch_);
}

Code clamped(KernelWriter& writer, const Code& value, const ir::Bounds& bounds) {
  if (bounds.is_open()) return value;
  const char* function = bounds.replaces_nan ? "op_saturate" : "op_clamp";
  return call_of(function, value, writer.real(bounds.low), writer.real(bounds.high));
}

}  // namespace hr::cuda
