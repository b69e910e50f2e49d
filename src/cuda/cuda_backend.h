#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "cuda/loaded_plan.h"
#include "plan/backend.h"

namespace hr::cuda {

/// Where the user wants a model's nodes.
struct Placement {
  bool by_default_on_device = true;
  /// By origin, for those that were named.
  std::map<int32_t, bool> on_device;
};

/// Runs on a GPU what it can and is wanted there, and the rest on `host`.
class CudaBackend final : public Backend {
 public:
  CudaBackend(Device& device, std::unique_ptr<const Backend> host, Placement placement, bool uses_bf16);

  std::string_view target() const override { return target_; }
  std::string_view hardware() const override { return hardware_; }
  const Backend& host() const override { return *host_; }
  DeviceMemory* device() const override { return &device_; }
  std::optional<trace::Peak> device_peak() const override { return peak_; }
  ir::Program prepare(ir::Program program, bool are_shapes_final, const NodeFilter& is_own) const override;
  ir::Program place(ir::Program program) const override;
  Kernel compile(const ir::Program& program, const ir::Node& node, int threads) const override;
  void load(Plan& plan, const Labels& labels) const override;
  void launch(const Kernel& kernel, const Launch& launch) const override { host_->launch(kernel, launch); }
  std::string_view name_of(const Kernel& kernel) const override;
  std::string_view why_on_host(const ir::Program& program, const ir::Node& node) const override;
  ir::Side forced_side(const ir::Program& program, const ir::Node& node) const override;

 private:
  /// Nothing unless the user has named the node.
  std::optional<bool> is_placed_on_device(const ir::Node& node) const;

  Device& device_;
  const std::unique_ptr<const Backend> host_;
  const Placement placement_;
  const bool uses_bf16_;
  const trace::Peak peak_;
  const std::string hardware_;
  std::string target_;
  /// The compiler loads one plan at a time.
  mutable Uploads uploads_;
};

}  // namespace hr::cuda
