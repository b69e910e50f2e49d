// Saving a session's state, and restoring it.
#include <algorithm>
#include <cstring>
#include <ranges>
#include <string_view>

#include "base/fail.h"
#include "train/checkpoint.h"
#include "train/session.h"

namespace hr::train {
namespace {

// A checkpoint has the gradients' sums only while batches are pending.
void check_same_tensors(const NamedTensors& expected, const NamedTensors& stored) {
  constexpr std::string_view kCause =
      ", so it is the checkpoint of another model, or of other trainable weights";
  for (const auto& [name, tensor] : expected) {
    const auto found = stored.find(name);
    if (found == stored.end()) {
      if (is_gradient_sum(name)) continue;
      fail<InputError>("it lacks ", quote(name), kCause);
    }
    const Tensor& other = found->second;
    if (other.shape() != tensor.shape() || other.dtype() != tensor.dtype()) {
      fail<InputError>("its ", quote(name), " is ", other.dtype(), " ", other.shape(), " and not ",
                       tensor.dtype(), " ", tensor.shape(), kCause);
    }
  }
  for (const auto& [name, tensor] : stored) {
    if (expected.contains(name)) continue;
    if (is_gradient_sum(name))
      fail<InputError>("it has accumulated gradients, so give the trainer the same accumulate");
    fail<InputError>("it has ", quote(name), " too", kCause);
  }
}

void erase_slots(NamedTensors& tensors, const std::string& name) {
  for (size_t slot = 0; slot < OptimizerSlot::kCount; ++slot) tensors.erase(stored_slot_name(name, slot));
}

void copy_or_clear(NamedTensors& destinations, const NamedTensors& stored) {
  for (auto& [name, tensor] : destinations) {
    if (const auto found = stored.find(name); found != stored.end()) {
      std::memcpy(tensor.mutable_data(), found->second.data(), tensor.byte_size());
    } else {
      std::memset(tensor.mutable_data(), 0, tensor.byte_size());
    }
  }
}

}  // namespace

NamedTensors Session::state() {
  const std::vector<Parameter>& parameters = network().parameters();
  NamedTensors all;
  for (const Parameter& parameter : parameters) all[stored_name(parameter.name)] = parameter.value;
  for (size_t weight = 0; weight < slots_.size(); ++weight) {
    for (size_t slot = 0; slot < OptimizerSlot::kCount; ++slot) {
      const Tensor& tensor = slots_[weight][slot];
      if (tensor.size() > 0) all[stored_slot_name(parameters[weight].name, slot)] = tensor;
    }
  }
  return all;
}

void Session::save(const std::filesystem::path& path) {
  Checkpoint checkpoint;
  checkpoint.optimizer = settings_.optimizer_name();
  checkpoint.model = to_hex(network_.identity());
  if (const auto digest = network_.quantised_identity()) checkpoint.quantised_weights = to_hex(*digest);
  checkpoint.position = position;
  checkpoint.description = description;
  checkpoint.target_values = target_values_;

  NamedTensors& tensors = checkpoint.tensors;
  tensors = state();
  if (position.pending_batches == 0)
    std::erase_if(tensors, [](const auto& entry) { return is_gradient_sum(entry.first); });
  for (const auto& [name, value] : network_.changed_constants()) tensors[stored_name(name)] = value;
  for (size_t i = 0; i < best_.parameters.size(); ++i)
    tensors[stored_best_name(network_.parameters()[i].name)] = best_.parameters[i];
  for (const auto& [name, value] : best_.constants) tensors[stored_best_name(name)] = value;
  write_checkpoint(path, checkpoint);
}

// Nothing changes until all checks have passed.
void Session::adopt(Checkpoint checkpoint) {
  if (checkpoint.optimizer != settings_.optimizer_name()) {
    fail<InputError>("it was made with ", printable(checkpoint.optimizer), ", but this trainer has ",
                     settings_.optimizer_name());
  }
  NamedTensors& stored = checkpoint.tensors;
  const bool has_best = std::ranges::any_of(std::views::keys(stored), is_best_value);
  // Where each stored tensor is to go.
  NamedTensors destinations = state();
  BestEpoch best;
  // The model's names for the tensors that the checkpoint holds.
  NameSet restored;

  NamedTensors constants;
  for (const std::string& name : network_.constants()) {
    const auto found = stored.find(stored_name(name));
    if (found == stored.end()) continue;
    restored.insert(name);
    constants[name] = found->second;
    destinations[stored_name(name)] = network_.constant(name).clone();
    if (has_best) {
      best.constants[name] = network_.constant(name).clone();
      destinations[stored_best_name(name)] = best.constants[name];
    }
    if (checkpoint.is_from_first_release) erase_slots(stored, name);
  }

  // If that release counted constants among its last so many layers, it trained fewer weights than this does.
  const bool may_lack_weights =
      checkpoint.is_from_first_release && !constants.empty() && position.batches == 0;
  for (const Parameter& parameter : network_.parameters()) {
    if (has_best) best.parameters.push_back(parameter.value.clone());
    if (may_lack_weights && !stored.contains(stored_name(parameter.name))) {
      destinations.erase(stored_name(parameter.name));
      erase_slots(destinations, parameter.name);
      continue;
    }
    restored.insert(parameter.name);
    if (has_best) destinations[stored_best_name(parameter.name)] = best.parameters.back();
  }

  check_same_tensors(destinations, stored);
  if (checkpoint.model != to_hex(network_.identity_without(restored)))
    fail<InputError>("it is the checkpoint of another model: its operators or its frozen weights differ");
  const std::string& quantised = checkpoint.quantised_weights;
  if (!quantised.empty() && quantised != to_hex(network_.quantised_identity().value_or(Digest())))
    fail<InputError>("it is the checkpoint of another model: its quantised weights differ");

  change_constants(constants);
  copy_or_clear(destinations, stored);
  position = checkpoint.position;
  description = std::move(checkpoint.description);
  target_values_ = std::move(checkpoint.target_values);
  best_ = std::move(best);
  bounds_ = {};
}

void Session::restore_locally(const std::filesystem::path& path) {
  try {
    adopt(read_checkpoint(path, target_values_.size()));
  } catch (const InputError&) {
    rethrow_at(quote(path.native()));
  }
}

void Session::restore(const std::filesystem::path& path) {
  if (group_ != nullptr) {
    restore_distributed(path);
  } else {
    restore_locally(path);
  }
}

}  // namespace hr::train
