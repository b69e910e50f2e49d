// Tensors and maps as JSON, and back.
#pragma once

#include "formats/json.h"
#include "headrace/tensor.h"

namespace hr {

/// JSON has no numbers for NaN and the infinities, so they become strings.
Json element_json(const Tensor& tensor, int64_t index);
/// Nested lists.
Json to_json(const Tensor& tensor);
/// An object, or for a sequence a list of them.
Json to_json(const Map& map);
/// A list of objects, even for one map.
Json maps_as_json(const Map& map);

/// A value or nested lists of values, as int64, float64, bool or strings. These two throw InputError.
Tensor tensor_from_json(const Json& json);
Map map_from_json(const Json& json, DType key_dtype);

}  // namespace hr
