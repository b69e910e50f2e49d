#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cpu/isa.h"
#include "plan/backend.h"

namespace hr::cpu {

struct Simd;

class CpuBackend final : public Backend {
 public:
  /// `isa` must be one of `supported_isas()`, and `uses_bf16` needs `has_bf16(isa)`.
  explicit CpuBackend(Isa isa, bool uses_bf16 = false);
  static bool has_bf16(Isa isa);

  std::string_view target() const override { return target_; }
  ir::Program prepare(ir::Program program, bool are_shapes_final, const NodeFilter& is_own) const override;
  Kernel compile(const ir::Program& program, const ir::Node& node, int threads) const override;
  void launch(const Kernel& kernel, const Launch& launch) const override;
  std::string_view name_of(const Kernel& kernel) const override;
  /// The number of tasks in each loop that `launch` would share among the threads. It runs none of them.
  std::vector<int64_t> count_tasks(const Kernel& kernel, const Launch& launch) const;

 private:
  const Simd* simd_;
  bool uses_bf16_;
  std::string target_;
};

}  // namespace hr::cpu
