// Softmax, layer norm and reductions. One thread does all of each sum, so their number cannot change it.
#include <algorithm>
#include <cmath>

#include "cpu/kernels/family.h"

namespace hr::cpu {
namespace {

// The input, seen as [outer][count][inner] and reduced along the middle axis.
struct ReducedShape {
  int64_t outer, count, inner;
};

ReducedShape reduced_shape(const Shape& shape, int64_t first_axis, int64_t end_axis) {
  return {.outer = product(shape, 0, first_axis),
          .count = product(shape, first_axis, end_axis),
          .inner = product(shape, end_axis, std::ssize(shape))};
}

// The columns that one thread reduces together.
constexpr int64_t kStripColumns = 64;

// Calls `visit(x, columns, offset)` for each strip of columns, with its place in the input and in the result.
template <class T = float, class Visit>
void for_each_strip(const KernelJob& job, int64_t strip_cost, const Visit& visit) {
  const auto& shape = job.params<ReducedShape>();
  const int64_t strips = ceil_div(shape.inner, kStripColumns);
  job.for_ranges(shape.outer * strips, strip_cost, [&](int64_t begin, int64_t end, std::byte*) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t outer = i / strips;
      const int64_t column = i % strips * kStripColumns;
      const T* const x = job.in<T>(0) + outer * shape.count * shape.inner + column;
      visit(x, std::min(kStripColumns, shape.inner - column), outer * shape.inner + column);
    }
  });
}

template <ir::Op kOp>
std::optional<Kernel> compile_along_last_axis(const KernelRequest& request) {
  if (!request.is_f32(kOp)) return std::nullopt;
  const ir::Type& type = request.node.type;
  const ReducedShape shape = reduced_shape(type.shape, type.rank() - 1, type.rank());
  return kernel_with(shape, /*scratch_bytes=*/0, /*may_overwrite=*/1);
}

void launch_softmax(const KernelJob& job) {
  const auto& shape = job.params<ReducedShape>();
  const auto softmax =
      job.node.get<ir::Softmax>().log ? job.simd.arrays.log_softmax : job.simd.arrays.softmax;
  job.for_ranges(shape.outer, 4 * shape.count, [&](int64_t begin, int64_t end, std::byte*) {
    const int64_t offset = begin * shape.count;
    softmax(job.in(0) + offset, end - begin, shape.count, job.out() + offset);
  });
}

void launch_layer_norm(const KernelJob& job) {
  const auto& shape = job.params<ReducedShape>();
  const auto& norm = job.node.get<ir::Norm>();
  job.for_ranges(shape.outer, 2 * shape.count, [&](int64_t begin, int64_t end, std::byte*) {
    const int64_t offset = begin * shape.count;
    job.simd.arrays.layer_norm(job.in(0) + offset, end - begin, shape.count, job.in(1), job.in(2), norm,
                               job.out() + offset);
  });
}

std::optional<Kernel> compile_reduce(const KernelRequest& request) {
  if (!request.is_f32(ir::Op::kReduce)) return std::nullopt;
  const Axes& axes = request.node.get<ir::Reduction>().axes;
  const bool are_neighbours = !axes.empty() && axes.back() - axes.front() + 1 == std::ssize(axes);
  if (!are_neighbours) return std::nullopt;
  return kernel_with(reduced_shape(request.input(0).shape, axes.front(), axes.back() + 1));
}

void launch_reduce(const KernelJob& job) {
  const auto& shape = job.params<ReducedShape>();
  const ir::Reduction::Kind kind = job.node.get<ir::Reduction>().kind;
  const ArrayLoops& loops = job.simd.arrays;
  if (job.node.get<ir::Reduction>().widens) {
    const float divisor = kind == ir::Reduction::kMean ? static_cast<float>(shape.count) : 1;
    for_each_strip<uint8_t>(
        job, shape.count * kStripColumns / 2, [&](const uint8_t* x, int64_t columns, int64_t offset) {
          loops.sum_byte_columns(x, shape.count, shape.inner, columns, divisor, job.out() + offset);
        });
    return;
  }
  if (shape.inner == 1) {
    job.for_ranges(shape.outer, shape.count, [&](int64_t begin, int64_t end, std::byte*) {
      loops.reduce_rows(kind, job.in(0) + begin * shape.count, end - begin, shape.count, job.out() + begin);
    });
    return;
  }
  for_each_strip(job, shape.count * kStripColumns, [&](const float* x, int64_t columns, int64_t offset) {
    loops.reduce_columns(kind, x, shape.count, shape.inner, columns, job.out() + offset);
  });
}

std::optional<Kernel> compile_arg_max(const KernelRequest& request) {
  if (request.node.op != ir::Op::kArgMax || request.input(0).dtype != DType::kFloat32) return std::nullopt;
  const int64_t axis = request.node.get<ir::ArgMax>().axis;
  return kernel_with(reduced_shape(request.input(0).shape, axis, axis + 1));
}

// Where `extreme` is in a column. If the column holds a NaN, that is the extreme, and the first one counts.
int64_t find_extreme(const float* column, const ReducedShape& shape, float extreme, bool wants_last) {
  const int64_t step = wants_last && !std::isnan(extreme) ? -1 : 1;
  int64_t at = step > 0 ? 0 : shape.count - 1;
  for (int64_t left = shape.count; left > 1; --left) {
    const float value = column[at * shape.inner];
    if (value == extreme || std::isnan(value)) break;
    at += step;
  }
  return at;
}

// Finds the extreme with vectors, and then looks for it.
void launch_arg_max(const KernelJob& job) {
  const auto& shape = job.params<ReducedShape>();
  const auto& attrs = job.node.get<ir::ArgMax>();
  const ir::Reduction::Kind kind = attrs.smallest ? ir::Reduction::kMin : ir::Reduction::kMax;
  const int64_t strip_cost = 2 * shape.count * std::min(shape.inner, kStripColumns);
  for_each_strip(job, strip_cost, [&](const float* x, int64_t columns, int64_t offset) {
    float extremes[kStripColumns];
    if (shape.inner == 1) {
      job.simd.arrays.reduce_rows(kind, x, 1, shape.count, extremes);
    } else {
      job.simd.arrays.reduce_columns(kind, x, shape.count, shape.inner, columns, extremes);
    }
    int64_t* const out = job.out<int64_t>() + offset;
    for (int64_t i = 0; i < columns; ++i)
      out[i] = find_extreme(x + i, shape, extremes[i], attrs.last_of_equals);
  });
}

}  // namespace

const Family kSoftmax = {"softmax", compile_along_last_axis<ir::Op::kSoftmax>, launch_softmax};
const Family kLayerNorm = {"layer_norm", compile_along_last_axis<ir::Op::kLayerNorm>, launch_layer_norm};
const Family kReduce = {"reduce", compile_reduce, launch_reduce};
const Family kArgMax = {"arg_max", compile_arg_max, launch_arg_max};

}  // namespace hr::cpu
