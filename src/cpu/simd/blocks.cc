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

using enum ir::CodeFormat;

template <ir::CodeFormat kCodes, class Dot>
constexpr BlockKernel int8_kernel(std::string_view name, Extension needs = Extension::kNone) {
  BlockKernel kernel = {name, kCodes, needs, multiply_int8<kCodes, Dot>};
  if constexpr (kCodes == k2Bits || kCodes == k4Bits || kCodes == k8Bits) {
    kernel.multiply_floats = multiply_floats<kCodes>;
    kernel.dequantise = dequantise_panel<kCodes>;
  }
  return kernel;
}

template <ir::CodeFormat kCodes>
constexpr BlockKernel float_kernel(std::string_view name) {
  return {name, kCodes, Extension::kNone, nullptr, multiply_floats<kCodes>, dequantise_panel<kCodes>};
}

#if HWY_TARGET <= HWY_AVX2
constexpr Extension kVnni = HWY_TARGET == HWY_AVX2 ? Extension::kAvxVnni : Extension::kAvx512Vnni;
#endif

constexpr BlockKernel kBlockKernels[] = {
#if HWY_TARGET <= HWY_AVX2
    int8_kernel<k2Bits, VnniCodeDot>("q2_vnni", kVnni),
    int8_kernel<k4Bits, VnniCodeDot>("q4_vnni", kVnni),
    int8_kernel<k5Bits, VnniCodeDot>("q5_vnni", kVnni),
    int8_kernel<k6Bits, VnniCodeDot>("q6_vnni", kVnni),
    int8_kernel<k8Bits, VnniCodeDot>("q8_vnni", kVnni),
    int8_kernel<kTable, VnniCodeDot>("table_vnni", kVnni),
#elif HWY_TARGET == HWY_NEON
    int8_kernel<k2Bits, ArmCodeDot<0> >("q2_dotprod", Extension::kArmDotProduct),
    int8_kernel<k4Bits, ArmCodeDot<0> >("q4_dotprod", Extension::kArmDotProduct),
    int8_kernel<k5Bits, ArmCodeDot<0> >("q5_dotprod", Extension::kArmDotProduct),
    int8_kernel<k6Bits, ArmCodeDot<0> >("q6_dotprod", Extension::kArmDotProduct),
    int8_kernel<k8Bits, ArmCodeDot<128> >("q8_dotprod", Extension::kArmDotProduct),
    int8_kernel<kTable, ArmCodeDot<128> >("table_dotprod", Extension::kArmDotProduct),
#endif
    int8_kernel<k2Bits, NibbleCodeDot>("q2"),
    int8_kernel<k4Bits, NibbleCodeDot>("q4"),
    int8_kernel<k5Bits, PairCodeDot>("q5"),
    int8_kernel<k6Bits, PairCodeDot>("q6"),
    int8_kernel<k8Bits, ByteCodeDot>("q8"),
    int8_kernel<kTable, ByteCodeDot>("table"),
    float_kernel<kFloat16>("f16"),
    float_kernel<kBFloat16>("bf16"),
    float_kernel<kFloat32>("f32"),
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
