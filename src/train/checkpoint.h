// The checkpoint file, which docs/reference/training.md describes.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "headrace/data.h"
#include "train/position.h"

namespace hr::train {

struct Checkpoint {
  /// The optimizer's kind.
  std::string optimizer;
  /// The network's identity, in hexadecimal.
  std::string model;
  /// The same for its quantised weights. Empty if it has none, or the file does not say.
  std::string quantised_weights;
  Position position;
  DataDescription description;
  /// For each output.
  std::vector<TargetValues> target_values;
  /// Under the names below.
  NamedTensors tensors;
  /// Headrace 0.1.0 wrote no header checksum, trained constants too, and had no default loss for 0 and 1.
  bool is_from_first_release = false;
};

// The names in the file for a parameter or a constant, for its optimizer state, and for its best value.
std::string stored_name(const std::string& name);
std::string stored_slot_name(const std::string& name, size_t slot);
std::string stored_best_name(const std::string& name);
bool is_gradient_sum(const std::string& stored);
bool is_best_value(const std::string& stored);

void write_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint);
/// Throws InputError if the file is no checkpoint or is damaged. Whether it fits a model is left open.
Checkpoint read_checkpoint(const std::filesystem::path& path, size_t output_count);

}  // namespace hr::train
