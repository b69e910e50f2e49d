// A folder's images as samples, in bounded memory.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "data/image_files.h"
#include "data/image_input.h"

namespace hr::data {

using Prepare = std::function<std::vector<Tensor>(std::vector<Tensor> batch)>;

/// The samples are the images' numbers, and `preparation` turns a batch of those into the model's input.
/// For one thread at a time.
class ImageSet : public std::enable_shared_from_this<ImageSet> {
 public:
  /// `stored` completes the folder's options. `threads` of 0 means all. Throws InputError or FileError.
  ImageSet(const ImageFolder& folder, const std::vector<TensorSpec>& inputs, const ImageOptions& stored,
           int threads);

  const ImageFiles& files() const { return files_; }
  const ImageOptions& options() const { return input_.options(); }
  Tensor samples() const;
  /// `then`, if there is one, gets the input and gives the final one.
  Prepare preparation(const Prepare& then);
  /// Reads every image, so that a damaged one is found now.
  void check_all(bool shows_progress);

 private:
  std::vector<Tensor> read(std::span<const int64_t> numbers);

  const ImageFiles files_;
  const ImageInput input_;
  const int threads_;
  /// The first images, as many as fit a fixed budget. One that is empty has not been read yet.
  std::vector<Tensor> kept_;
};

}  // namespace hr::data
