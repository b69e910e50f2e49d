// docs/training.md describes the format.
#include <algorithm>
#include <cstring>
#include <ranges>

#include "base/bytes.h"
#include "base/fail.h"
#include "formats/json.h"
#include "formats/safetensors.h"
#include "train/session.h"

namespace hr::train {

// NOLINTNEXTLINE(misc-use-internal-linkage): the library finds these beside the type.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Position, seed, batches, updates, pending_batches,
                                                pending_samples, epochs, samples_done, samples, loss_so_far,
                                                best_loss, stale_epochs)

namespace {

constexpr std::string_view kFormat = "headrace-checkpoint", kVersion = "1";
constexpr std::string_view kSlotNames[] = {"optimizer/first/", "optimizer/second/", "optimizer/sum/"};

std::string checksum_of(Safetensors& file) {
  Hasher hasher;
  hasher.add(file.metadata["position"]);
  for (const auto& [name, tensor] : file.tensors) hasher.add(digest_of(bytes_in(tensor)));
  return to_hex(hasher.finish());
}

std::string best_name(const Parameter& parameter) { return "optimizer/best/" + printable(parameter.name); }

bool is_sum(const std::string& name) { return name.starts_with(kSlotNames[Slot::kSum]); }

void check_tensors(const NamedTensors& own, const NamedTensors& found) {
  constexpr std::string_view kCause =
      ", so it is the checkpoint of another model, or of other trainable weights";
  for (const auto& [name, tensor] : own) {
    const auto other = found.find(name);
    if (other == found.end() && is_sum(name)) continue;
    if (other == found.end()) fail<InputError>("it lacks ", quote(name), kCause);
    if (other->second.shape() != tensor.shape() || other->second.dtype() != tensor.dtype())
      fail<InputError>("its ", quote(name), " is ", other->second.dtype(), " ", other->second.shape(),
                       " and not ", tensor.dtype(), " ", tensor.shape(), kCause);
  }
  for (const auto& [name, tensor] : found) {
    if (!own.contains(name))
      is_sum(name) ? fail<InputError>("it has accumulated gradients, so give the trainer the same accumulate")
                   : fail<InputError>("it has ", quote(name), " too", kCause);
  }
}

// Anyone can compute a checksum, so a matching one proves nothing here.
bool is_possible(const Position& at, bool has_sums) {
  constexpr int64_t kMostCount = INT64_MAX / 2;
  const auto [least, most] = std::minmax({at.batches, at.updates, at.pending_batches, at.pending_samples,
                                          at.epochs, at.samples_done, at.stale_epochs});
  return least >= 0 && most <= kMostCount && at.pending_samples >= at.pending_batches &&
         has_sums == (at.pending_batches > 0);
}

Position position_in(Safetensors& file) {
  try {
    const auto stored = nlohmann::json::parse(file.metadata["position"]), usual = nlohmann::json(Position());
    for (const auto& [name, value] : usual.items()) {
      if (value.is_number_integer() && stored.contains(name) && !stored[name].is_number_integer())
        fail<InputError>("its position is damaged");
    }
    const auto position = stored.get<Position>();
    if (is_possible(position, std::ranges::any_of(std::views::keys(file.tensors), is_sum))) return position;
  } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): it is refused below.
  }
  fail<InputError>("its position is damaged");
}

}  // namespace

NamedTensors Session::state() {
  NamedTensors all;
  for (size_t i = 0; const Parameter& parameter : network().parameters()) {
    const std::string name = printable(parameter.name);
    all[name] = parameter.value;
    for (size_t slot = 0; i < slots_.size() && slot < Slot::kCount; ++slot) {
      if (slots_[i][slot].size() > 0) all[join(kSlotNames[slot], name)] = slots_[i][slot];
    }
    ++i;
  }
  return all;
}

void Session::save(const std::filesystem::path& path) {
  Safetensors file = {{{"format", std::string(kFormat)},
                       {"version", std::string(kVersion)},
                       {"optimizer", settings_.optimizer_name()},
                       {"model", to_hex(network_.identity())},
                       {"position", nlohmann::json(position).dump()}},
                      state()};
  if (position.pending_batches == 0)
    std::erase_if(file.tensors, [](const auto& entry) { return is_sum(entry.first); });
  for (size_t i = 0; i < best.size(); ++i) file.tensors[best_name(network_.parameters()[i])] = best[i];
  file.metadata["checksum"] = checksum_of(file);
  write_safetensors(path, file);
}

void Session::read_checkpoint(const std::filesystem::path& path) {
  try {
    Safetensors file = read_safetensors(path);
    if (file.metadata["format"] != kFormat)
      fail<InputError>("it is a safetensors file, but not a Headrace checkpoint");
    if (file.metadata["version"] != kVersion)
      fail<InputError>("it has version ", quote(file.metadata["version"]),
                       ", but this Headrace reads version ", kVersion, "; upgrade Headrace");
    if (file.metadata["checksum"] != checksum_of(file)) fail<InputError>("it is damaged");
    if (file.metadata["optimizer"] != settings_.optimizer_name())
      fail<InputError>("it was made with ", printable(file.metadata["optimizer"]), ", but this trainer has ",
                       settings_.optimizer_name());
    NamedTensors own = state();
    std::vector<Tensor> own_best;
    if (file.tensors.contains(best_name(network_.parameters()[0]))) {
      for (const Parameter& parameter : network_.parameters())
        own[best_name(parameter)] = own_best.emplace_back(parameter.value.clone());
    }
    check_tensors(own, file.tensors);
    if (file.metadata["model"] != to_hex(network_.identity()))
      fail<InputError>("it is the checkpoint of another model: its operators or its frozen weights differ");
    position = position_in(file);
    best = std::move(own_best);
    for (auto& [name, tensor] : own) {
      const auto found = file.tensors.find(name);
      found == file.tensors.end()
          ? std::memset(tensor.mutable_data(), 0, tensor.byte_size())
          : std::memcpy(tensor.mutable_data(), found->second.data(), tensor.byte_size());
    }
  } catch (const InputError&) {
    rethrow_at(quote(path.native()));
  }
}

}  // namespace hr::train
