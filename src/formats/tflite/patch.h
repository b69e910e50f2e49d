// Writes other weights into a TFLite or circle file. All else in it is kept, even what Headrace cannot read.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/tflite/file.h"

namespace hr::tflite {

/// Each of `weights` replaces the tensor that it is `stored_as`. Where one has a new size along the axis of
/// its filters, the tensors that follow from it get that as their last size too. A `description` that is not
/// empty becomes the metadata named kDataDescriptionKey.
std::string with_weights(const File& file, const std::vector<WeightDef>& weights,
                         std::string_view description);

}  // namespace hr::tflite
