// Constants that an operator makes once, when the model is opened, and that all its plans share.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "base/string_table.h"
#include "lower/node_context.h"

namespace hr::lower {

ir::Literal keyed_by_contents(Tensor tensor);

/// As float32. `shape` must hold them.
Tensor floats_in_shape(std::span<const double> numbers, Shape shape);

/// The one list that the node has among the attributes `stem` + "_strings", "_int64s", "_ints", "_floats" and
/// "_tensor", as a vector. Strings become ids. Throws ModelError if there is none, or more than one.
Tensor only_list(const NodeView& node, std::string_view stem, StringTable& strings);

}  // namespace hr::lower
