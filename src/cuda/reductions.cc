// Operations that combine elements along axes.
#include <algorithm>
#include <bit>

#include "base/element.h"
#include "cuda/kernel_writer.h"

namespace hr::cuda {
namespace {

using ir::Op;

constexpr int64_t kThreads = KernelLaunch::kThreads;
// About what the largest GPUs run at once.
constexpr int64_t kEnoughThreads = 1 << 17;

int shift_for(int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(std::max<int64_t>(count, 1) - 1)));
}

// Expressions: `element` is in terms of `value` and `i`, `combined` of `p` and `q`, and `result` of `state`.
struct Fold {
  Code state, identity, element, combined, result;
};

Fold fold_of(const Request& request) {
  const DType dtype = request.input(0).dtype;
  const Code wide(wide_type_of(dtype)), value = join("convert<", wide, ">(value)");
  if (request.node.op == Op::kArgMax) {
    const auto& search = request.node.get<ir::Search>();
    return {join("Leader<", wide, ">"), "{0, -1}", join("{", value, ", i}"),
            join("lead<", listed(search.smallest, search.last_of_equals), ">(p, q)"), "state.index"};
  }
  using Kind = ir::Reduction::Kind;
  const Kind kind = request.node.get<ir::Reduction>().kind;
  const Code extreme = join("convert<", wide, ">(", kind == Kind::kMax ? "-" : "", "infinity())");
  constexpr std::string_view kCombined[] = {"add", "add", "mul", "max", "min"};
  return {wide, kind >= Kind::kMax ? extreme : join(kind == Kind::kProduct), value,
          join("op_", kCombined[kind], "(p, q)"), kind == Kind::kMean ? "state / count" : "state"};
}

struct Pass {
  Walk kept, reduced;
  int64_t pieces = 1;
  /// It reads the states that the pieces of an earlier pass left.
  bool is_second = false;

  int64_t results() const { return pieces * product(kept.shape); }
  int64_t piece() const { return ceil_div(product(reduced.shape), pieces); }
  bool is_dense() const { return reduced.strides[0].back() == 1; }
  /// Of the number of threads that share a result.
  int shift() const {
    const int fitting = std::min(shift_for(piece() / 4), shift_for(kThreads));
    if (is_dense()) return fitting;
    // A warp should still read whole lines across the results.
    const int room = shift_for(kThreads) - std::min(shift_for(results()), 5);
    return std::min({fitting, room, shift_for(kEnoughThreads / results())});
  }
};

KernelLaunch launch_of(const Request& request, const Pass& pass) {
  KernelWriter writer(request, "reduce", {text::reductions});
  const Fold fold = fold_of(request);
  const auto walk = [&](const Walk& along) {
    return join("Walk<", along.shape.size(), ">{",
                listed(writer.sizes(along.shape), writer.ints(along.strides[0])), "}");
  };
  const Code load = pass.is_second
                        ? join("return ", writer.pointer({Location::kScratch}, "State"), "[offset]")
                        : join("const auto value = ", writer.input(0), "[offset]; return ", fold.element);
  const Code store = pass.pieces > 1
                         ? join(writer.pointer({Location::kScratch}, "State"), "[position] = state")
                         : join(writer.result(), "[position] = convert<", type_of(request.node.type.dtype),
                                ">(", fold.result, ")");
  const int shift = pass.shift();
  const Code sharing =
      listed(writer.number(1 << shift), writer.number(pass.is_dense() ? 0 : shift_for(kThreads) - shift),
             writer.number(pass.is_dense() ? shift : 0));
  return writer.in_blocks(
      ceil_div(pass.results(), kThreads >> shift),
      join("using State = ", fold.state, ";\nconst int count = ",
           writer.number(request.input(0).size() / request.node.type.size()), ";\nreduce<State>(",
           listed(writer.sizes({pass.pieces, product(pass.kept.shape)}), walk(pass.kept), walk(pass.reduced),
                  writer.number(product(pass.reduced.shape)), writer.number(pass.piece()),
                  join("Sharing{", sharing, "}"), fold.identity,
                  join("\n  [&](int offset, int i) -> State { ", load, "; }"),
                  join("\n  [](State p, State q) { return ", fold.combined, "; }"),
                  join("\n  [&](int position, State state) { ", store, "; }")),
           ")"));
}

}  // namespace

Recipe reduce(const Request& request) {
  const Shape& x = request.input(0).shape;
  Shape reduced = x;
  for (size_t axis = 0; axis < x.size(); ++axis) reduced[axis] /= request.node.type.shape[axis];
  Pass first = {Walk{request.node.type.shape, {dense_strides(x)}}.simplified(),
                Walk{reduced, {dense_strides(x)}}.simplified()};
  // Where there are too few results to fill the GPU, each is made in pieces.
  const int64_t results = first.results(), per_thread = first.piece() >> first.shift();
  first.pieces = std::min(kEnoughThreads / (results << first.shift()), per_thread / 16);
  if (first.pieces < 4) return first.pieces = 1, Recipe{"reduce", {launch_of(request, first)}};
  const Pass second = {{{results}, {{1}}}, {{first.pieces}, {{results}}}, 1, true};
  constexpr int64_t kLargestState = 16;
  return {"reduce", {launch_of(request, first), launch_of(request, second)}, first.results() * kLargestState};
}

Recipe cumulate(const Request& request) {
  const auto& running = request.node.get<ir::Running>();
  const ir::Type& type = request.node.type;
  const int64_t count = type.shape[running.axis], outer = product(type.shape, 0, running.axis);
  KernelWriter writer(request, "cumulate", {text::reductions});
  const Code arguments = listed(writer.input(0), writer.result(),
                                writer.sizes({outer, type.size() / outer / count}), writer.number(count),
                                join("[](auto p, auto q) { return op_",
                                     running.kind == ir::Running::kSum ? "add" : "mul", "(p, q); }"));
  const std::string_view wide = is_float(type.dtype) ? "double" : wide_type_of(type.dtype);
  return {"cumulate",
          {writer.for_each(type.size() / count, join("cumulate<", wide, ">(index, ", arguments, ")"))}};
}

Recipe resample(const Request& request) {
  const ir::Type& type = request.node.type;
  const int64_t axis = request.node.get<ir::Along>().axis;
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
