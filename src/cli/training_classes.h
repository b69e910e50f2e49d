// The data of `headrace train`, and fitting the model's last layer to the classes that it names.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/training_data.h"

namespace hr::cli {

/// A folder, or else arrays.
struct GivenData {
  std::optional<ImageFolder> folder;
  TrainingData arrays;
  /// In alphabetical order, if the data names them.
  std::vector<std::string> classes;
  int64_t samples = 0;
};

GivenData read_given_data(const Arguments& arguments, const Trainer& trainer);

/// Makes `trainer` anew if the data's classes need another last layer, and then restores the checkpoint that
/// the run resumes from. Gives whether the layer is new.
bool fit_head_and_resume(const Arguments& arguments, TrainerOptions options, const GivenData& given,
                         std::unique_ptr<Trainer>& trainer);

/// Numbers a table's classes as the model does, if it knows them. Gives the names in the model's order.
std::vector<std::string> number_classes(GivenData& given, const std::vector<std::string>& known);

/// Not if the model has other scores too, unless the user asked for spare ones.
bool names_all_classes(const Arguments& arguments, const Trainer& trainer,
                       const std::vector<std::string>& classes, bool has_new_head);

}  // namespace hr::cli
