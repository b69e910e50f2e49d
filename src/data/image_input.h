// From image files to a model's input.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "headrace/data.h"

namespace hr::data {

class ImageInput {
 public:
  /// Throws InputError if the model takes no images, or the options do not fit it.
  ImageInput(const std::vector<TensorSpec>& inputs, const ImageOptions& options);
  static bool is_taken_by(const std::vector<TensorSpec>& inputs);
  /// Throws InputError if any that are given do not fit the model. The size may stay open.
  static void check_fit(const std::vector<TensorSpec>& inputs, ImageOptions options);
  /// The height, the width and the channels in a shape of the input.
  static Shape size_in(const Shape& shape);

  /// With nothing left open.
  const ImageOptions& options() const { return options_; }
  /// Bytes of [height, width, channels]. Throws FileError or InputError.
  Tensor read(const std::filesystem::path& path) const;
  /// From what `read` has given.
  Tensor batch_of(std::span<const Tensor> images) const;

 private:
  void choose_size(const TensorSpec& input);
  void choose_normalisation();

  ImageOptions options_;
  DType dtype_;
  bool is_channels_first_;
  /// For each channel, a value is (byte - offset) * factor.
  std::vector<double> offsets_;
  std::vector<double> factors_;
};

}  // namespace hr::data
