// Operations that combine elements along axes.
#include <algorithm>

#include "base/dtype_traits.h"
#include "cuda/codegen/generators.h"
#include "cuda/codegen/tree_reduction.h"

namespace hr::cuda {
namespace {

using ir::Op;

// Over the axes along which the result has size 1. The caller supplies the expressions.
TreeReduction reduction_of_axes(const Request& request) {
  const Shape& x = request.input(0).shape;
  const Shape& kept = request.node.type.shape;
  Shape reduced = x;
  for (size_t axis = 0; axis < x.size(); ++axis) reduced[axis] /= kept[axis];
  TreeReduction reduction;
  reduction.name = "reduce";
  reduction.headers = {text::reductions};
  reduction.kept = StridedShape{kept, {dense_strides(x)}}.coalesced();
  reduction.reduced = StridedShape{reduced, {dense_strides(x)}}.coalesced();
  return reduction;
}

Code wide_term(KernelWriter& writer, const Request& request) {
  return converted(wide_type_of(request.input(0).dtype), writer.input(0) + "[offset]");
}

Code store_result(KernelWriter& writer, const Request& request, const Code& value) {
  return join(writer.result(), "[position] = ", converted(type_of(request.node.type.dtype), value));
}

struct Combiner {
  Op op;
  Code identity;
};

Combiner combiner_of(ir::Reduction::Kind kind, std::string_view type) {
  switch (kind) {
    case ir::Reduction::kProduct: return {Op::kMul, "1"};
    case ir::Reduction::kMax: return {Op::kMax, converted(type, "-infinity()")};
    case ir::Reduction::kMin: return {Op::kMin, converted(type, "infinity()")};
    default: return {Op::kAdd, "0"};
  }
}

// The base-2 logarithm of the number of threads that share a row.
int log_threads_per_row(int64_t rows, int64_t packs_per_row) {
  constexpr int kLogLeastThreads = 3;
  // With many rows, a thread does several packs and waits less for the others.
  const int64_t packs_per_thread = rows * packs_per_row > kEnoughThreads ? 8 : 1;
  const int least = std::min(ceil_log2(packs_per_row), kLogLeastThreads);
  return std::clamp(ceil_log2(packs_per_row / packs_per_thread), least, ceil_log2(kThreadsPerBlock));
}

}  // namespace

NodeWork reduce(const Request& request) {
  const ir::Reduction::Kind kind = request.node.get<ir::Reduction>().kind;
  const std::string_view wide = wide_type_of(request.input(0).dtype);
  const Combiner combiner = combiner_of(kind, wide);
  TreeReduction reduction = reduction_of_axes(request);
  reduction.write = [&](KernelWriter& writer) -> TreeReduction::Expressions {
    Code result = "state";
    if (kind == ir::Reduction::kMean)
      result += " / " + writer.number(request.input(0).size() / request.node.type.size());
    return {.state = Code(wide),
            .identity = combiner.identity,
            .term = wide_term(writer, request),
            .combine = call_of(function_of(combiner.op), "p", "q"),
            .store = store_result(writer, request, result)};
  };
  return reduction_work(request, reduction);
}

NodeWork arg_max(const Request& request) {
  const auto& search = request.node.get<ir::ArgMax>();
  TreeReduction reduction = reduction_of_axes(request);
  reduction.write = [&](KernelWriter& writer) -> TreeReduction::Expressions {
    return {
        .state = template_of("Candidate", wide_type_of(request.input(0).dtype)),
        .identity = "{0, -1}",
        .term = braced(wide_term(writer, request), "i"),
        .combine = call_of(template_of("better_candidate", search.smallest, search.last_of_equals), "p", "q"),
        .store = store_result(writer, request, "state.index")};
  };
  return reduction_work(request, reduction);
}

NodeWork cumulate(const Request& request) {
  const auto& attrs = request.node.get<ir::Cumulative>();
  const ir::Type& type = request.node.type;
  const int64_t count = type.shape[attrs.axis];
  const Shape lines = {product(type.shape, 0, attrs.axis), product(type.shape, attrs.axis + 1, type.rank())};
  const Op op = attrs.kind == ir::Cumulative::kSum ? Op::kAdd : Op::kMul;
  const Code combiner = join("[](auto p, auto q) { return ", function_of(op), "(p, q); }");
  const std::string_view wide = is_float(type.dtype) ? "double" : wide_type_of(type.dtype);

  KernelWriter writer(request, "cumulate", {text::reductions});
  const Code call = call_of(template_of("cumulate", wide), "index", writer.input(0), writer.result(),
                            writer.sizes(lines), writer.number(count), combiner);
  return {"cumulate", {writer.for_each(product(lines), call)}};
}

NodeWork resample(const Request& request) {
  const ir::Type& type = request.node.type;
  const int64_t axis = request.node.get<ir::AlongAxis>().axis;
  const Shape sizes = {product(type.shape, 0, axis), type.shape[axis],
                       product(type.shape, axis + 1, type.rank())};
  const int64_t input_size = request.input(0).shape[axis];
  const int64_t taps = request.input(1).shape[1];
  KernelWriter writer(request, "resample", {text::reductions});
  const Code call =
      call_of("resample", "index", writer.input(0), writer.input(1), writer.input(2), writer.result(),
              writer.sizes(sizes), writer.number(input_size), writer.number(taps), writer.error_reporter());
  return {"resample", {writer.for_each(type.size(), call)}};
}

NodeWork softmax_or_layer_norm(const Request& request) {
  const ir::Node& node = request.node;
  const int64_t columns = node.type.shape.back();
  const int64_t rows = node.type.size() / columns;
  const int64_t lanes = lanes_for(columns);
  const int log_threads = log_threads_per_row(rows, columns / lanes);

  KernelWriter writer(request, name_of(node.op), {text::rows});
  const Code row = call_of(template_of("Row", lanes), writer.number(rows), writer.number(columns),
                           writer.number(log_threads));
  Code call;
  if (node.op == Op::kSoftmax) {
    call =
        call_of(template_of("softmax", node.get<ir::Softmax>().log), row, writer.input(0), writer.result());
  } else {
    const auto& norm = node.get<ir::Norm>();
    call = call_of(template_of("layer_norm", norm.centres), row, writer.input(0), writer.input(1),
                   writer.input(2), writer.result(), writer.real(norm.epsilon));
  }
  const int64_t blocks = ceil_div(rows, kThreadsPerBlock >> log_threads);
  return {.name = name_of(node.op),
          .actions = {writer.in_blocks(blocks, call)},
          .may_overwrite = kMayOverwriteFirst};
}

}  // namespace hr::cuda
