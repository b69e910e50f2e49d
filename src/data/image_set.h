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
  /// `threads` of 0 means all. Throws InputError.
  ImageSet(ImageFiles files, const std::vector<TensorSpec>& inputs, const ImageOptions& options, int threads);

  const ImageFiles& files() const { return files_; }
  const ImageOptions& options() const { return input_.options(); }
  Tensor samples() const;
  /// `then`, if there is one, gets the input and gives the final one.
  Prepare preparation(const Prepare& then);
  /// Reads every image, so that the damaged ones are found now. Throws an InputError that lists them.
  void check_all(bool shows_progress);

 private:
  std::vector<Tensor> read(std::span<const int64_t> numbers);
  void add_problem_of(int64_t number, std::vector<std::string>& problems) const;

  const ImageFiles files_;
  const ImageInput input_;
  const int threads_;
  /// The first images, as many as fit a fixed budget. One that is empty has not been read yet.
  std::vector<Tensor> kept_;
};

}  // namespace hr::data
