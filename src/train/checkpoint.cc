#include "train/checkpoint.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <ranges>
#include <string_view>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/hash.h"
#include "data/description.h"
#include "formats/safetensors.h"
#include "train/step/plan_interface.h"

namespace hr::train {

// NOLINTNEXTLINE(misc-use-internal-linkage): the library finds these beside the type.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Position, seed, batches, updates, pending_batches,
                                                pending_samples, pending_weight, terms_per_sample, epochs,
                                                samples_done, samples, loss_so_far, ignored_so_far, best_loss,
                                                stale_epochs)

namespace {

constexpr std::string_view kFormat = "headrace-checkpoint";
constexpr std::string_view kVersion = "1";
constexpr std::string_view kBestPrefix = "optimizer/best/";
// In the orders of OptimizerSlot and of TargetValues.
constexpr std::array<std::string_view, OptimizerSlot::kCount> kSlotPrefixes = {
    "optimizer/first/", "optimizer/second/", "optimizer/sum/"};
constexpr std::array<std::string_view, 3> kTargetValueNames = {"unknown", "binary", "any"};

// Empty if it is absent.
std::string metadata_of(const Safetensors& file, const std::string& key) {
  const auto found = file.metadata.find(key);
  return found == file.metadata.end() ? "" : found->second;
}

std::string checksum_of(const Safetensors& file) {
  Hasher hasher;
  hasher.add(metadata_of(file, "position"));
  for (const auto& [name, tensor] : file.tensors) hasher.add(digest_of(bytes_in(tensor)));
  return to_hex(hasher.finish());
}

// It covers all that the other checksum leaves out.
std::string header_checksum_of(const Safetensors& file) {
  Hasher hasher;
  hasher.add(metadata_of(file, "optimizer"));
  hasher.add(metadata_of(file, "model"));
  if (file.metadata.contains("quantised_weights")) hasher.add(metadata_of(file, "quantised_weights"));
  if (file.metadata.contains(kDataDescriptionKey)) hasher.add(metadata_of(file, kDataDescriptionKey));
  for (const auto& [name, tensor] : file.tensors) {
    hasher.add(name);
    hasher.add(name_of(tensor.dtype()));
    hasher.add(tensor.shape());
  }
  return to_hex(hasher.finish());
}

void check_format(const Safetensors& file) {
  if (metadata_of(file, "format") != kFormat)
    fail<InputError>("it is a safetensors file, but not a Headrace checkpoint");
  const std::string version = metadata_of(file, "version");
  if (version != kVersion) {
    fail<InputError>("it has version ", quote(version), ", but this Headrace reads version ", kVersion,
                     "; upgrade Headrace");
  }
}

[[noreturn]] void refuse_position() { fail<InputError>("its position is damaged"); }

// Anyone can compute a checksum, so a matching one proves nothing here.
bool is_possible(const Position& position, bool has_sums) {
  constexpr int64_t kLargestCount = INT64_MAX / 2;
  for (const int64_t count :
       {position.batches, position.updates, position.pending_batches, position.pending_samples,
        position.epochs, position.samples_done, position.stale_epochs}) {
    if (count < 0 || count > kLargestCount) return false;
  }
  for (const double amount : {position.pending_weight, position.terms_per_sample, position.ignored_so_far}) {
    if (!(amount >= 0 && amount <= static_cast<double>(INT64_MAX))) return false;
  }
  return position.pending_samples >= position.pending_batches && has_sums == (position.pending_batches > 0);
}

Position parse_position(const nlohmann::json& stored) {
  // The library would cast any float to an integer.
  const nlohmann::json defaults = Position();
  for (const auto& [name, value] : defaults.items()) {
    if (value.is_number_integer() && stored.contains(name) && !stored[name].is_number_integer())
      refuse_position();
  }
  return stored.get<Position>();
}

std::vector<TargetValues> parse_target_values(const nlohmann::json& stored) {
  std::vector<TargetValues> values;
  for (const std::string& name : stored.value("targets", std::vector<std::string>())) {
    const auto* found = std::ranges::find(kTargetValueNames, name);
    if (found == kTargetValueNames.end()) refuse_position();
    values.push_back(static_cast<TargetValues>(found - kTargetValueNames.begin()));
  }
  return values;
}

}  // namespace

std::string stored_name(const std::string& name) { return printable(name); }

std::string stored_slot_name(const std::string& name, size_t slot) {
  return join(kSlotPrefixes[slot], stored_name(name));
}

std::string stored_best_name(const std::string& name) { return join(kBestPrefix, stored_name(name)); }

bool is_gradient_sum(const std::string& stored) {
  return stored.starts_with(kSlotPrefixes[OptimizerSlot::kGradientSum]);
}

bool is_best_value(const std::string& stored) { return stored.starts_with(kBestPrefix); }

void write_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint) {
  nlohmann::json position = checkpoint.position;
  for (const TargetValues values : checkpoint.target_values)
    position["targets"].push_back(kTargetValueNames[static_cast<size_t>(values)]);

  Safetensors file;
  file.tensors = checkpoint.tensors;
  file.metadata["format"] = kFormat;
  file.metadata["version"] = kVersion;
  file.metadata["optimizer"] = checkpoint.optimizer;
  file.metadata["model"] = checkpoint.model;
  if (!checkpoint.quantised_weights.empty())
    file.metadata["quantised_weights"] = checkpoint.quantised_weights;
  if (const std::string description = data::encode_description(checkpoint.description); !description.empty())
    file.metadata[kDataDescriptionKey] = description;
  file.metadata["position"] = position.dump();
  file.metadata["header_checksum"] = header_checksum_of(file);
  file.metadata["checksum"] = checksum_of(file);
  write_safetensors(path, file);
}

Checkpoint read_checkpoint(const std::filesystem::path& path, size_t output_count) {
  Safetensors file = read_safetensors(path);
  check_format(file);
  if (metadata_of(file, "checksum") != checksum_of(file)) fail<InputError>("it is damaged");

  Checkpoint checkpoint;
  Position& position = checkpoint.position;
  try {
    const nlohmann::json stored = nlohmann::json::parse(metadata_of(file, "position"));
    position = parse_position(stored);
    checkpoint.target_values = parse_target_values(stored);
    checkpoint.is_from_first_release = !stored.contains("targets");
  } catch (const nlohmann::json::exception&) {
    refuse_position();
  }
  if (checkpoint.is_from_first_release)
    position.pending_weight = static_cast<double>(position.pending_samples);
  const TargetValues unstated = position.batches > 0 ? TargetValues::kAny : TargetValues::kUnknown;
  checkpoint.target_values.resize(output_count, unstated);
  const bool has_sums = std::ranges::any_of(std::views::keys(file.tensors), is_gradient_sum);
  if (!is_possible(position, has_sums)) refuse_position();

  if (!checkpoint.is_from_first_release && metadata_of(file, "header_checksum") != header_checksum_of(file))
    fail<InputError>("it is damaged");
  checkpoint.optimizer = metadata_of(file, "optimizer");
  checkpoint.model = metadata_of(file, "model");
  checkpoint.quantised_weights = metadata_of(file, "quantised_weights");
  checkpoint.description = data::decode_description(metadata_of(file, kDataDescriptionKey));
  checkpoint.tensors = std::move(file.tensors);
  return checkpoint;
}

}  // namespace hr::train
