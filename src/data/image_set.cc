#include "data/image_set.h"

#include <algorithm>

#include "base/progress.h"
#include "base/shape.h"
#include "base/thread_pool.h"
#include "data/description.h"

namespace hr::data {

// Decoding a photograph can take longer than training on it.
static constexpr int64_t kKeptImageBytes = 32 << 20;

ImageSet::ImageSet(const ImageFolder& folder, const std::vector<TensorSpec>& inputs,
                   const ImageOptions& stored, int threads)
    : files_(find_images_by_class(folder.path)),
      input_(inputs, completed(folder.options, stored)),
      threads_(threads),
      kept_(std::min(std::ssize(files_.paths), kKeptImageBytes / product(input_.options().size))) {
  warn_of_left_out(files_);
}

Tensor ImageSet::samples() const { return Tensor::of(axis_range(0, std::ssize(files_.paths))); }

std::vector<Tensor> ImageSet::read(std::span<const int64_t> numbers) {
  const auto can_be_kept = [&](int64_t number) { return number < std::ssize(kept_); };
  std::vector<Tensor> images(numbers.size());
  ThreadPool& pool = ThreadPool::shared();
  pool.for_each_until_interrupted(std::ssize(numbers), threads_ > 0 ? threads_ : pool.size(),
                                  [&](int64_t i, int) {
                                    const int64_t number = numbers[i];
                                    const bool is_kept = can_be_kept(number) && kept_[number].size() > 0;
                                    images[i] = is_kept ? kept_[number] : input_.read(files_.paths[number]);
                                  });
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (can_be_kept(numbers[i])) kept_[numbers[i]] = images[i];
  }
  return images;
}

Prepare ImageSet::preparation(const Prepare& then) {
  return [self = shared_from_this(), then](const std::vector<Tensor>& numbers) {
    std::vector<Tensor> batch = {self->input_.batch_of(self->read(numbers[0].values<int64_t>()))};
    return then ? then(std::move(batch)) : batch;
  };
}

void ImageSet::check_all(bool shows_progress) {
  constexpr int64_t kImagesAtOnce = 32;
  const int64_t count = std::ssize(files_.paths);
  Progress progress("images");
  for (int64_t first = 0; first < count; first += kImagesAtOnce) {
    const int64_t end = std::min(first + kImagesAtOnce, count);
    read(axis_range(first, end));
    if (shows_progress) progress.show(end, static_cast<double>(end) / static_cast<double>(count), " checked");
  }
}

}  // namespace hr::data
