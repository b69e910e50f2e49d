// The attributes of the IR's operations. Each struct lists its fields in `fields`, which the printer and the
// hasher call. A field that the node's type already tells may be left out.
#pragma once

#include <type_traits>
#include <variant>

#include "base/compact_variant.h"
#include "ir/attributes/basic.h"
#include "ir/attributes/blocks.h"
#include "ir/attributes/cached_attention.h"
#include "ir/attributes/products.h"
#include "ir/attributes/tabular.h"
#include "ir/attributes/training.h"

namespace hr::ir {

/// Compact, since a large program that outgrows the processor's caches slows every pass.
using Attrs =
    CompactVariant<std::monostate, Type, InputIndex, Literal, Bounds, Formula, Permutation, Region, Pads,
                   Insertion, AlongAxis, Reduction, ArgMax, TopK, Cumulative, Scatter, Softmax, Norm, Pool,
                   MatMul, Conv, Attention, RoiAlign, Recurrent, Fourier, Random, Packing, Transfer,
                   Bottleneck, Requantisation, WeightGradient, WindowGradient, Blocks, BlockPanels,
                   BlockMatMul, CachedAttention, Forest, Find, Coupling>;

/// Calls `f(name, value)` for each field.
void for_each_field(const Attrs& attrs, auto&& f) {
  attrs.visit([&]<class T>(const T& alternative) {
    if constexpr (!std::is_same_v<T, std::monostate>) alternative.fields(f);
  });
}

}  // namespace hr::ir
