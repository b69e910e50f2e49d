// Training data from a folder that has a folder of images for each class.
#include <algorithm>
#include <cstring>
#include <span>

#include "base/dtype_traits.h"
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
std::vector<Path> visible_entries_of(const Path& folder) {
  std::vector<Path> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with('.') && name != "__MACOSX") paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

std::vector<Path> images_in(const Path& folder) {
  std::vector<Path> paths = visible_entries_of(folder);
  const size_t others = std::erase_if(paths, [](const Path& path) { return !is_image_name(path); });
  if (paths.empty()) fail<InputError>(quote(folder.native()), " has no PNG, JPEG, BMP or PNM images");
  if (others > 0)
    print_note(join("left out ", count_of(others, "other file"), " in ", quote(folder.native()), "\n"));
  return paths;
}

// The images that a model takes.
struct ImageLayout {
  int64_t height;
  int64_t width;
  int64_t channels;
  bool is_channels_first;
};

ImageLayout image_layout_of(const Arguments& arguments, const DataTaker& model) {
  std::vector<TensorSpec> specs = model.inputs;
  // The batch is not the user's to choose here.
  if (specs[0].shape && !specs[0].shape->empty()) specs[0].shape->front() = 1;
  const Shape shape = specs.size() == 1 ? choose_shapes(arguments, specs).at(specs[0].name) : Shape();
  const auto holds_channels = [&](size_t axis) {
    return shape.size() == 4 && (shape[axis] == 1 || shape[axis] == 3);
  };
  if (!holds_channels(1) && !holds_channels(3)) {
    fail<InputError>("images need a model with one input of 1 or 3 channels, not ",
                     describe(model.inputs[0]));
  }
  const bool is_channels_first = holds_channels(1);
  const Shape sizes = is_channels_first ? permute(shape, {2, 3, 1}) : permute(shape, {1, 2, 3});
  const ImageLayout layout = {
      .height = sizes[0], .width = sizes[1], .channels = sizes[2], .is_channels_first = is_channels_first};
  // A side that the model leaves open has become 1.
  constexpr int64_t kLongestSide = 1 << 14;
  if (std::min(layout.height, layout.width) < 2 || std::max(layout.height, layout.width) > kLongestSide)
    fail<UsageError>("give the images' size with --shape");
  return layout;
}

// Turns a batch of [n, height, width, channels] bytes into the model's input.
class ImageNormaliser {
 public:
  ImageNormaliser(const TrainingArguments& training, const ImageLayout& layout, DType input_type)
      : layout_(layout), offsets_(layout.channels, 0), factors_(layout.channels, 1) {
    for (const std::vector<double>* values : {&training.mean, &training.deviation}) {
      if (values->size() > 1 && std::ssize(*values) != layout.channels) {
        fail<UsageError>("--mean and --std take one value, or one for each of ",
                         count_of(layout.channels, "channel"));
      }
      if (!values->empty() && !is_float(input_type))
        fail<UsageError>("the model takes integers, so --mean and --std do not apply");
    }
    if (!is_float(input_type)) return;
    for (int64_t channel = 0; channel < layout.channels; ++channel) {
      offsets_[channel] = UINT8_MAX * value_for(channel, training.mean, /*fallback=*/0);
      factors_[channel] = 1 / (UINT8_MAX * value_for(channel, training.deviation, /*fallback=*/1));
    }
  }

  std::vector<Tensor> operator()(const std::vector<Tensor>& batch) const {
    const Shape& shape = batch[0].shape();
    const int64_t channels = layout_.channels;
    const int64_t pixels = layout_.height * layout_.width;
    const int64_t channel_stride = layout_.is_channels_first ? pixels : 1;
    const int64_t pixel_stride = layout_.is_channels_first ? 1 : channels;
    Tensor images =
        Tensor::empty(DType::kFloat32, layout_.is_channels_first ? permute(shape, {0, 3, 1, 2}) : shape);
    for (int64_t image = 0; image < shape[0]; ++image) {
      const int64_t start = image * pixels * channels;
      for (int64_t channel = 0; channel < channels; ++channel) {
        const uint8_t* source = &batch[0].values<uint8_t>()[start + channel];
        float* target = &images.mutable_values<float>()[start + channel * channel_stride];
        const double offset = offsets_[channel];
        const double factor = factors_[channel];
        for (int64_t i = 0; i < pixels; ++i)
          target[i * pixel_stride] = static_cast<float>((source[i * channels] - offset) * factor);
      }
    }
    return {images};
  }

 private:
  static double value_for(int64_t channel, const std::vector<double>& values, double fallback) {
    if (values.empty()) return fallback;
    return values.size() == 1 ? values[0] : values[channel];
  }

  ImageLayout layout_;
  /// For each channel, a value is (byte - offset) * factor.
  std::vector<double> offsets_;
  std::vector<double> factors_;
};

Tensor read_images(const std::vector<Path>& paths, const ImageLayout& layout) {
  Tensor images =
      Tensor::empty(DType::kUInt8, {std::ssize(paths), layout.height, layout.width, layout.channels});
  const std::span<uint8_t> bytes = images.mutable_values<uint8_t>();
  Progress progress("images");
  for (int64_t i = 0; i < std::ssize(paths); ++i) {
    const Tensor image = read_image(paths[i], layout.height, layout.width, layout.channels);
    std::memcpy(&bytes[i * image.size()], image.data(), image.byte_size());
    progress.show(i + 1, static_cast<double>(i + 1) / static_cast<double>(paths.size()));
  }
  return images;
}

// The samples are the images' numbers.
void read_on_demand(std::vector<Path> paths, const ImageLayout& layout, const std::string& input,
                    TrainingData& data) {
  data.x[input] = Tensor::of(axis_range(0, std::ssize(paths)));
  data.prepare = [paths = std::move(paths), layout,
                  normalise = data.prepare](const std::vector<Tensor>& batch) {
    std::vector<Path> chosen;
    for (const int64_t number : batch[0].values<int64_t>()) chosen.push_back(paths[number]);
    return normalise({read_images(chosen, layout)});
  };
}

}  // namespace

TrainingData read_image_folder(const Path& folder, const Arguments& arguments, const DataTaker& model) {
  const TensorSpec& input = model.inputs[0];
  const ImageLayout layout = image_layout_of(arguments, model);
  TrainingData data = {.prepare = ImageNormaliser(arguments.training, layout, input.dtype)};
  std::vector<Path> paths;
  std::vector<int64_t> labels;
  for (const Path& entry : visible_entries_of(folder)) {
    if (!std::filesystem::is_directory(entry)) continue;
    for (const Path& image : images_in(entry)) {
      paths.push_back(image);
      labels.push_back(std::ssize(data.classes));
    }
    data.classes.push_back(entry.filename());
  }
  if (!labels.empty()) data.y[model.outputs[0].name] = Tensor::of(labels);
  if (model.use == DataUse::kQuantising) {
    read_on_demand(paths.empty() ? images_in(folder) : std::move(paths), layout, input.name, data);
    return data;
  }
  if (paths.empty()) fail<InputError>(quote(folder.native()), " needs a folder of images for each class");
  data.x[input.name] = read_images(paths, layout);
  return data;
}

}  // namespace hr::cli
