// A table's columns as a model's inputs and targets. Errors are InputErrors that name the line and column.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "formats/table.h"
#include "headrace/tensor.h"

namespace hr::cli {

using ColumnIndices = std::vector<size_t>;

struct TableTargets {
  Tensor values;
  /// In the order of their numbers, if the targets are names.
  std::vector<std::string> classes;
};

/// The shape of a batch of one, if the model declares all its sizes.
std::optional<Shape> sample_shape(const TensorSpec& spec);

/// Whether it has a column that is plainly the label, or more columns than `input` takes.
bool has_more_than_inputs(const Table& table, const TensorSpec& input);
/// The columns that `wanted` gives by name or number. Without any, the column that is plainly the label, or
/// else those that `input` leaves over: beside `input_columns` if those are known, or at the end.
ColumnIndices find_target_columns(const Table& table, const std::vector<std::string>& wanted,
                                  const TensorSpec& input, const std::optional<ColumnIndices>& input_columns);
ColumnIndices columns_except(const Table& table, const ColumnIndices& left_out);
/// All but a column that is plainly the label. Any other that `input` leaves over is an error.
ColumnIndices columns_to_run(const Table& table, const TensorSpec& input);

Tensor read_table_inputs(const Table& table, const ColumnIndices& columns, const TensorSpec& input);
TableTargets read_table_targets(const Table& table, const ColumnIndices& columns, const TensorSpec& output);

}  // namespace hr::cli
