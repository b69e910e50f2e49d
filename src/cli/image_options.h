// What the command line says about images.
#pragma once

#include <optional>
#include <vector>

#include "cli/commands.h"
#include "headrace/data.h"

namespace hr::cli {

/// From --mean, --std, --shape and --dim. Throws UsageError if they do not fit the model.
ImageOptions image_options_of(const Arguments& arguments, const std::vector<TensorSpec>& inputs,
                              const ImageOptions& stored);
/// Nothing unless the data is a folder. Then the options for images are refused.
std::optional<ImageFolder> image_folder_of(const Arguments& arguments, const std::vector<TensorSpec>& inputs,
                                           const ImageOptions& stored);
void refuse_image_options(const Arguments& arguments);
/// For a model that was trained elsewhere: says so if nothing tells how its images were normalised.
void note_unknown_normalisation(const ImageOptions& options, const TensorSpec& input);

}  // namespace hr::cli
