#include "cpu/simd/simd.h"

#include <array>
#include <optional>

namespace hr::cpu {

using LoopsByIsa = std::array<std::optional<Simd>, std::size(kIsas)>;

static LoopsByIsa supported_loops() {
  LoopsByIsa loops;
  for (const Isa isa : kIsas) {
    const ProductLoops* products = product_loops(isa);
    if (products == nullptr) continue;
    const ProductKernel* float_product = find_product_kernel(*products, ir::ProductFormat::kFloat32);
    loops[static_cast<size_t>(isa)].emplace(
        Simd{*products, *window_loops(isa), *array_loops(isa), *block_loops(isa), *float_product});
  }
  return loops;
}

const Simd* simd_for(Isa isa) {
  static const LoopsByIsa kLoops = supported_loops();
  const std::optional<Simd>& simd = kLoops[static_cast<size_t>(isa)];
  return simd ? &*simd : nullptr;
}

const ProductKernel* find_product_kernel(const ProductLoops& products, ir::ProductFormat format,
                                         int64_t rows) {
  for (const ProductKernel& kernel : products.kernels) {
    if (kernel.format == format && rows >= kernel.min_rows && processor_has(kernel.needs)) return &kernel;
  }
  return nullptr;
}

}  // namespace hr::cpu
