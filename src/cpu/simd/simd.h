// The inner loops, compiled once for each instruction set. Each runs on one thread and cannot fail, and the
// kernel families decide how work is cut up. No loop touches memory past an operand's end.
#pragma once

#include <cstdint>

#include "cpu/isa.h"
#include "cpu/simd/arrays.h"
#include "cpu/simd/blocks.h"
#include "cpu/simd/products.h"
#include "cpu/simd/windows.h"
#include "ir/product_format.h"

namespace hr::cpu {

struct Simd {
  ProductLoops products;
  WindowLoops windows;
  ArrayLoops arrays;
  BlockLoops blocks;
  /// The float32 kernel for any number of rows. Its tile has kTileRows rows.
  const ProductKernel& float_product;
};

/// Null if this build or this processor lacks `isa`.
const Simd* simd_for(Isa isa);

/// The first row of the table that has this format, that this processor runs, and that is meant for a product
/// of so many rows. Null if there is none. With the default it is the kernel that takes any number of rows,
/// whose packing the others of its format share.
const ProductKernel* find_product_kernel(const ProductLoops& products, ir::ProductFormat format,
                                         int64_t rows = 1);

}  // namespace hr::cpu
