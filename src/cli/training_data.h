// Reading the data that `headrace train` is given.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "headrace/trainer.h"

namespace hr::cli {

struct TrainingData {
  /// The inputs and the targets, by the names of the model's inputs and outputs.
  NamedTensors x;
  NamedTensors y;
  /// In the order of their numbers, if the labels were names.
  std::vector<std::string> classes;
  decltype(FitOptions::prepare) prepare;
};

/// From arrays, tables, raw files or a folder of images. Throws InputError, with the file and the line.
TrainingData read_training_data(const Arguments& arguments, const Trainer& trainer);

/// Each folder in it is a class. The images stay bytes until their batch is made.
TrainingData read_image_folder(const std::filesystem::path& folder, const Arguments& arguments,
                               const Trainer& trainer);

}  // namespace hr::cli
