// Operations that combine elements along axes.
#include <algorithm>

#include "base/element.h"
#include "cuda/folding.h"

namespace hr::cuda {
namespace {

using ir::Op;

Folding::Parts reduction_parts(const Request& request, KernelWriter& writer) {
  const Code wide(wide_type_of(request.input(0).dtype)),
      value = join("convert<", wide, ">(", writer.input(0), "[offset])");
  const auto store = [&](const Code& result) {
    return join(writer.result(), "[position] = convert<", type_of(request.node.type.dtype), ">(", result,
                ")");
  };
  if (request.node.op == Op::kArgMax) {
    const auto& search = request.node.get<ir::ArgMax>();
    return {join("Leader<", wide, ">"), "{0, -1}", join("{", value, ", i}"),
            join("lead<", listed(search.smallest, search.last_of_equals), ">(p, q)"), store("state.index")};
  }
  using Kind = ir::Reduction::Kind;
  const Kind kind = request.node.get<ir::Reduction>().kind;
  const Code extreme = join("convert<", wide, ">(", kind == Kind::kMax ? "-" : "", "infinity())");
  constexpr std::string_view kCombined[] = {"add", "add", "mul", "max", "min"};
  return {wide, kind >= Kind::kMax ? extreme : join(kind == Kind::kProduct), value,
          join("op_", kCombined[kind], "(p, q)"),
          store(kind == Kind::kMean
                    ? "state / " + writer.number(request.input(0).size() / request.node.type.size())
                    : "state")};
}

}  // namespace

Recipe reduce(const Request& request) {
  const Shape& x = request.input(0).shape;
  Shape reduced = x;
  for (size_t axis = 0; axis < x.size(); ++axis) reduced[axis] /= request.node.type.shape[axis];
  return fold(request,
              {"reduce", Walk{request.node.type.shape, {dense_strides(x)}}.simplified(),
               Walk{reduced, {dense_strides(x)}}.simplified(), std::bind_front(reduction_parts, request)});
}

Recipe cumulate(const Request& request) {
  const auto& running = request.node.get<ir::Cumulative>();
  const ir::Type& type = request.node.type;
  const int64_t count = type.shape[running.axis], outer = product(type.shape, 0, running.axis);
  KernelWriter writer(request, "cumulate", {text::reductions});
  const Code arguments = listed(writer.input(0), writer.result(),
                                writer.sizes({outer, type.size() / outer / count}), writer.number(count),
                                join("[](auto p, auto q) { return op_",
                                     running.kind == ir::Cumulative::kSum ? "add" : "mul", "(p, q); }"));
  const std::string_view wide = is_float(type.dtype) ? "double" : wide_type_of(type.dtype);
  return {"cumulate",
          {writer.for_each(type.size() / count, join("cumulate<", wide, ">(index, ", arguments, ")"))}};
}

Recipe resample(const Request& request) {
  const ir::Type& type = request.node.type;
  const int64_t axis = request.node.get<ir::AlongAxis>().axis;
  KernelWriter writer(request, "resample", {text::reductions});
  const Code arguments = listed(writer.input(0), writer.input(1), writer.input(2), writer.result(),
                                writer.sizes({product(type.shape, 0, axis), type.shape[axis],
                                              product(type.shape, axis + 1, type.rank())}),
                                writer.number(request.input(0).shape[axis]),
                                writer.number(request.input(1).shape[1]), writer.reporter());
  return {"resample", {writer.for_each(type.size(), join("resample(index, ", arguments, ")"))}};
}

Recipe over_rows(const Request& request) {
  const ir::Node& node = request.node;
  const int64_t count = node.type.shape.back(), rows = node.type.size() / count, lanes = lanes_for(count);
  // With many rows, a thread does several packs and waits less for the others.
  const int64_t packs = rows * count / lanes > kEnoughThreads ? 8 : 1;
  const int shift = std::min(
      std::max(shift_for(count / lanes / packs), std::min(shift_for(count / lanes), 3)), shift_for(kThreads));
  KernelWriter writer(request, name_of(node.op), {text::rows});
  const Code start = listed(
      join("Row<", lanes, ">(", listed(writer.number(rows), writer.number(count), writer.number(shift)), ")"),
      writer.input(0));
  const Code call =
      node.op == Op::kSoftmax
          ? join("softmax<", node.get<ir::Softmax>().log, ">(", listed(start, writer.result()), ")")
          : join("layer_norm(",
                 listed(start, writer.input(1), writer.input(2), writer.result(),
                        writer.real(node.get<ir::Norm>().epsilon)),
                 ")");
  return {name_of(node.op), {writer.in_blocks(ceil_div(rows, kThreads >> shift), call)}, 0, 1};
}

}  // namespace hr::cuda
