// A TFLite or circle file with other weights. All else in it is kept, understood or not.
#pragma once

#include "formats/tflite/file.h"

namespace hr::tflite {

/// Each of `weights` replaces the tensor that it is `stored_as`. Where one has a new size along the axis of
/// its filters, the tensors that follow from it get that as their last size too.
std::string with_weights(const File& file, const std::vector<WeightDef>& weights);

}  // namespace hr::tflite
