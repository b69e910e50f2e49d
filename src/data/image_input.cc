#include "data/image_input.h"

#include "base/dtype_traits.h"
#include "base/element.h"
#include "base/fail.h"
#include "base/shape.h"
#include "data/description.h"
#include "formats/image.h"

namespace hr::data {
namespace {

enum SizeIndex : uint8_t { kHeight, kWidth, kChannels };

bool is_channel_count(const Dim& dim) { return dim.size == 1 || dim.size == 3; }

// Where both could be, they are first, as in ONNX.
bool has_channels_first(const std::vector<Dim>& dims) {
  return is_channel_count(dims[1]) || !is_channel_count(dims[3]);
}

template <class T>
std::vector<T> sides_and_channels(const std::vector<T>& shape, bool is_channels_first) {
  if (is_channels_first) return {shape[2], shape[3], shape[1]};
  return {shape[1], shape[2], shape[3]};
}

// One value stands for all channels.
double value_for(int64_t channel, const std::vector<double>& values) {
  return values.size() == 1 ? values[0] : values[channel];
}

}  // namespace

bool ImageInput::is_taken_by(const std::vector<TensorSpec>& inputs) {
  if (inputs.size() != 1 || !inputs[0].shape || inputs[0].shape->size() != 4) return false;
  const std::vector<Dim>& dims = *inputs[0].shape;
  const bool holds_numbers = inputs[0].dtype != DType::kString && !inputs[0].is_sequence;
  return holds_numbers && (is_channel_count(dims[1]) || is_channel_count(dims[3]) || !dims[1].size);
}

Shape ImageInput::size_in(const Shape& shape) {
  return sides_and_channels(shape, has_channels_first({shape.begin(), shape.end()}));
}

void ImageInput::check_fit(const std::vector<TensorSpec>& inputs, ImageOptions options) {
  if (options.mean.empty() && options.deviation.empty() && options.size.empty()) return;
  if (options.size.empty() && is_taken_by(inputs)) {
    const std::vector<Dim>& dims = *inputs[0].shape;
    const std::vector<Dim> declared = sides_and_channels(dims, has_channels_first(dims));
    options.size = {declared[kHeight].size.value_or(1), declared[kWidth].size.value_or(1)};
  }
  const ImageInput trial(inputs, options);
}

ImageInput::ImageInput(const std::vector<TensorSpec>& inputs, const ImageOptions& options)
    : options_(options) {
  if (!is_taken_by(inputs)) {
    fail<InputError>("images need a model with one input of 1 or 3 channels, not ",
                     inputs.size() == 1 ? describe(inputs[0]) : count_of(inputs.size(), "input"));
  }
  check_image_options(options);
  dtype_ = inputs[0].dtype;
  is_channels_first_ = has_channels_first(*inputs[0].shape);
  choose_size(inputs[0]);
  choose_normalisation();
}

void ImageInput::choose_size(const TensorSpec& input) {
  const std::vector<Dim> declared = sides_and_channels(*input.shape, is_channels_first_);
  Shape& size = options_.size;
  if (size.empty() && !(declared[kHeight].size && declared[kWidth].size)) {
    fail<InputError>("the model leaves the images' size open; give it with --shape ", printable(input.name),
                     is_channels_first_ ? "=1x3x224x224" : "=1x224x224x3",
                     " (in Python, with ImageFolder's size)");
  }
  if (size.empty()) size = {*declared[kHeight].size, *declared[kWidth].size};
  if (size.size() == kChannels) size.push_back(declared[kChannels].size.value_or(3));
  for (size_t i = 0; i < size.size(); ++i) {
    if (declared[i].size.value_or(size[i]) != size[i])
      fail<InputError>("the images' size is ", size, ", but the model takes ", describe(input));
  }
  check_image_options(options_);
}

void ImageInput::choose_normalisation() {
  const int64_t channels = options_.size[kChannels];
  for (const std::vector<double>* values : {&options_.mean, &options_.deviation}) {
    if (values->size() > 1 && std::ssize(*values) != channels)
      fail<InputError>("the mean and std take one value, or one for each of ", count_of(channels, "channel"));
    if (!values->empty() && !is_float(dtype_))
      fail<InputError>("the model takes integers, so a mean and std do not apply");
  }
  if (!is_float(dtype_)) {
    offsets_.assign(channels, dtype_ == DType::kInt8 ? -INT8_MIN : 0);
    factors_.assign(channels, 1);
    return;
  }
  if (options_.mean.empty()) options_.mean = {0};
  if (options_.deviation.empty()) options_.deviation = {1};
  for (int64_t channel = 0; channel < channels; ++channel) {
    offsets_.push_back(UINT8_MAX * value_for(channel, options_.mean));
    factors_.push_back(1 / (UINT8_MAX * value_for(channel, options_.deviation)));
  }
}

Tensor ImageInput::read(const std::filesystem::path& path) const {
  return read_image(path, options_.size[kHeight], options_.size[kWidth], options_.size[kChannels]);
}

Tensor ImageInput::batch_of(std::span<const Tensor> images) const {
  const Shape& size = options_.size;
  const int64_t channels = size[kChannels];
  const int64_t pixels = size[kHeight] * size[kWidth];
  const int64_t channel_stride = is_channels_first_ ? pixels : 1;
  const int64_t pixel_stride = is_channels_first_ ? 1 : channels;
  const Shape shape = {std::ssize(images), size[kHeight], size[kWidth], channels};
  Tensor batch = Tensor::empty(DType::kFloat32, is_channels_first_ ? permute(shape, {0, 3, 1, 2}) : shape);
  float* values = batch.mutable_values<float>().data();
  for (const Tensor& image : images) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const uint8_t* source = image.values<uint8_t>().data() + channel;
      float* target = values + channel * channel_stride;
      const double offset = offsets_[channel];
      const double factor = factors_[channel];
      for (int64_t i = 0; i < pixels; ++i)
        target[i * pixel_stride] = static_cast<float>((source[i * channels] - offset) * factor);
    }
    values += pixels * channels;
  }
  return convert(batch, dtype_);
}

}  // namespace hr::data
