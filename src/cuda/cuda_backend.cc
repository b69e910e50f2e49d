#include "cuda/cuda_backend.h"

#include "base/text.h"
#include "cuda/prepare.h"
#include "passes/passes.h"
#include "plan/transfers.h"

namespace hr::cuda {

// It tells these kernels from the host's. Their parameters are only a name, since loading writes the rest.
static constexpr uint16_t kOwnId = UINT16_MAX;

static Kernel kernel_named(std::string_view name, bool on_device, const Recipe& recipe = {}) {
  const auto bytes = std::as_bytes(std::span(name));
  return {kOwnId, {bytes.begin(), bytes.end()}, recipe.scratch_bytes, recipe.may_overwrite, on_device};
}

CudaBackend::CudaBackend(Device& device, std::unique_ptr<const Backend> host, Wishes wishes, bool uses_bf16)
    : device_(device),
      host_(std::move(host)),
      wishes_(std::move(wishes)),
      uses_bf16_(uses_bf16),
      peak_(device.driver().peak()),
      hardware_(join(device.driver().target(), uses_bf16 ? "+bf16" : "", " with ", host_->target())),
      target_(hardware_) {
  if (wishes_.by_default_on_device && wishes_.on_device.empty()) return;
  Hasher hasher;
  hasher.add(wishes_.by_default_on_device);
  for (const auto& [origin, on_device] : wishes_.on_device) hasher.add(origin), hasher.add(on_device);
  target_ += ", placement " + to_hex(hasher.finish());
}

// A fused step goes where the first of its nodes that was named should.
std::optional<bool> CudaBackend::is_wished_on_device(const ir::Node& node) const {
  auto wish = wishes_.on_device.find(node.origin);
  for (size_t i = 0; wish == wishes_.on_device.end() && i < node.absorbed.size(); ++i)
    wish = wishes_.on_device.find(node.absorbed[i]);
  return wish != wishes_.on_device.end() ? std::optional(wish->second) : std::nullopt;
}

ir::Side CudaBackend::forced_side(const ir::Program& program, const ir::Node& node) const {
  const std::optional<bool> wish = is_wished_on_device(node);
  return wish == false || !objection_to({program, node}).empty() ? ir::Side::kHost
         : wish                                                  ? ir::Side::kDevice
                                                                 : ir::Side::kEither;
}

std::string_view CudaBackend::why_on_host(const ir::Program& program, const ir::Node& node) const {
  if (node.op == ir::Op::kTransfer || is_prepared(node)) return "";
  if (node.op == ir::Op::kUpdate)
    return program[node.inputs[0]].side == ir::Side::kDevice ? "" : "what it updates is kept there";
  const std::optional<bool> wish = is_wished_on_device(node);
  if (!wish && node.side == ir::Side::kHost) return "the scheduler put it there";
  if (!wish.value_or(node.side == ir::Side::kDevice || wishes_.by_default_on_device))
    return "the options put it there";
  return objection_to({program, node});
}

// The host folds constants, so those get its forms.
ir::Program CudaBackend::prepare(ir::Program program, bool are_shapes_final, const NodeFilter& is_own) const {
  const auto on = [&](bool device) {
    return [&, device](const ir::Program& whole, const ir::Node& node) {
      return is_own(whole, node) && device == (!node.is_constant && why_on_host(whole, node).empty());
    };
  };
  // The generated kernels have no Rescale in their epilogue.
  program = ir::expand_quantisation(std::move(program), on(true));
  program = cuda::prepare(ir::merge_projections(std::move(program)), on(true), uses_bf16_);
  return host_->prepare(std::move(program), are_shapes_final, on(false));
}

ir::Program CudaBackend::place(ir::Program program) const {
  return insert_transfers(program, [&](const ir::Program& whole, const ir::Node& node) {
    return why_on_host(whole, node).empty();
  });
}

Kernel CudaBackend::compile(const ir::Program& program, const ir::Node& node, int threads) const {
  if (node.op == ir::Op::kTransfer) return kernel_named("transfer", node.get<ir::Transfer>().to_device);
  if (!why_on_host(program, node).empty()) return host_->compile(program, node, threads);
  const Recipe recipe = recipe_for({program, node, uses_bf16_});
  return kernel_named(join("cuda ", recipe.name), true, recipe);
}

void CudaBackend::load(Plan& plan, const Labels& labels) const {
  plan.loaded = std::make_shared<const LoadedPlan>(plan, device_, uploads_, uses_bf16_, labels);
}

std::string_view CudaBackend::name_of(const Kernel& kernel) const {
  if (kernel.id != kOwnId) return host_->name_of(kernel);
  return {reinterpret_cast<const char*>(kernel.params.data()), kernel.params.size()};
}

}  // namespace hr::cuda
