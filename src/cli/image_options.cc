#include "cli/image_options.h"

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "cli/values.h"
#include "data/description.h"
#include "data/image_input.h"

namespace hr::cli {

static Shape image_size_of(const Arguments& arguments, TensorSpec input) {
  // The batch is not the user's to choose here.
  input.shape.value().front() = 1;
  const Shape shape = choose_shapes(arguments, {input}).at(input.name);
  if (shape.size() != 4) fail<UsageError>("--shape should look like ", printable(input.name), "=1x3x224x224");
  const Shape size = data::ImageInput::size_in(shape);
  // A side that is still open has become 1.
  if (size[0] < 2 || size[1] < 2) fail<UsageError>("give the images' size with --shape");
  return size;
}

ImageOptions image_options_of(const Arguments& arguments, const std::vector<TensorSpec>& inputs,
                              const ImageOptions& stored) {
  ImageOptions options = data::completed(arguments.images, stored);
  const bool takes_images = data::ImageInput::is_taken_by(inputs);
  if (takes_images && (!arguments.shapes.empty() || !arguments.dims.empty()))
    options.size = image_size_of(arguments, inputs[0]);
  try {
    const data::ImageInput trial(inputs, options);
  } catch (const InputError& error) {
    if (!takes_images) throw;
    throw UsageError(error.what());
  }
  return options;
}

std::optional<ImageFolder> image_folder_of(const Arguments& arguments, const std::vector<TensorSpec>& inputs,
                                           const ImageOptions& stored) {
  if (!is_folder(arguments.inputs.at(0))) {
    refuse_image_options(arguments);
    return std::nullopt;
  }
  const TrainingArguments& training = arguments.training;
  if (arguments.inputs.size() > 1 || !training.targets.empty() || !training.target_columns.empty())
    fail<UsageError>("a folder of images is all the data, and its folders are the targets");
  return ImageFolder{arguments.inputs[0], image_options_of(arguments, inputs, stored)};
}

void refuse_image_options(const Arguments& arguments) {
  const ImageOptions& images = arguments.images;
  if (!images.mean.empty() || !images.deviation.empty() || !arguments.shapes.empty() ||
      !arguments.dims.empty())
    fail<UsageError>("--mean, --std, --shape and --dim are for images");
}

void note_unknown_normalisation(const ImageOptions& options, const TensorSpec& input) {
  if (!is_float(input.dtype) || !options.mean.empty() || !options.deviation.empty()) return;
  print_note(
      "headrace: the model does not say how to normalise images, so pixels go in from 0 to 1. Most that were "
      "trained on ImageNet need --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225, and --std 0.00392157 gives "
      "0 to 255\n");
}

}  // namespace hr::cli
