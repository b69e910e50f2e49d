#include "cpu/isa.h"

#include <strings.h>

#include <algorithm>

#include "base/environment.h"
#include "base/fail.h"
#include "cpu/simd.h"

namespace hr::cpu {

static constexpr Isa kAll[] = {Isa::kScalar, Isa::kNeon, Isa::kAvx2, Isa::kAvx512};
static constexpr const char* kNames[] = {"scalar", "neon", "avx2", "avx512"};

std::string_view name_of(Isa isa) { return kNames[static_cast<int>(isa)]; }

std::vector<Isa> supported_isas() {
  std::vector<Isa> supported;
  std::ranges::copy_if(kAll, std::back_inserter(supported), [](Isa isa) { return simd_for(isa) != nullptr; });
  return supported;
}

Isa chosen_isa() {
  std::vector<Isa> allowed = supported_isas();
  if (const std::string cap = environment_variable("HEADRACE_ISA"); !cap.empty()) {
    const auto* named =
        std::ranges::find_if(kNames, [&](const char* name) { return strcasecmp(name, cap.c_str()) == 0; });
    if (named == std::end(kNames))
      fail<Error>("HEADRACE_ISA is ", quote(cap), "; set it to scalar, neon, avx2 or avx512");
    std::erase_if(allowed, [&](Isa isa) { return isa > kAll[named - kNames]; });
  }
  return allowed.back();
}

}  // namespace hr::cpu
