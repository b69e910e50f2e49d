// Softmax, layer norm and reductions. No thread shares a line, so the thread count cannot change a sum.
#include "cpu/family.h"

namespace hr::cpu {
namespace {

struct Lines {
  int64_t outer, count, inner;
};

template <ir::Op kOp>
std::optional<Kernel> compile_rows(const Request& request) {
  if (!request.is_f32(kOp)) return std::nullopt;
  const int64_t count = request.node.type.shape.back();
  return kernel_with(Lines{request.node.type.size() / count, count, 1}, 0, /*may_overwrite=*/1);
}

void launch_softmax(const Job& job) {
  const auto& p = job.params<Lines>();
  const bool log = job.node.get<ir::Softmax>().log;
  job.for_ranges(p.outer, 4 * p.count, [&](int64_t begin, int64_t end, std::byte*) {
    job.simd.softmax(job.in(0) + begin * p.count, end - begin, p.count, log, job.out() + begin * p.count);
  });
}

void launch_layer_norm(const Job& job) {
  const auto& p = job.params<Lines>();
  const float epsilon = job.node.get<ir::Norm>().epsilon;
  job.for_ranges(p.outer, 2 * p.count, [&](int64_t begin, int64_t end, std::byte*) {
    job.simd.layer_norm(job.in(0) + begin * p.count, end - begin, p.count, job.in(1), job.in(2), epsilon,
                        job.out() + begin * p.count);
  });
}

std::optional<Kernel> compile_reduce(const Request& request) {
  if (!request.is_f32(ir::Op::kReduce)) return std::nullopt;
  const Axes& axes = request.node.get<ir::Reduction>().axes;
  const Shape& shape = request.input(0).shape;
  if (axes.empty() || axes.back() - axes.front() + 1 != std::ssize(axes)) return std::nullopt;
  return kernel_with(Lines{product(shape, 0, axes.front()), product(shape, axes.front(), axes.back() + 1),
                           product(shape, axes.back() + 1, std::ssize(shape))});
}

void launch_reduce(const Job& job) {
  constexpr int64_t kColumns = 64;
  const auto& p = job.params<Lines>();
  const ir::Reduction::Kind kind = job.node.get<ir::Reduction>().kind;
  if (p.inner == 1) {
    return job.for_ranges(p.outer, p.count, [&](int64_t begin, int64_t end, std::byte*) {
      job.simd.reduce_rows(kind, job.in(0) + begin * p.count, end - begin, p.count, job.out() + begin);
    });
  }
  const int64_t strips = ceil_div(p.inner, kColumns);
  job.for_ranges(p.outer * strips, p.count * kColumns, [&](int64_t begin, int64_t end, std::byte*) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t outer = i / strips, column = i % strips * kColumns;
      job.simd.reduce_columns(kind, job.in(0) + outer * p.count * p.inner + column, p.count, p.inner,
                              std::min(kColumns, p.inner - column), job.out() + outer * p.inner + column);
    }
  });
}

std::optional<Kernel> compile_arg_max(const Request& request) {
  if (request.node.op != ir::Op::kArgMax || request.input(0).dtype != DType::kFloat32) return std::nullopt;
  const Shape& shape = request.input(0).shape;
  const int64_t axis = request.node.get<ir::ArgMax>().axis;
  return kernel_with(
      Lines{product(shape, 0, axis), shape[axis], product(shape, axis + 1, std::ssize(shape))});
}

// Finds the extreme with vectors, and then looks for it.
void launch_arg_max(const Job& job) {
  constexpr int64_t kColumns = 64;
  const auto& p = job.params<Lines>();
  const auto& search = job.node.get<ir::ArgMax>();
  const ir::Reduction::Kind kind = search.smallest ? ir::Reduction::kMin : ir::Reduction::kMax;
  const int64_t strips = ceil_div(p.inner, kColumns);
  job.for_ranges(p.outer * strips, 2 * p.count * std::min(p.inner, kColumns),
                 [&](int64_t begin, int64_t end, std::byte*) {
                   float best[kColumns];
                   for (int64_t i = begin; i < end; ++i) {
                     const int64_t outer = i / strips, first = i % strips * kColumns,
                                   columns = std::min(kColumns, p.inner - first);
                     const float* x = job.in(0) + outer * p.count * p.inner + first;
                     p.inner == 1 ? job.simd.reduce_rows(kind, x, 1, p.count, best)
                                  : job.simd.reduce_columns(kind, x, p.count, p.inner, columns, best);
                     for (int64_t c = 0; c < columns; ++c) {
                       const int64_t step = search.last_of_equals && !std::isnan(best[c]) ? -1 : 1;
                       int64_t at = step > 0 ? 0 : p.count - 1;
                       for (int64_t left = p.count;
                            left > 1 && x[at * p.inner + c] != best[c] && !std::isnan(x[at * p.inner + c]);
                            --left)
                         at += step;
                       job.out<int64_t>()[outer * p.inner + first + c] = at;
                     }
                   }
                 });
}

}  // namespace

const Family kArgMax = {"arg_max", compile_arg_max, launch_arg_max};
const Family kSoftmax = {"softmax", compile_rows<ir::Op::kSoftmax>, launch_softmax};
const Family kLayerNorm = {"layer_norm", compile_rows<ir::Op::kLayerNorm>, launch_layer_norm};
const Family kReduce = {"reduce", compile_reduce, launch_reduce};

}  // namespace hr::cpu
