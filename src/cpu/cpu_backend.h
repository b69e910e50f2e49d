#pragma once

#include "cpu/simd.h"
#include "plan/backend.h"

namespace hr::cpu {

class CpuBackend final : public Backend {
 public:
  /// `isa` must be one of `supported_isas()`.
  explicit CpuBackend(Isa isa);

  std::string_view target() const override { return cpu::name_of(isa_); }
  ir::Program prepare(ir::Program program) const override;
  Kernel compile(const ir::Program& program, const ir::Node& node, int threads) const override;
  void launch(const Kernel& kernel, const Launch& launch) const override;
  std::string_view name_of(const Kernel& kernel) const override;

 private:
  Isa isa_;
  const Simd* simd_;
};

}  // namespace hr::cpu
