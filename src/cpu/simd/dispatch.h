// Picks one instruction set's copy of a file that Highway has compiled several times.
#pragma once

#include "cpu/isa.h"

namespace hr::cpu {

/// Each function gives the loops of one target, and is null if the build lacks that target.
template <class Loops>
struct LoopsByTarget {
  using Function = const Loops* (*)();
  Function avx512, avx2, neon, scalar;

  /// Null if this build or this processor lacks `isa`.
  const Loops* find(Isa isa) const {
    const Function function = function_for(isa);
    return function != nullptr && processor_has(isa) ? function() : nullptr;
  }

  Function function_for(Isa isa) const {
    switch (isa) {
      case Isa::kAvx512: return avx512;
      case Isa::kAvx2: return avx2;
      case Isa::kNeon: return neon;
      case Isa::kScalar: break;
    }
    return scalar;
  }
};

}  // namespace hr::cpu

/// The members of a LoopsByTarget, from the name that the function has in each target's namespace.
#define HR_EACH_TARGET(function)                                                   \
  HWY_CHOOSE_AVX3(function), HWY_CHOOSE_AVX2(function), HWY_CHOOSE_NEON(function), \
      HWY_CHOOSE_FALLBACK(function)
