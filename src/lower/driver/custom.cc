#include "lower/driver/custom.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/fail.h"
#include "base/fork.h"
#include "base/maps.h"
#include "base/tensor_access.h"
#include "headrace/interrupt.h"
#include "lower/host/host_call.h"

namespace hr {
namespace {

struct Registry {
  ForkSafeMutex mutex;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<const OperatorFunction>> functions;
};

Registry& registry() {
  // Never destroyed, because other threads may still use it while the process exits.
  static Registry& instance = *new Registry;
  return instance;
}

void for_each_tensor(lower::Data& data, void (*change)(Tensor&)) {
  for (Datum& datum : data) std::ranges::for_each(tensors_in(datum), change);
}

lower::Data run_custom(lower::HostCall& call) {
  for (Datum& input : call.inputs) call.strings.decode_in(input);
  for_each_tensor(call.inputs, [](Tensor& tensor) { tensor = tensor.read_only(); });
  lower::Data outputs;
  try {
    outputs = (*call.custom)(call.inputs, call.def().attributes);
  } catch (const Error&) {
    throw;
  } catch (const Interruption&) {
    throw;
  } catch (const std::exception& error) {
    throw Error(error.what());
  }
  if (outputs.size() < call.output_count()) {
    fail<ModelError>("its function gave ", count_of(outputs.size(), "value"), ", but the node has ",
                     count_of(call.output_count(), "output"));
  }
  for (Datum& output : outputs) {
    call.strings.encode_in(output);
    if (const auto* map = std::get_if<Map>(&output)) check_map(*map, "a map that its function gave");
  }
  // Kernels need their elements aligned.
  for_each_tensor(outputs, [](Tensor& tensor) {
    if (reinterpret_cast<uintptr_t>(tensor.data()) % size_of(tensor.dtype()) != 0) tensor = tensor.clone();
  });
  return outputs;
}

}  // namespace

void register_operator(const std::string& domain, const std::string& name, OperatorFunction function) {
  const std::string canonical_domain = domain == "ai.onnx" ? "" : domain;
  if (!function || name.empty()) fail<InputError>("an operator needs a name and a function");
  if (!lower::lowerings_of(canonical_domain, name).empty())
    fail<InputError>(quote(name), " is built in; register yours in a domain of its own");
  // The function that this replaces is destroyed after the lock is released, since that may run user code.
  auto swapped = std::make_shared<const OperatorFunction>(std::move(function));
  const std::lock_guard lock(registry().mutex);
  registry().functions[{canonical_domain, name}].swap(swapped);
}

std::shared_ptr<const OperatorFunction> lower::find_custom(const NodeDef& node) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().functions.find({node.domain, node.op});
  return found == registry().functions.end() ? nullptr : found->second;
}

const lower::Lowering& lower::custom_lowering() {
  static constexpr Lowering kRow = {.op = "",
                                    .since = 0,
                                    .code = run_custom,
                                    .inputs = {0, kMany},
                                    .attributes = kAnyAttributes,
                                    .outputs = kMany};
  return kRow;
}

}  // namespace hr
