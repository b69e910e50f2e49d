// A DataDescription as a model's file stores it, which docs/files.md describes.
#pragma once

#include <string>
#include <string_view>

#include "graph/graph_def.h"
#include "headrace/data.h"

namespace hr::data {

/// Empty if it says nothing.
std::string encode_description(const DataDescription& description);
/// Throws InputError.
DataDescription decode_description(std::string_view text);

/// Throws ModelError if the model's is damaged.
DataDescription description_of(const GraphDef& model);
void set_description(GraphDef& model, const DataDescription& description);

/// `given`, with what it leaves empty from `stored`.
ImageOptions completed(ImageOptions given, const ImageOptions& stored);
/// Whether their means and deviations agree, as far as both have them.
bool normalise_alike(const ImageOptions& a, const ImageOptions& b);
/// Throws InputError unless the numbers could apply to some model.
void check_image_options(const ImageOptions& options);

}  // namespace hr::data
