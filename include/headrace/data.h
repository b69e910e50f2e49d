// The forms in which training and quantising take data.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "headrace/model.h"

namespace hr {

/// For a model's inputs, or as targets for its outputs, with samples along axis 0. An output that has no
/// target adds nothing to the loss.
using Samples = std::variant<Tensor, std::vector<Tensor>, NamedTensors>;

/// How an image becomes a model's input. What is left empty comes from the model's metadata.
struct ImageOptions {
  /// A value is (pixel / 255 - mean) / deviation. Each has one number, or one for each channel.
  std::vector<double> mean = {};
  std::vector<double> deviation = {};
  /// The height and the width, where the model leaves them open. A third number is the channels.
  Shape size = {};
};

/// A folder that has a folder of images for each class. An image is read when its batch is made.
struct ImageFolder {
  std::filesystem::path path;
  ImageOptions options = {};
};

struct DataBatch {
  /// Without `y`, it may hold the targets too: after the inputs, or under an output's name or "labels".
  Samples x;
  std::optional<Samples> y = {};
};

/// Batches that are made one at a time.
struct DataStream {
  /// Gives nothing after the last batch.
  using Reader = std::function<std::optional<DataBatch>()>;
  /// Starts a pass over the data.
  std::function<Reader()> open;
  /// The batches in a pass, if that is known.
  std::optional<int64_t> batches = {};
};

/// Data that need not fit in memory.
using DataSource = std::variant<ImageFolder, DataStream>;

/// What a model's file says about its data, so that `headrace run` needs no flags.
struct DataDescription {
  /// In the order of the first output's scores.
  std::vector<std::string> classes = {};
  ImageOptions images = {};
  /// The names of a table's columns, in the order of the first input's values.
  std::vector<std::string> columns = {};
};

}  // namespace hr
