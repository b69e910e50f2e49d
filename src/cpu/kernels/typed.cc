// Single element-wise operations on the types that formulas leave out. They are computed in int64 or double.
#include <algorithm>
#include <type_traits>

#include "base/element.h"
#include "base/interrupt.h"
#include "cpu/kernels/broadcast_reader.h"
#include "cpu/kernels/family.h"
#include "ir/reference/scalar.h"

namespace hr::cpu {
namespace {

using ir::Op;

constexpr size_t kMaxOperands = 3;

struct TypedParams {
  BroadcastReader inputs[kMaxOperands];
};

std::optional<Kernel> compile_typed(const KernelRequest& request) {
  const ir::Node& node = request.node;
  if (!ir::is_elementwise(node.op) || node.op == Op::kClamp) return std::nullopt;
  // The last operand's, since the first may be a condition.
  const DType dtype = request.input(node.inputs.size() - 1).dtype;
  // An integer division can fail, which a task on the pool must not.
  const bool can_fail = !is_float(dtype) && (node.op == Op::kDiv || node.op == Op::kRemainder);
  if (dtype == DType::kUInt64 || can_fail) return std::nullopt;
  TypedParams p;
  for (size_t i = 0; i < node.inputs.size(); ++i)
    p.inputs[i] = BroadcastReader(request.input(i).shape, node.type.shape);
  // The scratch has a buffer for each operand, and one for the result.
  return kernel_with(p, (kMaxOperands + 1) * kElementwiseBlock * sizeof(double));
}

// The common operations get loops of their own, which the compiler vectorises.
template <class T>
void apply_to_block(Op op, const T* a, const T* b, const T* c, int64_t count, T* out) {
  // Unsigned arithmetic wraps where signed arithmetic would be undefined.
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  const auto map = [&](auto function) {
    for (int64_t i = 0; i < count; ++i) out[i] = static_cast<T>(function(i));
  };
  switch (op) {
    case Op::kAdd: return map([=](int64_t i) { return static_cast<Wrapping>(a[i]) + b[i]; });
    case Op::kSub: return map([=](int64_t i) { return static_cast<Wrapping>(a[i]) - b[i]; });
    case Op::kMul: return map([=](int64_t i) { return static_cast<Wrapping>(a[i]) * b[i]; });
    case Op::kEqual: return map([=](int64_t i) { return a[i] == b[i]; });
    case Op::kLess: return map([=](int64_t i) { return a[i] < b[i]; });
    case Op::kLessEqual: return map([=](int64_t i) { return a[i] <= b[i]; });
    case Op::kSelect: return map([=](int64_t i) { return a[i] != 0 ? b[i] : c[i]; });
    default: return map([=](int64_t i) { return ir::reference::apply(op, a[i], b[i]); });
  }
}

template <class T>
void run_typed_block(const KernelJob& job, int64_t position, int64_t count, T* buffers) {
  const auto& p = job.params<TypedParams>();
  const T* operands[kMaxOperands] = {};
  for (size_t i = 0; i < job.inputs.size(); ++i)
    operands[i] = p.inputs[i].read(job.simd, job.inputs[i], position, count, buffers + i * kElementwiseBlock);
  // The loops may read operands that the operation lacks.
  for (size_t i = job.inputs.size(); i < kMaxOperands; ++i) operands[i] = operands[0];

  const T* result = operands[0];
  if (job.node.op != Op::kCast) {
    T* const buffer = buffers + kMaxOperands * kElementwiseBlock;
    apply_to_block(job.node.op, operands[0], operands[1], operands[2], count, buffer);
    result = buffer;
  }
  const DType dtype = job.node.type.dtype;
  convert(dtype_of<T>(), result, dtype, job.out<std::byte>() + position * size_of(dtype), count);
}

template <class T>
void launch_typed_as(const KernelJob& job) {
  const int64_t size = job.node.type.size();
  const int64_t blocks = ceil_div(size, kElementwiseBlock);
  job.for_ranges(blocks, 4 * kElementwiseBlock, [&](int64_t begin, int64_t end, std::byte* scratch) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t position = block * kElementwiseBlock;
      const int64_t count = std::min(kElementwiseBlock, size - position);
      poll_after(count);
      run_typed_block(job, position, count, reinterpret_cast<T*>(scratch));
    }
  });
}

void launch_typed(const KernelJob& job) {
  if (is_float(job.inputs.back().type->dtype)) {
    launch_typed_as<double>(job);
  } else {
    launch_typed_as<int64_t>(job);
  }
}

}  // namespace

const Family kTyped = {"typed", compile_typed, launch_typed};

}  // namespace hr::cpu
