// Highway includes this file again for each target.
#include "cpu/simd/windows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "base/shape.h"
#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/windows.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();

// These have no include guards, and each builds on those above it.
// clang-format off
#include "cpu/simd/vector-inl.h"
#include "cpu/simd/dot-inl.h"
#include "cpu/simd/depthwise-inl.h"
#include "cpu/simd/grouped-inl.h"
#include "cpu/simd/winograd-inl.h"
#include "cpu/simd/pool-inl.h"
#include "cpu/simd/window_gradient-inl.h"
// clang-format on

namespace hr::cpu::HWY_NAMESPACE {

static const WindowLoops* loops() {
  static const WindowLoops kLoops = {.depthwise = depthwise,
                                     .byte_depthwise_format = byte_depthwise_format(),
                                     .grouped = filter_groups,
                                     .lanes = kLanes,
                                     .winograd_input = winograd_input,
                                     .winograd_output = winograd_output,
                                     .zero_tiny_taps = zero_tiny_taps,
                                     .sums_of_squares = sums_of_squares,
                                     .max_pool = max_pool,
                                     .max_pool_bytes = max_pool_bytes,
                                     .sum_pool = sum_pool,
                                     .weighted_sum = weighted_sum,
                                     .max_pool_indices = max_pool_indices,
                                     .window_gradient = window_gradient,
                                     .depthwise_gradient = depthwise_gradient};
  return &kLoops;
}

}  // namespace hr::cpu::HWY_NAMESPACE

HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hr::cpu {

const WindowLoops* window_loops(Isa isa) {
  return LoopsByTarget<WindowLoops>{HR_EACH_TARGET(loops)}.find(isa);
}

}  // namespace hr::cpu
#endif
