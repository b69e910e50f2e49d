#include "cuda/folding.h"

#include <algorithm>

namespace hr::cuda {
namespace {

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

KernelLaunch launch_of(const Request& request, const Folding& folding, const Pass& pass) {
  KernelWriter writer =
      folding.name == "reduce"
          ? KernelWriter(request, folding.name, {text::reductions})
          : KernelWriter(request, folding.name, {text::reductions, text::windows, text::training});
  const Folding::Parts parts = folding.write(writer);
  const auto walk = [&](const Walk& along) {
    return join("Walk<", along.shape.size(), ">{",
                listed(writer.sizes(along.shape), writer.ints(along.strides[0])), "}");
  };
  const Code term = pass.is_second ? writer.pointer({Location::kScratch}, "State") + "[offset]" : parts.term;
  const Code store =
      pass.pieces > 1 ? writer.pointer({Location::kScratch}, "State") + "[position] = state" : parts.store;
  const int shift = pass.shift();
  const Code sharing =
      listed(writer.number(1 << shift), writer.number(pass.is_dense() ? 0 : shift_for(kThreads) - shift),
             writer.number(pass.is_dense() ? shift : 0));
  return writer.in_blocks(
      ceil_div(pass.results(), kThreads >> shift),
      join("using State = ", parts.state, ";\nreduce<State>(",
           listed(writer.sizes({pass.pieces, product(pass.kept.shape)}), walk(pass.kept), walk(pass.reduced),
                  writer.number(product(pass.reduced.shape)), writer.number(pass.piece()),
                  join("Sharing{", sharing, "}"), parts.identity,
                  join("\n  [&](int offset, int i) -> State { return ", term, "; }"),
                  join("\n  [](State p, State q) -> State { return ", parts.combined, "; }"),
                  join("\n  [&](int position, State state) { ", store, "; }")),
           ")"));
}

}  // namespace

Recipe fold(const Request& request, const Folding& folding, bool may_use_scratch) {
  constexpr int64_t kLargestState = 16;
  Pass first = {folding.kept, folding.reduced};
  const int64_t results = first.results(), per_thread = first.piece() >> first.shift();
  const int64_t pieces = std::min(kEnoughThreads / (results << first.shift()), per_thread / 16);
  if (pieces < 4 || !may_use_scratch) return {folding.name, {launch_of(request, folding, first)}};
  first.pieces = pieces;
  const Pass second = {Walk{{results}, {{1}}}, Walk{{pieces}, {{results}}}, 1, true};
  return {folding.name,
          {launch_of(request, folding, first), launch_of(request, folding, second)},
          first.results() * kLargestState};
}

}  // namespace hr::cuda
