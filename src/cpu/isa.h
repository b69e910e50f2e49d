// The instruction sets that the inner loops are compiled for, and what this processor has of them.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace hr::cpu {

enum class Isa : uint8_t { kScalar, kNeon, kAvx2, kAvx512 };

/// From the worst to the best.
inline constexpr Isa kIsas[] = {Isa::kScalar, Isa::kNeon, Isa::kAvx2, Isa::kAvx512};

std::string_view name_of(Isa isa);
bool processor_has(Isa isa);
/// Those that are compiled in and that this processor runs, worst first.
std::vector<Isa> supported_isas();
/// The best of them that HEADRACE_ISA allows.
Isa chosen_isa();

/// Instructions that only some processors of an Isa have, and that a few kernels use.
enum class Extension : uint8_t { kNone, kAvxVnni, kAvx512Vnni, kAvx512Bf16, kAvx512Vbmi, kArmDotProduct };

std::string_view name_of(Extension extension);
bool processor_has(Extension extension);

}  // namespace hr::cpu
