#include "cli/table_data.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <string_view>

#include "base/dtype_traits.h"
#include "base/element.h"
#include "base/fail.h"
#include "base/shape.h"
#include "formats/table/cells.h"
#include "formats/unicode.h"

namespace hr::cli {
namespace {

std::string_view advice_on_cell(const Table& table, const CsvRow& row, size_t column) {
  if (is_missing_value(row.cells[column])) return "; fill in the missing value, or remove the row";
  if (!table.columns()[column].has_numbers) return "; write that column as plain numbers, or remove it";
  const bool is_first_sample = row.line == Table::SampleReader(table).next()->line;
  if (!is_first_sample) return "";
  if (table.header().empty()) return "; if this line is a header, name each column with a word of its own";
  if (std::ranges::any_of(row.cells, is_number_cell)) return "";
  return "; if this line gives units, put them in brackets";
}

std::string place_of_cell(const Table& table, const CsvRow& row, size_t column) {
  return join("line ", row.line, ", column ", table.number_in_file(column));
}

[[noreturn]] void refuse_cell(const Table& table, const CsvRow& row, size_t column) {
  const std::string& cell = row.cells[column];
  const std::string fault = cell.empty() ? "the cell is empty" : join(quote(cell), " is not a number");
  fail<InputError>(place_of_cell(table, row, column), ": ", fault, advice_on_cell(table, row, column));
}

// Gives [samples, columns].
Tensor read_numbers(const Table& table, const ColumnIndices& columns, DType dtype) {
  Tensor numbers = Tensor::empty(dtype, {static_cast<int64_t>(table.sample_count()), std::ssize(columns)});
  void* data = numbers.mutable_data();
  const Store<double> store = storer<double>(dtype);
  const Load<double> load = loader<double>(dtype);
  int64_t index = 0;
  Table::SampleReader samples(table);
  while (const CsvRow* row = samples.next()) {
    for (const size_t column : columns) {
      const std::optional<double> number = parse_cell_number(row->cells[column]);
      if (!number) refuse_cell(table, *row, column);
      store(data, index, *number);
      if (!std::isfinite(load(data, index))) {
        fail<InputError>(place_of_cell(table, *row, column), ": ", quote(row->cells[column]),
                         " is too large for the model's ", dtype, "; scale that column down");
      }
      ++index;
    }
  }
  return numbers;
}

// The trainer converts each batch, so the samples can wait for that in the smallest type that loses nothing.
DType storage_type_of_inputs(const Table& table, const ColumnIndices& columns, DType input_type) {
  if (is_half(input_type)) return input_type;
  const auto is_int16 = [&](size_t column) { return table.columns()[column].is_all_int16; };
  if (std::ranges::all_of(columns, is_int16)) return DType::kInt16;
  return input_type == DType::kFloat32 ? DType::kFloat32 : DType::kFloat64;
}

// Gives [samples, columns] the shape that the model declares.
Tensor shaped_for(const TensorSpec& spec, const Tensor& numbers) {
  std::optional<Shape> shape = sample_shape(spec);
  if (!shape) return numbers;
  const int64_t columns = numbers.shape()[1];
  if (product(*shape) != columns) {
    fail<InputError>("it has ", count_of(columns, "column"), " for ", quote(spec.name), ", which takes ",
                     product(*shape));
  }
  shape->front() = numbers.shape()[0];
  return numbers.reshaped(*shape);
}

// Whole numbers become integers, which tells the trainer that they are classes.
Tensor as_class_numbers(const Tensor& column) {
  const Tensor labels = column.reshaped({column.size()});
  const auto is_whole = [](double value) { return value == std::floor(value) && std::abs(value) < 0x1p53; };
  return std::ranges::all_of(labels.values<double>(), is_whole) ? convert(labels, DType::kInt64) : labels;
}

TableTargets read_class_names(const Table& table, size_t column) {
  // The classes are numbered as they appear, and in alphabetical order once all are known.
  std::map<std::string, int64_t> order_of_appearance;
  TableTargets targets = {Tensor::empty(DType::kInt64, {static_cast<int64_t>(table.sample_count())})};
  const std::span<int64_t> labels = targets.values.mutable_values<int64_t>();
  Table::SampleReader samples(table);
  for (int64_t& label : labels) {
    const CsvRow& row = *samples.next();
    // Other words for a missing value, such as "None", may well name a class.
    if (row.cells[column].empty()) refuse_cell(table, row, column);
    const int64_t next_number = std::ssize(order_of_appearance);
    label = order_of_appearance.try_emplace(row.cells[column], next_number).first->second;
  }
  // A name may have come with its accents spelt in two ways.
  std::multimap<std::string, int64_t> by_name;
  for (const auto& [name, number] : order_of_appearance) by_name.emplace(composed(name), number);
  std::vector<int64_t> alphabetical(by_name.size());
  for (const auto& [name, number] : by_name) {
    if (targets.classes.empty() || targets.classes.back() != name) targets.classes.push_back(name);
    alphabetical[number] = std::ssize(targets.classes) - 1;
  }
  for (int64_t& label : labels) label = alphabetical[label];
  return targets;
}

size_t find_column(const Table& table, const std::string& name_or_number) {
  const std::vector<std::string> header = table.header();
  const auto named = std::ranges::find(header, name_or_number);
  if (named != header.end()) return named - header.begin();
  const double number = parse_cell_number(name_or_number).value_or(0);
  if (number < 1 || number > static_cast<double>(table.columns().size()))
    fail<InputError>("it has no column ", quote(name_or_number), suggest(name_or_number, header));
  return static_cast<size_t>(number) - 1;
}

std::optional<size_t> find_label_column(const Table& table) {
  const std::vector<std::string> header = table.header();
  for (size_t column = 0; column < header.size(); ++column) {
    if (is_label_name(header[column])) return column;
  }
  const std::vector<Table::Column>& columns = table.columns();
  for (size_t column = 0; column < columns.size(); ++column) {
    if (columns[column].has_names && !columns[column].has_numbers) return column;
  }
  // Classes such as "1st" or "18-25".
  if (!columns.back().has_numbers) return columns.size() - 1;
  return std::nullopt;
}

ColumnIndices columns_after_inputs(const Table& table, const TensorSpec& input) {
  const size_t width = table.columns().size();
  for (size_t column = 0; column < width; ++column) {
    if (!table.columns()[column].has_numbers) refuse_cell(table, *Table::SampleReader(table).next(), column);
  }
  const std::optional<Shape> shape = sample_shape(input);
  const size_t features = shape ? static_cast<size_t>(product(*shape)) : width - 1;
  if (features >= width) {
    fail<InputError>("it has ", count_of(width, "column"), ", but the model takes ", features,
                     " and then a target");
  }
  ColumnIndices columns;
  for (size_t column = features; column < width; ++column) columns.push_back(column);
  return columns;
}

}  // namespace

std::optional<Shape> sample_shape(const TensorSpec& spec) {
  if (!spec.shape || spec.shape->empty()) return std::nullopt;
  Shape shape = {1};
  for (const Dim& dim : std::span(*spec.shape).subspan(1)) {
    if (!dim.size) return std::nullopt;
    shape.push_back(*dim.size);
  }
  return shape;
}

bool has_more_than_inputs(const Table& table, const TensorSpec& input) {
  const std::optional<Shape> shape = sample_shape(input);
  return find_label_column(table) || (shape && std::ssize(table.columns()) > product(*shape));
}

ColumnIndices find_target_columns(const Table& table, const std::vector<std::string>& wanted,
                                  const TensorSpec& input,
                                  const std::optional<ColumnIndices>& input_columns) {
  ColumnIndices columns;
  for (const std::string& name : wanted) columns.push_back(find_column(table, name));
  if (!columns.empty()) return columns;
  if (const std::optional<size_t> label = find_label_column(table)) return {*label};
  if (input_columns && input_columns->size() < table.columns().size())
    return columns_except(table, *input_columns);
  return columns_after_inputs(table, input);
}

ColumnIndices columns_except(const Table& table, const ColumnIndices& left_out) {
  std::vector<bool> is_left_out(table.columns().size());
  for (const size_t column : left_out) is_left_out[column] = true;
  ColumnIndices columns;
  for (size_t column = 0; column < is_left_out.size(); ++column) {
    if (!is_left_out[column]) columns.push_back(column);
  }
  return columns;
}

ColumnIndices columns_to_run(const Table& table, const TensorSpec& input) {
  const std::optional<size_t> label = find_label_column(table);
  const ColumnIndices columns = columns_except(table, label ? ColumnIndices{*label} : ColumnIndices());
  const std::optional<Shape> shape = sample_shape(input);
  if (shape && std::ssize(columns) > product(*shape)) {
    fail<InputError>("it has ", columns.size(), " columns of inputs, but the model takes ", product(*shape),
                     R"(; remove the others, or head a column of targets "label")");
  }
  return columns;
}

Tensor read_table_inputs(const Table& table, const ColumnIndices& columns, const TensorSpec& input) {
  return shaped_for(input, read_numbers(table, columns, storage_type_of_inputs(table, columns, input.dtype)));
}

TableTargets read_table_targets(const Table& table, const ColumnIndices& columns, const TensorSpec& output) {
  if (columns.size() > 1) {
    const DType dtype = output.dtype == DType::kFloat32 ? DType::kFloat32 : DType::kFloat64;
    return {shaped_for(output, read_numbers(table, columns, dtype))};
  }
  const Table::Column& column = table.columns()[columns[0]];
  if (!column.has_numbers && !column.is_all_missing) return read_class_names(table, columns[0]);
  const Tensor numbers = read_numbers(table, columns, DType::kFloat64);
  const std::optional<Shape> shape = sample_shape(output);
  const bool has_score_for_each_class = shape && product(*shape) != 1;
  return {has_score_for_each_class ? as_class_numbers(numbers) : shaped_for(output, numbers)};
}

}  // namespace hr::cli
