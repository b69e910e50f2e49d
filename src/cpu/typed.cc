// Single element-wise operations on the types that formulas leave out, computed in int64 or double.
#include "base/interrupt.h"
#include "cpu/blocks.h"
#include "cpu/family.h"
#include "ir/reference_parts.h"

namespace hr::cpu {
namespace {

using ir::Op;

struct Params {
  Access inputs[3];
};

std::optional<Kernel> compile(const Request& request) {
  const ir::Node& node = request.node;
  if (!ir::is_elementwise(node.op) || node.op == Op::kClamp) return std::nullopt;
  // An integer division can fail, which a task on the pool must not.
  const DType dtype = request.input(node.inputs.size() - 1).dtype;
  if (dtype == DType::kUInt64 || (!is_float(dtype) && (node.op == Op::kDiv || node.op == Op::kRemainder)))
    return std::nullopt;
  Params p;
  for (size_t i = 0; i < node.inputs.size(); ++i)
    p.inputs[i] = Access(request.input(i).shape, node.type.shape);
  return kernel_with(p, 4 * kBlock * int64_t{sizeof(double)});
}

template <class T>
void compute(Op op, const T* a, const T* b, const T* c, int64_t count, T* out) {
  // Unsigned arithmetic wraps where signed arithmetic would be undefined.
  using Safe = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  const auto each = [&](auto function) {
    for (int64_t i = 0; i < count; ++i) out[i] = static_cast<T>(function(i));
  };
  switch (op) {
    case Op::kAdd: return each([=](int64_t i) { return static_cast<Safe>(a[i]) + b[i]; });
    case Op::kSub: return each([=](int64_t i) { return static_cast<Safe>(a[i]) - b[i]; });
    case Op::kMul: return each([=](int64_t i) { return static_cast<Safe>(a[i]) * b[i]; });
    case Op::kEqual: return each([=](int64_t i) { return a[i] == b[i]; });
    case Op::kLess: return each([=](int64_t i) { return a[i] < b[i]; });
    case Op::kLessEqual: return each([=](int64_t i) { return a[i] <= b[i]; });
    case Op::kSelect: return each([=](int64_t i) { return a[i] != 0 ? b[i] : c[i]; });
    default: return each([=](int64_t i) { return ir::reference::apply(op, a[i], b[i]); });
  }
}

template <class T>
void launch_as(const Job& job) {
  const auto& p = job.params<Params>();
  const ir::Type& type = job.node.type;
  const int64_t size = type.size();
  job.for_ranges(ceil_div(size, kBlock), 4 * kBlock, [&](int64_t begin, int64_t end, std::byte* scratch) {
    T* const buffers = reinterpret_cast<T*>(scratch);
    for (int64_t position = begin * kBlock; position < end * kBlock; position += kBlock) {
      const int64_t count = std::min(kBlock, size - position);
      poll_after(count);
      const T* values[3] = {};
      for (size_t i = 0; i < 3; ++i) {
        values[i] = i < job.inputs.size()
                        ? p.inputs[i].read(job.simd, job.inputs[i], position, count, buffers + i * kBlock)
                        : values[0];
      }
      const T* result = values[0];
      if (job.node.op != Op::kCast) {
        compute(job.node.op, values[0], values[1], values[2], count, buffers + 3 * kBlock);
        result = buffers + 3 * kBlock;
      }
      convert(dtype_of<T>(), result, type.dtype, job.out<std::byte>() + position * size_of(type.dtype),
              count);
    }
  });
}

void launch(const Job& job) {
  is_float(job.inputs.back().type->dtype) ? launch_as<double>(job) : launch_as<int64_t>(job);
}

}  // namespace

const Family kTyped = {"typed", compile, launch};

}  // namespace hr::cpu
