// The table of product kernels. Highway includes this file again for each target.
#include "cpu/simd/products.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>
#include <type_traits>
#include <utility>

#include "base/shape.h"
#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/products.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();

// These have no include guards, and each builds on those above it.
// clang-format off
#include "cpu/simd/vector-inl.h"
#include "cpu/simd/dot-inl.h"
#include "cpu/simd/tile-inl.h"
#include "cpu/simd/product-inl.h"
#include "cpu/simd/sorted_product-inl.h"
#include "cpu/simd/outer_product-inl.h"
// clang-format on

namespace hr::cpu::HWY_NAMESPACE {
namespace {

using Format = ir::ProductFormat;

// `multiply<Dot>` has this tile, and takes blocks of one 32-bit word.
constexpr TileShape kTile = {kTileRows, kPanelWidth};
constexpr PanelLayout words_of(int64_t values) { return {kPanelWidth, values, 4, 4}; }

constexpr ProductKernel kKernels[] = {
    {.name = "f32",
     .format = Format::kFloat32,
     .tile = kTile,
     .packing = words_of(1),
     .multiply = multiply<Float32Dot>},

#if HWY_TARGET == HWY_AVX3
    {.name = "bf16",
     .format = Format::kBFloat16,
     .tile = kTile,
     .packing = words_of(2),
     .needs = Extension::kAvx512Bf16,
     .multiply = multiply<BFloat16Dot>},
    {.name = "s16_vnni",
     .format = Format::kInt16,
     .tile = kTile,
     .packing = words_of(2),
     .needs = Extension::kAvx512Vnni,
     .multiply = multiply<VnniInt16Dot>},
    {.name = "u8s8_vnni",
     .format = Format::kUInt8Int8,
     .tile = kTile,
     .packing = words_of(4),
     .needs = Extension::kAvx512Vnni,
     .multiply = multiply<VnniByteDot>},
#elif HWY_TARGET == HWY_AVX2
    {.name = "s16_avxvnni",
     .format = Format::kInt16,
     .tile = kTile,
     .packing = words_of(2),
     .needs = Extension::kAvxVnni,
     .multiply = multiply<VnniInt16Dot>},
    {.name = "u8s8_avxvnni",
     .format = Format::kUInt8Int8,
     .tile = kTile,
     .packing = words_of(4),
     .needs = Extension::kAvxVnni,
     .multiply = multiply<VnniByteDot>},
#elif HWY_TARGET == HWY_NEON
    {.name = "u8s8_dotprod",
     .format = Format::kUInt8Int8,
     .tile = kTile,
     .packing = words_of(4),
     .needs = Extension::kArmDotProduct,
     .multiply = multiply<ArmByteDot>},
#else
    // This is slower than float32. It is here to show, on any machine, what bfloat16 does to a model's
    // results.
    {.name = "bf16_emulated",
     .format = Format::kBFloat16,
     .tile = kTile,
     .packing = words_of(2),
     .multiply = multiply<BFloat16Dot>},
#endif

    {.name = "s16",
     .format = Format::kInt16,
     .tile = kTile,
     .packing = words_of(2),
     .multiply = multiply<Int16Dot>},

#if HWY_TARGET <= HWY_AVX2
    {.name = "u8s8_sorted",
     .format = Format::kSortedBytes,
     .tile = TileShape{1, kSortedWidth},
     .packing = PanelLayout{kSortedWidth, 4, 4, 4},
     .multiply = multiply_sorted,
     .sort_panel = sort_panel},
#else
    {.name = "u8s8",
     .format = Format::kUInt8Int8,
     .tile = kTile,
     .packing = words_of(4),
     .multiply = multiply<ByteDot>},
#endif
};

// The loops count by index, because a loop over references keeps the sums in memory.
float multiply_adds(int64_t rounds) {
  constexpr int kSums = 12;
  Vec sums[kSums];
#pragma GCC unroll 12
  for (int i = 0; i < kSums; ++i) sums[i] = splat(0);
  // Each multiply-add is two FLOPs, and adds 2 to its lane.
  const Vec one = splat(1);
  const Vec two = splat(2);
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (int i = 0; i < kSums; ++i) add_product(sums[i], one, two);
  }
  Vec total = splat(0);
#pragma GCC unroll 12
  for (int i = 0; i < kSums; ++i) total += sums[i];
  return sum_of_lanes(total);
}

const ProductLoops* loops() {
  static constexpr ProductLoops kLoops = {kKernels, outer_product, multiply_adds};
  return &kLoops;
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE

HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hr::cpu {

const ProductLoops* product_loops(Isa isa) {
  return LoopsByTarget<ProductLoops>{HR_EACH_TARGET(loops)}.find(isa);
}

}  // namespace hr::cpu
#endif
