#include "cuda/cuda_backend.h"

#include <span>
#include <utility>

#include "base/text.h"
#include "cuda/prepare.h"
#include "passes/passes.h"
#include "plan/transfers.h"

namespace hr::cuda {

// This id tells the GPU's kernels from the host's. Their parameters hold only a name, since their code is
// generated again when the plan is loaded.
static constexpr uint16_t kCudaKernelId = UINT16_MAX;

static Kernel kernel_named(std::string_view name, bool on_device, const NodeWork& work = {}) {
  const auto bytes = std::as_bytes(std::span(name));
  return {kCudaKernelId, {bytes.begin(), bytes.end()}, work.scratch_bytes, work.may_overwrite, on_device};
}

CudaBackend::CudaBackend(Device& device, std::unique_ptr<const Backend> host, Placement placement,
                         bool uses_bf16)
    : device_(device),
      host_(std::move(host)),
      placement_(std::move(placement)),
      uses_bf16_(uses_bf16),
      peak_(device.driver().peak()),
      hardware_(join(device.driver().target(), uses_bf16 ? "+bf16" : "", " with ", host_->target())),
      target_(hardware_) {
  if (placement_.by_default_on_device && placement_.on_device.empty()) return;
  Hasher hasher;
  hasher.add(placement_.by_default_on_device);
  for (const auto& [origin, on_device] : placement_.on_device) {
    hasher.add(origin);
    hasher.add(on_device);
  }
  target_ += ", placement " + to_hex(hasher.finish());
}

// A fused step goes where the first of its nodes that was named should.
std::optional<bool> CudaBackend::is_placed_on_device(const ir::Node& node) const {
  const std::map<int32_t, bool>& named = placement_.on_device;
  if (const auto found = named.find(node.origin); found != named.end()) return found->second;
  for (const int32_t origin : node.absorbed) {
    if (const auto found = named.find(origin); found != named.end()) return found->second;
  }
  return std::nullopt;
}

ir::Side CudaBackend::forced_side(const ir::Program& program, const ir::Node& node) const {
  const std::optional<bool> is_placed = is_placed_on_device(node);
  if (is_placed == false || !why_unsupported({program, node}).empty()) return ir::Side::kHost;
  return is_placed == true ? ir::Side::kDevice : ir::Side::kEither;
}

std::string_view CudaBackend::why_on_host(const ir::Program& program, const ir::Node& node) const {
  if (node.op == ir::Op::kTransfer || is_prepared(node)) return "";
  if (node.op == ir::Op::kUpdate)
    return program[node.inputs[0]].side == ir::Side::kDevice ? "" : "what it updates is kept there";
  const std::optional<bool> is_placed = is_placed_on_device(node);
  if (!is_placed && node.side == ir::Side::kHost) return "the scheduler put it there";
  const bool is_default_device = node.side == ir::Side::kDevice || placement_.by_default_on_device;
  if (!is_placed.value_or(is_default_device)) return "the options put it there";
  return why_unsupported({program, node});
}

// The host folds constants, so those get its forms.
ir::Program CudaBackend::prepare(ir::Program program, bool are_shapes_final, const NodeFilter& is_own) const {
  const auto runs_on_device = [&](const ir::Program& whole, const ir::Node& node) {
    return !node.is_constant && why_on_host(whole, node).empty();
  };
  const NodeFilter is_for_device = [&](const ir::Program& whole, const ir::Node& node) {
    return is_own(whole, node) && runs_on_device(whole, node);
  };
  const NodeFilter is_for_host = [&](const ir::Program& whole, const ir::Node& node) {
    return is_own(whole, node) && !runs_on_device(whole, node);
  };
  // The generated kernels have no Rescale in their epilogue, and pad with zeros.
  program = ir::expand_quantisation(std::move(program), is_for_device);
  program = ir::expand_block_gathers(std::move(program), is_for_device);
  program = cuda::prepare(ir::merge_projections(std::move(program)), is_for_device, uses_bf16_);
  return host_->prepare(std::move(program), are_shapes_final, is_for_host);
}

ir::Program CudaBackend::place(ir::Program program) const {
  return insert_transfers(program, [&](const ir::Program& whole, const ir::Node& node) {
    return why_on_host(whole, node).empty();
  });
}

Kernel CudaBackend::compile(const ir::Program& program, const ir::Node& node, int threads) const {
  if (node.op == ir::Op::kTransfer) return kernel_named("transfer", node.get<ir::Transfer>().to_device);
  if (!why_on_host(program, node).empty()) return host_->compile(program, node, threads);
  const NodeWork work = work_for({program, node, uses_bf16_});
  return kernel_named(join("cuda ", work.name), /*on_device=*/true, work);
}

void CudaBackend::load(Plan& plan, const Labels& labels) const {
  plan.loaded = std::make_shared<const LoadedPlan>(plan, device_, uploads_, uses_bf16_, labels);
}

std::string_view CudaBackend::name_of(const Kernel& kernel) const {
  if (kernel.id != kCudaKernelId) return host_->name_of(kernel);
  return {reinterpret_cast<const char*>(kernel.params.data()), kernel.params.size()};
}

}  // namespace hr::cuda
