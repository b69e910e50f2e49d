// Whether a program computes each row of a batch as it would compute that row alone.
#pragma once

#include <optional>
#include <vector>

#include "ir/program.h"

namespace hr {

/// `batch` and `single` are one graph as lowering leaves it for `rows` rows, at least 2, and for one. The
/// rows lie along axis 0 of the inputs that `has_rows` marks, and must lie there in each output.
///
/// Gives the first node of `batch` that may let one row see another, or the size of the batch. Whatever it
/// cannot follow counts as such.
std::optional<ir::Value> find_row_coupling(const ir::Program& batch, const ir::Program& single, int64_t rows,
                                           const std::vector<bool>& has_rows);

}  // namespace hr
