#pragma once

#include <functional>
#include <memory>
#include <unordered_map>
#include <variant>
#include <vector>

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
  struct RunContext {
    Queue& queue;
    std::byte* arena;
    KernelError* error;
    /// For inputs that are on the device, and stay at one address.
    const std::function<const void*(ir::Value)>& address_of;
  };
  void enqueue(const Plan& plan, size_t step, const RunContext& context) const;

 private:
  struct Action {
    std::variant<KernelLaunch, LibraryCall> work;
    Handle function = {};
    std::shared_ptr<const Algorithm> algorithm = {};
  };

  void upload_constants(const Plan& plan, const ir::Node& node, Uploads& uploads);
  void load_functions(std::vector<std::string>& binaries);
  int32_t choose_algorithm(Action& action, const Request& request, int32_t stored, const std::string& label);
  void choose_algorithms(Plan& plan, const Labels& labels);

  Device& device_;
  /// For each of the plan's steps. Those on the host have none.
  std::vector<std::vector<Action>> steps_;
  /// By node.
  std::vector<Handle> constants_;
  /// The libraries' workspace follows the plan's own arena.
  int64_t workspace_offset_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace hr::cuda
