#include "data/image_set.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/progress.h"
#include "base/shape.h"
#include "base/thread_pool.h"

namespace hr::data {

// Decoding a photograph can take longer than training on it.
static constexpr int64_t kKeptImageBytes = 32 << 20;

ImageSet::ImageSet(ImageFiles files, const std::vector<TensorSpec>& inputs, const ImageOptions& options,
                   int threads)
    : files_(std::move(files)),
      input_(inputs, options),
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
  constexpr size_t kMostProblems = 20;
  std::vector<std::string> problems;
  Progress progress("images");
  for (int64_t first = 0; first < count && problems.size() < kMostProblems; first += kImagesAtOnce) {
    const int64_t end = std::min(first + kImagesAtOnce, count);
    try {
      read(axis_range(first, end));
    } catch (const InputError&) {
      for (int64_t number = first; number < end; ++number) add_problem_of(number, problems);
    }
    if (shows_progress) progress.show(end, static_cast<double>(end) / static_cast<double>(count), " checked");
  }
  if (!problems.empty()) throw InputError(fmt::format("{}", fmt::join(problems, "\n")));
}

void ImageSet::add_problem_of(int64_t number, std::vector<std::string>& problems) const {
  try {
    input_.read(files_.paths[number]);
  } catch (const InputError& error) {
    problems.emplace_back(error.what());
  }
}

}  // namespace hr::data
