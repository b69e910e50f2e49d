// Highway includes this file again for each target.
#include "cpu/simd/arrays.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "base/element.h"
#include "base/fail.h"
#include "base/shape.h"
#include "cpu/simd/dispatch.h"
#include "ir/forest.h"
#include "ir/reference/scalar.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/arrays.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

// Asks g++ to interleave independent chains of operations, as Clang does unasked.
#if HWY_COMPILER_CLANG
#define HR_INTERLEAVED
#else
#define HR_INTERLEAVED __attribute__((optimize("schedule-insns", "sched-pressure")))
#endif

HWY_BEFORE_NAMESPACE();

// These have no include guards, and each builds on those above it.
// clang-format off
#include "cpu/simd/vector-inl.h"
#include "cpu/simd/math-inl.h"
#include "cpu/simd/activation-inl.h"
#include "cpu/simd/formula-inl.h"
#include "cpu/simd/narrow-inl.h"
#include "cpu/simd/convert-inl.h"
#include "cpu/simd/rescale-inl.h"
#include "cpu/simd/lookup-inl.h"
#include "cpu/simd/rows-inl.h"
#include "cpu/simd/small_product-inl.h"
#include "cpu/simd/attention-inl.h"
#include "cpu/simd/cells-inl.h"
#include "cpu/simd/transpose-inl.h"
#include "cpu/simd/tabular-inl.h"
#include "cpu/simd/training-inl.h"
// clang-format on

namespace hr::cpu::HWY_NAMESPACE {

static const ArrayLoops* loops() {
  static constexpr ArrayLoops kLoops = {.lanes = kLanes,
                                        .instruction = instruction,
                                        .superinstruction = superinstruction,
                                        .to_floats = convert_to_floats,
                                        .from_floats = convert_from_floats,
                                        .round_to_bytes = round_to_bytes,
                                        .rescale = rescale,
                                        .look_up = look_up,
                                        .look_up_pairs = look_up_pairs,
                                        .softmax = softmax,
                                        .log_softmax = log_softmax,
                                        .layer_norm = layer_norm,
                                        .reduce_rows = reduce_rows,
                                        .reduce_columns = reduce_columns,
                                        .sum_byte_columns = sum_byte_columns,
                                        .small_product = small_product<float>,
                                        .small_product_of_halves = small_product<uint16_t>,
                                        .small_product_by_columns = small_product_by_columns,
                                        .attention_weights = attention_weights,
                                        .scale_row = scale_row,
                                        .tanh_cell = tanh_cell,
                                        .lstm_cell = lstm_cell,
                                        .gru_cell = gru_cell,
                                        .gru_reset = gru_reset,
                                        .transpose = transpose,
                                        .masked_trees = masked_trees,
                                        .distances = distances,
                                        .column_sums = column_sums,
                                        .noise = noise,
                                        .update = update};
  return &kLoops;
}

}  // namespace hr::cpu::HWY_NAMESPACE

HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hr::cpu {

const ArrayLoops* array_loops(Isa isa) { return LoopsByTarget<ArrayLoops>{HR_EACH_TARGET(loops)}.find(isa); }

}  // namespace hr::cpu
#endif
