#include "cpu/isa.h"

#include <strings.h>
#include <sys/auxv.h>

#include <string>

#include "base/environment.h"
#include "base/fail.h"
#include "cpu/simd/simd.h"

namespace hr::cpu {

std::string_view name_of(Isa isa) {
  switch (isa) {
    case Isa::kNeon: return "neon";
    case Isa::kAvx2: return "avx2";
    case Isa::kAvx512: return "avx512";
    case Isa::kScalar: break;
  }
  return "scalar";
}

// These are the features of Highway's targets that the compiler may use in the inner loops. Every processor
// with AVX2 also has F16C and LZCNT, which not all compilers can ask about.
bool processor_has(Isa isa) {
  switch (isa) {
    case Isa::kScalar: return true;
#if defined(__x86_64__)
    case Isa::kAvx2:
      return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
             __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
    case Isa::kAvx512:
      return processor_has(Isa::kAvx2) && __builtin_cpu_supports("avx512f") &&
             __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
             __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512cd");
#elif defined(__aarch64__)
    case Isa::kNeon: return true;
#endif
    default: return false;
  }
}

std::vector<Isa> supported_isas() {
  std::vector<Isa> supported;
  for (const Isa isa : kIsas) {
    if (simd_for(isa) != nullptr) supported.push_back(isa);
  }
  return supported;
}

Isa chosen_isa() {
  const std::string cap = environment_variable("HEADRACE_ISA");
  Isa best = Isa::kScalar;
  for (const Isa isa : kIsas) {
    if (simd_for(isa) != nullptr) best = isa;
    if (strcasecmp(cap.c_str(), std::string(name_of(isa)).c_str()) == 0) return best;
  }
  if (!cap.empty()) fail<Error>("HEADRACE_ISA is ", quote(cap), "; set it to scalar, neon, avx2 or avx512");
  return best;
}

std::string_view name_of(Extension extension) {
  switch (extension) {
    case Extension::kAvxVnni: return "avxvnni";
    case Extension::kAvx512Vnni: return "vnni";
    case Extension::kAvx512Bf16: return "bf16";
    case Extension::kAvx512Vbmi: return "vbmi";
    case Extension::kArmDotProduct: return "dotprod";
    case Extension::kNone: break;
  }
  return "";
}

bool processor_has(Extension extension) {
  switch (extension) {
    case Extension::kNone: return true;
#if defined(__x86_64__)
    case Extension::kAvxVnni: return __builtin_cpu_supports("avxvnni");
    case Extension::kAvx512Vnni: return __builtin_cpu_supports("avx512vnni");
    case Extension::kAvx512Bf16: return __builtin_cpu_supports("avx512bf16");
    case Extension::kAvx512Vbmi: return __builtin_cpu_supports("avx512vbmi");
#elif defined(__aarch64__)
    case Extension::kArmDotProduct: return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#endif
    default: return false;
  }
}

}  // namespace hr::cpu
