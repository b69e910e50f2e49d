#pragma once

#include "cuda/device.h"
#include "plan/plan.h"

namespace hr::cuda {

/// A model's constants on the GPU, by their keys. Each lasts as long as a plan holds it.
using Uploads = std::unordered_map<Digest, std::weak_ptr<void>, Digest::Hash>;

/// A plan's steps on the GPU, with their code and constants in place. It is immutable.
class LoadedPlan final : public DevicePlan {
 public:
  /// Uses the plan's `device_code` if it has any, and fills it in otherwise.
  LoadedPlan(Plan& plan, Device& device, Uploads& uploads, bool may_round, const Labels& labels);

  std::unique_ptr<DeviceRunner> make_runner() const override;

  int64_t arena_bytes() const override { return workspace_offset_ + workspace_bytes_; }

  /// What belongs to one run.
  struct Target {
    Queue& queue;
    std::byte* arena;
    Fault* fault;
    /// For inputs that are on the device, and stay at one address.
    const std::function<const void*(ir::Value)>& address_of;
  };
  void enqueue(const Plan& plan, size_t step, const Target& target) const;

 private:
  struct Action {
    std::variant<KernelLaunch, LibraryCall> work;
    Handle function = {};
    std::shared_ptr<const Routine> routine = {};
  };

  void upload_constants(const Plan& plan, const ir::Node& node, Uploads& uploads);
  void load_functions(std::vector<std::string>& binaries);
  void choose_routines(Plan& plan, const Labels& labels);

  Device& device_;
  std::vector<std::vector<Action>> steps_;
  /// By node.
  std::vector<Handle> constants_;
  int64_t workspace_offset_, workspace_bytes_ = 0;
};

}  // namespace hr::cuda
