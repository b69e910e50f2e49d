// Reading the data that `headrace train` and `headrace quantize` are given.
#pragma once

#include <string>
#include <vector>

#include "cli/commands.h"
#include "headrace/trainer.h"

namespace hr::cli {

/// Quantising needs no targets, and looks at only some of the samples. Running reads no targets.
enum class DataUse : uint8_t { kTraining, kQuantising, kRunning };

/// The model that the data is for.
struct DataTaker {
  const std::vector<TensorSpec>& inputs;
  const std::vector<TensorSpec>& outputs;
  DataUse use;
  /// The names of the first input's columns, if it knows them.
  std::vector<std::string> columns;
};

struct TrainingData {
  /// The inputs and the targets, by the names of the model's inputs and outputs.
  NamedTensors x;
  NamedTensors y;
  /// In the order of their numbers, if the labels were names.
  std::vector<std::string> classes;
  /// The names of the first input's columns, if a table gave them.
  std::vector<std::string> columns;
  decltype(FitOptions::prepare) prepare;
};

/// From arrays, tables or raw files. Throws InputError, with the file and the line.
/// For quantising, a large .npy file stays mapped.
TrainingData read_training_data(const Arguments& arguments, const DataTaker& model);

}  // namespace hr::cli
