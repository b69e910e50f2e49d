// The table of kernels for weights in blocks. Highway includes this file again for each target.
#include "cpu/simd/blocks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "base/element.h"
#include "base/memory.h"
#include "base/shape.h"
#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/blocks.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();

// These have no include guards, and each builds on those above it.
// clang-format off
#include "cpu/simd/vector-inl.h"
#include "cpu/simd/dot-inl.h"
#include "cpu/simd/block_panel-inl.h"
#include "cpu/simd/block_dot-inl.h"
#include "cpu/simd/block_int8-inl.h"
#include "cpu/simd/block_float-inl.h"
// clang-format on

namespace hr::cpu::HWY_NAMESPACE {
namespace {

template <int kBits, class Dot>
constexpr BlockKernel block_kernel(std::string_view name, Extension needs = Extension::kNone) {
  return {name, kBits, needs, multiply_int8<kBits, Dot>, multiply_floats<kBits>, dequantise_panel<kBits>};
}

constexpr BlockKernel kBlockKernels[] = {
#if HWY_TARGET == HWY_AVX3
    block_kernel<2, VnniCodeDot>("q2_vnni", Extension::kAvx512Vnni),
    block_kernel<4, VnniCodeDot>("q4_vnni", Extension::kAvx512Vnni),
    block_kernel<8, VnniCodeDot>("q8_vnni", Extension::kAvx512Vnni),
#elif HWY_TARGET == HWY_AVX2
    block_kernel<2, VnniCodeDot>("q2_avxvnni", Extension::kAvxVnni),
    block_kernel<4, VnniCodeDot>("q4_avxvnni", Extension::kAvxVnni),
    block_kernel<8, VnniCodeDot>("q8_avxvnni", Extension::kAvxVnni),
#elif HWY_TARGET == HWY_NEON
    block_kernel<2, ArmCodeDot<0> >("q2_dotprod", Extension::kArmDotProduct),
    block_kernel<4, ArmCodeDot<0> >("q4_dotprod", Extension::kArmDotProduct),
    block_kernel<8, ArmCodeDot<128> >("q8_dotprod", Extension::kArmDotProduct),
#endif
    block_kernel<2, NibbleCodeDot>("q2"),
    block_kernel<4, NibbleCodeDot>("q4"),
    block_kernel<8, ByteCodeDot>("q8"),
};

const BlockLoops* loops() {
  static constexpr BlockLoops kLoops = {kBlockKernels, kBlockWidth, quantise_row};
  return &kLoops;
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE

HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hr::cpu {

const BlockLoops* block_loops(Isa isa) { return LoopsByTarget<BlockLoops>{HR_EACH_TARGET(loops)}.find(isa); }

}  // namespace hr::cpu
#endif
