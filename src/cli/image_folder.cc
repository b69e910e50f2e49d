#include <algorithm>
#include <cstring>

#include "base/element.h"
#include "base/fail.h"
#include "base/progress.h"
#include "base/shape.h"
#include "cli/training_data.h"
#include "cli/values.h"
#include "formats/image.h"

namespace hr::cli {
namespace {

using Path = std::filesystem::path;

// In the order of their names, without the hidden ones.
std::vector<Path> entries_of(const Path& folder) {
  std::vector<Path> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (const std::string name = entry.path().filename(); !name.starts_with('.') && name != "__MACOSX")
      paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

std::vector<Path> images_in(const Path& folder) {
  std::vector<Path> paths = entries_of(folder);
  const size_t others = std::erase_if(paths, std::not_fn(is_image_name));
  if (paths.empty()) fail<InputError>(quote(folder.native()), " has no PNG, JPEG, BMP or PNM images");
  if (others > 0)
    std::fputs(
        join("left out ", count_of(others, "other file"), " in ", quote(folder.native()), "\n").c_str(),
        stderr);
  return paths;
}

// Turns [n, height, width, channels] of bytes into the model's input.
struct Normaliser {
  std::vector<double> mean, deviation;
  bool is_channels_first, keeps_bytes;

  std::vector<Tensor> operator()(std::vector<Tensor> batch) const {
    const std::span<const uint8_t> bytes = batch[0].values<uint8_t>();
    const Shape& given = batch[0].shape();
    const int64_t channels = given[3], pixels = given[1] * given[2];
    Tensor images = Tensor::empty(DType::kFloat32, is_channels_first ? permute(given, {0, 3, 1, 2}) : given);
    const std::span<float> out = images.mutable_values<float>();
    for (int64_t plane = 0; plane < given[0] * channels; ++plane) {
      const int64_t c = plane % channels, first = (plane - c) * pixels + c;
      const double centre = keeps_bytes ? 0 : 255 * mean[c % mean.size()],
                   factor = keeps_bytes ? 1 : 1 / (255 * deviation[c % deviation.size()]);
      for (int64_t i = 0; i < pixels; ++i)
        out[is_channels_first ? plane * pixels + i : first + i * channels] =
            static_cast<float>((bytes[first + i * channels] - centre) * factor);
    }
    return {images};
  }
};

}  // namespace

bool is_image_name(const std::string& path) {
  return std::ranges::any_of(std::array{".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".ppm"},
                             [&](const char* ending) { return has_extension(path, ending); });
}

TrainingData read_image_folder(const Path& folder, const Arguments& arguments, const Trainer& trainer) {
  std::vector<TensorSpec> specs = trainer.inputs();
  if (specs[0].shape && !specs[0].shape->empty()) specs[0].shape->front() = 1;
  const Shape shape = specs.size() == 1 ? choose_shapes(arguments, specs).at(specs[0].name) : Shape();
  const auto are_colours = [&](size_t axis) {
    return shape.size() == 4 && (shape[axis] == 1 || shape[axis] == 3);
  };
  if (!are_colours(1) && !are_colours(3))
    fail<InputError>("images need a model with one input of 1 or 3 channels, not ",
                     describe(trainer.inputs()[0]));
  const Shape size = are_colours(1) ? permute(shape, {2, 3, 1}) : permute(shape, {1, 2, 3});
  if (std::min(size[0], size[1]) < 2 || std::max(size[0], size[1]) > 1 << 14)
    fail<UsageError>("give the images' size with --shape");
  const TrainingArguments& own = arguments.training;
  const Normaliser normaliser = {own.mean.empty() ? std::vector{0.0} : own.mean,
                                 own.deviation.empty() ? std::vector{1.0} : own.deviation, are_colours(1),
                                 !is_float(specs[0].dtype)};
  for (const std::vector<double>* values : {&own.mean, &own.deviation}) {
    if (values->size() > 1 && std::ssize(*values) != size[2])
      fail<UsageError>("--mean and --std take one value, or one for each of ", count_of(size[2], "channel"));
    if (!values->empty() && normaliser.keeps_bytes)
      fail<UsageError>("the model takes integers, so --mean and --std do not apply");
  }

  TrainingData data = {.prepare = normaliser};
  std::vector<Path> paths;
  std::vector<int64_t> labels;
  for (const Path& entry : entries_of(folder)) {
    if (!std::filesystem::is_directory(entry)) continue;
    std::ranges::copy(images_in(entry), std::back_inserter(paths));
    labels.resize(paths.size(), std::ssize(data.classes));
    data.classes.push_back(entry.filename());
  }
  if (paths.empty()) fail<InputError>(quote(folder.native()), " needs a folder of images for each class");
  Tensor images = Tensor::empty(DType::kUInt8, {std::ssize(paths), size[0], size[1], size[2]});
  Progress progress("images");
  for (int64_t i = 0; i < std::ssize(paths); ++i) {
    std::memcpy(&images.mutable_values<uint8_t>()[i * product(size)],
                read_image(paths[i], size[0], size[1], size[2]).data(), product(size));
    progress.show(i + 1, static_cast<double>(i + 1) / static_cast<double>(paths.size()));
  }
  data.x[specs[0].name] = images, data.y[trainer.outputs()[0].name] = Tensor::of(labels);
  return data;
}

}  // namespace hr::cli
