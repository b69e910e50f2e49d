#pragma once

#include <string_view>
#include <vector>

namespace hr::cpu {

enum class Isa { kScalar, kNeon, kAvx2, kAvx512 };

std::string_view name_of(Isa isa);
/// Those that are compiled in and that this processor runs, worst first.
std::vector<Isa> supported_isas();
/// The best of them that HEADRACE_ISA allows.
Isa chosen_isa();

}  // namespace hr::cpu
