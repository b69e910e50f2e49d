// Highway includes this file again for each target.
#include "cpu/simd.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "ir/reference_parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd.cc"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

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
#include "cpu/simd/elementwise-inl.h"
#include "cpu/simd/convert-inl.h"
#include "cpu/simd/codes-inl.h"
#include "cpu/simd/rescale-inl.h"
#include "cpu/simd/multiply-inl.h"
#include "cpu/simd/product-inl.h"
#include "cpu/simd/winograd-inl.h"
#include "cpu/simd/depthwise-inl.h"
#include "cpu/simd/window-inl.h"
#include "cpu/simd/rows-inl.h"
#include "cpu/simd/attention-inl.h"
#include "cpu/simd/transpose-inl.h"
#include "cpu/simd/gradient-inl.h"
#include "cpu/simd/update-inl.h"
// clang-format on

namespace hr::cpu::HWY_NAMESPACE {

static const Simd* table() {
  static const Simd kTable = {kPanelWidth,
                              products(),
                              has_exact_quads(),
                              HWY_TARGET == HWY_AVX3 && has_exact_quads(),
                              rescale,
                              look_up,
                              look_up_pairs,
                              winograd_input,
                              winograd_output,
                              energies,
                              attention_weights,
                              dots,
                              scale_rows,
                              widen,
                              narrow,
                              depthwise,
                              pool,
                              blend,
                              chain,
                              instruction,
                              softmax,
                              layer_norm,
                              reduce_rows,
                              reduce_columns,
                              transpose,
                              spin,
                              {outer, correlate, column_sums, winners, spread, noise, update}};
  return &kTable;
}

}  // namespace hr::cpu::HWY_NAMESPACE

HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hr::cpu {

static const Simd* if_supported([[maybe_unused]] int64_t target, const Simd* (*table)()) {
  return table != nullptr && (hwy::SupportedTargets() & target) != 0 ? table() : nullptr;
}

const Simd* simd_for(Isa isa) {
  switch (isa) {
    case Isa::kAvx512: return if_supported(HWY_AVX3, HWY_CHOOSE_AVX3(table));
    case Isa::kAvx2: return if_supported(HWY_AVX2, HWY_CHOOSE_AVX2(table));
    case Isa::kNeon: return if_supported(HWY_NEON, HWY_CHOOSE_NEON(table));
    case Isa::kScalar: break;
  }
  return (HWY_CHOOSE_FALLBACK(table))();
}

}  // namespace hr::cpu
#endif
