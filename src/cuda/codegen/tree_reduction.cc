#include "cuda/codegen/tree_reduction.h"

#include <algorithm>

namespace hr::cuda {
namespace {

struct ReductionPass {
  StridedShape kept;
  StridedShape reduced;
  /// With several, it leaves the state of each piece in the scratch memory.
  int64_t pieces = 1;
  /// Its terms are the states that an earlier pass left.
  bool reads_pieces = false;

  int64_t results() const { return pieces * product(kept.shape); }
  int64_t piece_size() const { return ceil_div(product(reduced.shape), pieces); }
  bool has_dense_terms() const { return reduced.strides[0].back() == 1; }

  /// The base-2 logarithm of the number of threads that share a result.
  int log_threads() const {
    constexpr int64_t kMinTermsPerThread = 4;
    constexpr int kLogWarpThreads = 5;
    const int log_block = ceil_log2(kThreadsPerBlock);
    const int useful = std::min(ceil_log2(piece_size() / kMinTermsPerThread), log_block);
    if (has_dense_terms()) return useful;
    // A warp should still read whole lines across the results.
    const int available = log_block - std::min(ceil_log2(results()), kLogWarpThreads);
    return std::min({useful, available, ceil_log2(kEnoughThreads / results())});
  }
};

Code strided_shape_code(KernelWriter& writer, const StridedShape& strided) {
  return template_of("StridedShape", strided.shape.size()) +
         braced(writer.sizes(strided.shape), writer.ints(strided.strides[0]));
}

// Neighbouring threads go along whichever is dense: the terms, or the results.
Code thread_layout_code(KernelWriter& writer, const ReductionPass& pass) {
  const int log_threads = pass.log_threads();
  const int part_shift = pass.has_dense_terms() ? 0 : ceil_log2(kThreadsPerBlock) - log_threads;
  const int result_shift = pass.has_dense_terms() ? log_threads : 0;
  return "ThreadLayout" +
         braced(writer.number(1 << log_threads), writer.number(part_shift), writer.number(result_shift));
}

KernelLaunch pass_kernel(const Request& request, const TreeReduction& reduction, const ReductionPass& pass) {
  KernelWriter writer(request, reduction.name, reduction.headers);
  TreeReduction::Expressions code = reduction.write(writer);
  if (pass.reads_pieces) code.term = writer.pointer(Location::scratch(), "State") + "[offset]";
  if (pass.pieces > 1) code.store = writer.pointer(Location::scratch(), "State") + "[position] = state";

  const Code load = join("\n  [&](int offset, int i) -> State { return ", code.term, "; }");
  const Code combine = join("\n  [](State p, State q) -> State { return ", code.combine, "; }");
  const Code store = join("\n  [&](int position, State state) { ", code.store, "; }");
  const Code call = call_of("reduce<State>", writer.sizes({pass.pieces, product(pass.kept.shape)}),
                            strided_shape_code(writer, pass.kept), strided_shape_code(writer, pass.reduced),
                            writer.number(product(pass.reduced.shape)), writer.number(pass.piece_size()),
                            thread_layout_code(writer, pass), code.identity, load, combine, store);
  const int64_t results_per_block = kThreadsPerBlock >> pass.log_threads();
  return writer.in_blocks(ceil_div(pass.results(), results_per_block),
                          join("using State = ", code.state, ";\n", call));
}

}  // namespace

KernelLaunch reduction_kernel(const Request& request, const TreeReduction& reduction) {
  return pass_kernel(request, reduction, {reduction.kept, reduction.reduced});
}

NodeWork reduction_work(const Request& request, const TreeReduction& reduction) {
  constexpr int64_t kMaxStateBytes = 16;
  constexpr int64_t kMinTermsPerThread = 16;
  constexpr int64_t kMinPieces = 4;
  ReductionPass first = {reduction.kept, reduction.reduced};
  const int64_t results = first.results();
  const int64_t threads = results << first.log_threads();
  const int64_t terms_per_thread = first.piece_size() >> first.log_threads();
  const int64_t pieces = std::min(kEnoughThreads / threads, terms_per_thread / kMinTermsPerThread);
  if (pieces < kMinPieces) return {reduction.name, {reduction_kernel(request, reduction)}};

  first.pieces = pieces;
  const ReductionPass second = {.kept = StridedShape{{results}, {{1}}},
                                .reduced = StridedShape{{pieces}, {{results}}},
                                .reads_pieces = true};
  return {.name = reduction.name,
          .actions = {pass_kernel(request, reduction, first), pass_kernel(request, reduction, second)},
          .scratch_bytes = first.results() * kMaxStateBytes};
}

}  // namespace hr::cuda
