// From the names of devices to back ends and memory.
#include "engine/devices.h"

#include <algorithm>
#include <atomic>

#include "base/fail.h"
#include "base/log.h"
#include "cpu/cpu_backend.h"
#include "cuda/cuda_backend.h"

namespace hr {
namespace {

cuda::Device* device_named(std::string_view name) {
  return name == "cpu" ? nullptr : &cuda::Device::named(name);
}

cuda::Device* only_device_in(const ModelOptions& options) {
  cuda::Device* found = device_named(options.device);
  for (const auto& [node, name] : options.placement) {
    cuda::Device* const other = device_named(name);
    if (found != nullptr && other != nullptr && other != found)
      fail<InputError>("a model can use one GPU, not both ", quote(found->name()), " and ",
                       quote(other->name()));
    if (other != nullptr) found = other;
  }
  return found;
}

cuda::Placement placement_in(const ModelOptions& options, const lower::Source& source) {
  cuda::Placement placement = {options.device != "cpu"};
  if (options.placement.empty()) return placement;
  std::vector<std::string> known;
  for (int32_t origin = 0; origin < std::ssize(source.nodes()); ++origin) {
    const NodeDef& node = *source.nodes()[origin].def;
    // A node's name comes second, so that it overrides its type.
    for (const std::string& key : {node.op, node.name}) {
      if (key.empty()) continue;
      known.push_back(key);
      if (const auto found = options.placement.find(key); found != options.placement.end())
        placement.on_device[origin] = found->second != "cpu";
    }
  }
  std::ranges::sort(known);
  known.erase(std::ranges::unique(known).begin(), known.end());
  for (const auto& [key, device] : options.placement) {
    if (!std::ranges::binary_search(known, key))
      fail<InputError>("the placement names ", quote(key),
                       ", which is neither a node nor an operator type of the model", suggest(key, known));
  }
  return placement;
}

void warn_once_of_missing_bf16() {
  static std::atomic<bool> has_warned = false;
  if (has_warned.exchange(true)) return;
  log(LogLevel::kWarning,
      "this processor has no bfloat16 instructions, so precision bf16 computes in float32, which is faster "
      "here");
}

}  // namespace

std::unique_ptr<const Backend> backend_for(const ModelOptions& options, const lower::Source& source) {
  cuda::Placement placement = placement_in(options, source);
  cuda::Device* const device = only_device_in(options);
  const cpu::Isa isa = cpu::chosen_isa();
  const bool wants_bf16 = options.precision == Precision::kBFloat16;
  const bool has_bf16 = cpu::CpuBackend::has_bf16(isa);
  auto host = std::make_unique<cpu::CpuBackend>(isa, wants_bf16 && has_bf16);
  if (device != nullptr)
    return std::make_unique<cuda::CudaBackend>(*device, std::move(host), std::move(placement), wants_bf16);
  if (wants_bf16 && !has_bf16) warn_once_of_missing_bf16();
  return host;
}

std::vector<std::string> devices() {
  std::vector<std::string> names = cuda::Device::names();
  names.insert(names.begin(), "cpu");
  return names;
}

Tensor Tensor::to(std::string_view device) const {
  return DeviceMemory::to_device(device_named(device), *this);
}

Tensor Tensor::located_on(std::string_view device) const {
  return DeviceMemory::adopt(device_named(device), *this);
}

}  // namespace hr
