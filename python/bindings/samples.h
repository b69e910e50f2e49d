// Data for training and quantising.
#pragma once

#include <string>
#include <vector>

#include "headrace/data.h"
#include "interpreter.h"

namespace hr::python {

std::vector<Tensor> to_tensors(nb::handle arrays, const std::string& role = "the data");
/// From a list or a dict of arrays.
Samples to_samples(nb::handle given, const std::string& role = "the data");
/// From the dict of an ImageFolder, or from a BatchStream of the package.
DataSource to_data_source(nb::handle given);
ImageOptions to_image_options(nb::handle given);

}  // namespace hr::python
