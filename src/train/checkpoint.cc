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
                                                pending_samples, pending_weight, terms_per_sample, epochs,
                                                samples_done, samples, loss_so_far, ignored_so_far, best_loss,
                                                stale_epochs)

namespace {

constexpr std::string_view kFormat = "headrace-checkpoint", kVersion = "1";
constexpr std::string_view kSlotNames[] = {"optimizer/first/", "optimizer/second/", "optimizer/sum/"};
constexpr std::string_view kBest = "optimizer/best/";
constexpr std::array<std::string_view, 3> kTargetValues = {"unknown", "binary", "any"};

std::string checksum_of(Safetensors& file) {
  Hasher hasher;
  hasher.add(file.metadata["position"]);
  for (const auto& [name, tensor] : file.tensors) hasher.add(digest_of(bytes_in(tensor)));
  return to_hex(hasher.finish());
}

// Of all that the checksum leaves out.
std::string header_checksum_of(const Safetensors& file) {
  Hasher hasher;
  for (const char* key : {"optimizer", "model"})
    hasher.add(file.metadata.contains(key) ? file.metadata.at(key) : "");
  for (const auto& [name, tensor] : file.tensors) {
    hasher.add(name);
    hasher.add(name_of(tensor.dtype()));
    hasher.add(tensor.shape());
  }
  return to_hex(hasher.finish());
}

std::string best_name(const std::string& name) { return join(kBest, printable(name)); }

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
  const auto is_amount = [](double amount) {
    return amount >= 0 && amount <= static_cast<double>(INT64_MAX);
  };
  return is_amount(at.pending_weight) && is_amount(at.terms_per_sample) && is_amount(at.ignored_so_far) &&
         least >= 0 && most <= kMostCount && at.pending_samples >= at.pending_batches &&
         has_sums == (at.pending_batches > 0);
}

struct SavedProgress {
  Position position;
  std::vector<TargetValues> target_values;
  /// It has no header checksum, and is from a trainer that trained constants and had no default for 0 and 1.
  bool is_early = false;
};

SavedProgress progress_in(Safetensors& file, size_t outputs) {
  try {
    const auto stored = nlohmann::json::parse(file.metadata["position"]), usual = nlohmann::json(Position());
    for (const auto& [name, value] : usual.items()) {
      if (value.is_number_integer() && stored.contains(name) && !stored[name].is_number_integer())
        fail<InputError>("its position is damaged");
    }
    SavedProgress progress;
    Position& position = progress.position;
    position = stored.get<Position>();
    progress.is_early = !stored.contains("targets");
    if (progress.is_early) position.pending_weight = static_cast<double>(position.pending_samples);
    for (const std::string& word : stored.value("targets", Names())) {
      const auto index = static_cast<size_t>(std::ranges::find(kTargetValues, word) - kTargetValues.begin());
      if (index == kTargetValues.size()) fail<InputError>("its position is damaged");
      progress.target_values.push_back(static_cast<TargetValues>(index));
    }
    progress.target_values.resize(outputs,
                                  position.batches > 0 ? TargetValues::kAny : TargetValues::kUnknown);
    if (is_possible(position, std::ranges::any_of(std::views::keys(file.tensors), is_sum))) return progress;
  } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): it is refused below.
  }
  fail<InputError>("its position is damaged");
}

void check_kind(Safetensors& file) {
  if (file.metadata["format"] != kFormat)
    fail<InputError>("it is a safetensors file, but not a Headrace checkpoint");
  if (file.metadata["version"] != kVersion)
    fail<InputError>("it has version ", quote(file.metadata["version"]), ", but this Headrace reads version ",
                     kVersion, "; upgrade Headrace");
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
  nlohmann::json progress = position;
  for (const TargetValues values : target_values_)
    progress["targets"].push_back(kTargetValues[static_cast<size_t>(values)]);
  Safetensors file;
  file.metadata["format"] = kFormat;
  file.metadata["version"] = kVersion;
  file.metadata["optimizer"] = settings_.optimizer_name();
  file.metadata["model"] = to_hex(network_.identity());
  file.metadata["position"] = progress.dump();
  file.tensors = state();
  if (position.pending_batches == 0)
    std::erase_if(file.tensors, [](const auto& entry) { return is_sum(entry.first); });
  for (const auto& [name, value] : network_.changed_constants()) file.tensors[printable(name)] = value;
  for (size_t i = 0; i < best_.size(); ++i) file.tensors[best_name(network_.parameters()[i].name)] = best_[i];
  for (const auto& [name, value] : best_constants_) file.tensors[best_name(name)] = value;
  file.metadata["header_checksum"] = header_checksum_of(file);
  file.metadata["checksum"] = checksum_of(file);
  write_safetensors(path, file);
}

void Session::read_checkpoint(const std::filesystem::path& path) {
  try {
    Safetensors file = read_safetensors(path);
    check_kind(file);
    if (file.metadata["checksum"] != checksum_of(file)) fail<InputError>("it is damaged");
    const SavedProgress progress = progress_in(file, target_values_.size());
    if (!progress.is_early && file.metadata["header_checksum"] != header_checksum_of(file))
      fail<InputError>("it is damaged");
    if (file.metadata["optimizer"] != settings_.optimizer_name())
      fail<InputError>("it was made with ", printable(file.metadata["optimizer"]), ", but this trainer has ",
                       settings_.optimizer_name());
    const bool has_best = std::ranges::any_of(
        std::views::keys(file.tensors), [](const std::string& name) { return name.starts_with(kBest); });
    // Where each of the file's tensors goes, and the model's names for those that it holds.
    NamedTensors own = state();
    std::set<std::string> held;
    NamedTensors constants;
    NamedTensors best_constants;
    for (const std::string& name : network_.constants()) {
      const std::string stored = printable(name);
      if (!file.tensors.contains(stored)) continue;
      held.insert(name);
      own[stored] = constants[name] = network_.constant(name).clone();
      if (has_best) own[best_name(name)] = best_constants[name] = network_.constant(name).clone();
      if (!progress.is_early) continue;
      for (const std::string_view slot : kSlotNames) file.tensors.erase(join(slot, stored));
    }
    // If it counted constants among its last so many layers, it trained fewer weights than this does.
    const bool may_lack = progress.is_early && !constants.empty() && position.batches == 0;
    std::vector<Tensor> best;
    for (const Parameter& parameter : network_.parameters()) {
      const std::string stored = printable(parameter.name);
      if (has_best) best.push_back(parameter.value.clone());
      if (may_lack && !file.tensors.contains(stored)) {
        own.erase(stored);
        for (const std::string_view slot : kSlotNames) own.erase(join(slot, stored));
        continue;
      }
      held.insert(parameter.name);
      if (has_best) own[best_name(parameter.name)] = best.back();
    }
    check_tensors(own, file.tensors);
    if (file.metadata["model"] != to_hex(network_.identity_without(held)))
      fail<InputError>("it is the checkpoint of another model: its operators or its frozen weights differ");

    for (auto& [name, value] : constants) value = file.tensors.at(printable(name));
    change_constants(constants);
    for (auto& [name, tensor] : own) {
      const auto found = file.tensors.find(name);
      if (found == file.tensors.end()) {
        std::memset(tensor.mutable_data(), 0, tensor.byte_size());
      } else {
        std::memcpy(tensor.mutable_data(), found->second.data(), tensor.byte_size());
      }
    }
    position = progress.position;
    target_values_ = progress.target_values;
    best_ = std::move(best);
    best_constants_ = std::move(best_constants);
    bounds_ = {};
  } catch (const InputError&) {
    rethrow_at(quote(path.native()));
  }
}

}  // namespace hr::train
