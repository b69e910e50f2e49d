#include "cli/training_data.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <set>

#include "base/fail.h"
#include "base/file.h"
#include "base/shape.h"
#include "cli/values.h"
#include "formats/npy.h"
#include "formats/table.h"
#include "formats/table_cells.h"

namespace hr::cli {
namespace {

using Specs = std::vector<TensorSpec>;

// Of one sample, if it is all declared.
std::optional<Shape> sample_shape(const TensorSpec& spec) {
  if (!spec.shape || spec.shape->empty()) return std::nullopt;
  Shape shape = {1};
  for (const Dim& dim : std::span(*spec.shape).subspan(1)) {
    if (!dim.size) return std::nullopt;
    shape.push_back(*dim.size);
  }
  return shape;
}

const TensorSpec& next_free(const Specs& specs, const NamedTensors& given, std::string_view noun) {
  const auto free =
      std::ranges::find_if(specs, [&](const TensorSpec& spec) { return !given.contains(spec.name); });
  if (free == specs.end())
    fail<InputError>("it is one array too many for the model's ", count_of(specs.size(), noun),
                     noun == "input" ? "; a file of targets goes after --targets" : "");
  return *free;
}

// onert's files hold the samples one after another, as the model reads or gives them.
Tensor read_raw(std::string_view bytes, const TensorSpec& spec) {
  std::optional<Shape> shape = sample_shape(spec);
  if (!shape || product(*shape) == 0)
    fail<InputError>("a raw file needs all sizes declared, but ", quote(spec.name), " is ", describe(spec));
  const size_t each = product(*shape) * size_of(spec.dtype);
  if (bytes.size() % each != 0)
    fail<InputError>("read as raw data, its ", bytes.size(), " bytes are not whole samples of ", each,
                     " for ", quote(spec.name));
  shape->front() = static_cast<int64_t>(bytes.size() / each);
  return Tensor::view(spec.dtype, *shape, bytes.data()).clone();
}

bool has_numbers(const Table& table, size_t column) {
  return std::ranges::any_of(table.rows,
                             [&](const Table::Row& row) { return number_in(row.cells[column]).has_value(); });
}

std::string_view advice_on(const Table& table, const Table::Row& row, size_t column) {
  if (is_gap(row.cells[column])) return "; fill in the missing value, or remove the row";
  if (!has_numbers(table, column)) return "; write that column as plain numbers, or remove it";
  if (&row != &table.rows[0]) return "";
  if (table.header.empty()) return "; if this line is a header, name each column with a word of its own";
  const auto is_number = [](const std::string& cell) { return number_in(cell).has_value(); };
  return std::ranges::any_of(row.cells, is_number) ? "" : "; if this line gives units, put them in brackets";
}

[[noreturn]] void refuse_cell(const Table& table, const Table::Row& row, size_t column) {
  const std::string& cell = row.cells[column];
  fail<InputError>("line ", row.line, ", column ", column + table.first_column, ": ",
                   cell.empty() ? "the cell is empty" : join(quote(cell), " is not a number"),
                   advice_on(table, row, column));
}

// Amounts such as $5 or 5% are numbers that cannot be read, and not names.
bool holds_names(const Table& table, size_t column) {
  const auto is_name = [&](const Table::Row& row) {
    const std::string& cell = row.cells[column];
    const bool has_digit = cell.find_first_of("0123456789") != std::string::npos;
    return !is_gap(cell) && (!has_digit || std::isalpha(static_cast<unsigned char>(cell[0])) != 0);
  };
  return !has_numbers(table, column) && std::ranges::any_of(table.rows, is_name);
}

Tensor read_columns(const Table& table, const std::vector<size_t>& columns, const TensorSpec& spec,
                    bool is_target) {
  std::vector<double> values;
  for (const Table::Row& row : table.rows) {
    for (const size_t column : columns) {
      const std::optional<double> number = number_in(row.cells[column]);
      if (!number) refuse_cell(table, row, column);
      values.push_back(*number);
    }
  }
  Shape shape = sample_shape(spec).value_or(Shape{1, std::ssize(columns)});
  if (product(shape) != std::ssize(columns) && !(is_target && columns.size() == 1))
    fail<InputError>("it has ", count_of(columns.size(), "column"), " for ", quote(spec.name),
                     ", which takes ", product(shape));
  const bool are_labels = product(shape) != std::ssize(columns);
  if (are_labels && std::ranges::all_of(values, [](double value) {
        return value == std::floor(value) && std::abs(value) < 0x1p53;
      }))
    return Tensor::of(std::vector<int64_t>(values.begin(), values.end()));
  shape[0] = std::ssize(table.rows);
  return are_labels ? Tensor::of(values) : Tensor::of(values, shape);
}

Tensor read_labels(const Table& table, const std::vector<size_t>& columns, const TensorSpec& spec,
                   std::vector<std::string>& classes) {
  const auto has_gap = [&](const Table::Row& row) { return is_gap(row.cells[columns[0]]); };
  if (columns.size() > 1 || has_numbers(table, columns[0]) || std::ranges::all_of(table.rows, has_gap))
    return read_columns(table, columns, spec, true);
  std::set<std::string> names;
  for (const Table::Row& row : table.rows) {
    // Other words for a gap, such as "None", may well name a class.
    const std::string& name = row.cells[columns[0]];
    if (name.empty()) refuse_cell(table, row, columns[0]);
    names.insert(name);
  }
  classes.assign(names.begin(), names.end());
  std::vector<int64_t> labels;
  for (const Table::Row& row : table.rows)
    labels.push_back(std::ranges::lower_bound(classes, row.cells[columns[0]]) - classes.begin());
  return Tensor::of(labels);
}

// By default, those that the input leaves over at the end; or one that is plainly the label.
std::vector<size_t> target_columns(const Table& table, const std::vector<std::string>& wanted,
                                   const TensorSpec& input) {
  const size_t width = table.rows[0].cells.size();
  std::vector<size_t> columns;
  for (const std::string& name : wanted) {
    const size_t named = std::ranges::find(table.header, name) - table.header.begin();
    const double number =
        named < table.header.size() ? static_cast<double>(named + 1) : number_in(name).value_or(0);
    if (number < 1 || number > static_cast<double>(width))
      fail<InputError>("it has no column ", quote(name), suggest(name, table.header));
    columns.push_back(static_cast<size_t>(number) - 1);
  }
  if (!columns.empty()) return columns;
  for (size_t column = 0; column < table.header.size(); ++column) {
    if (is_label_name(table.header[column])) return {column};
  }
  for (size_t column = 0; column < width; ++column) {
    if (holds_names(table, column)) return {column};
  }
  // Such as "1st" or "18-25".
  if (!has_numbers(table, width - 1)) return {width - 1};
  for (size_t column = 0; column < width; ++column) {
    if (!has_numbers(table, column)) refuse_cell(table, table.rows[0], column);
  }

  const auto features =
      static_cast<size_t>(product(sample_shape(input).value_or(Shape{static_cast<int64_t>(width) - 1})));
  if (features >= width)
    fail<InputError>("it has ", count_of(width, "column"), ", but the model takes ", features,
                     " and then a target");
  for (size_t column = features; column < width; ++column) columns.push_back(column);
  return columns;
}

class Reader {
 public:
  Reader(const Arguments& arguments, const Trainer& trainer) : arguments_(arguments), trainer_(trainer) {}

  TrainingData data;

  // `argument` is a path, or NAME=path.
  void read(const std::string& argument, bool is_target) {
    const NamedPath given = split_name(argument);
    const std::string path = given.path, name = given.name.value_or("");
    const FileBytes file(path);
    const std::string_view bytes = file.bytes();
    if (bytes.starts_with("\x93NUMPY") || bytes.starts_with("PK") || has_extension(path, ".npy") ||
        has_extension(path, ".npz"))
      return add_arrays(read_arrays(path), name, is_target);
    try {
      const TensorSpec& spec = spec_for(name, is_target);
      const bool is_table =
          has_extension(path, ".csv") || has_extension(path, ".tsv") || has_extension(path, ".txt");
      if (is_table) {
        add_table(Table(bytes), spec, is_target);
      } else {
        (is_target ? data.y : data.x)[spec.name] = read_raw(bytes, spec);
      }
      file.check_read_whole();
    } catch (const InputError&) {
      rethrow_at(quote(path));
    }
  }

  bool has_read_columns = false;

 private:
  const TensorSpec& spec_for(const std::string& name, bool is_target) const {
    const Specs& specs = is_target ? trainer_.outputs() : trainer_.inputs();
    const auto found = std::ranges::find(specs, name, &TensorSpec::name);
    if (found != specs.end()) return *found;
    if (!name.empty())
      fail<InputError>("the model has no ", is_target ? "output " : "input ", quote(name),
                       suggest(name, names_of(specs)));
    return next_free(specs, is_target ? data.y : data.x, is_target ? "output" : "input");
  }

  // In an archive, an array goes by its name.
  void add_arrays(const NamedArrays& arrays, const std::string& given, bool is_target) {
    const std::set<std::string> target_names = {"y", "labels", "targets"};
    for (const auto& [own, array] : arrays) {
      const bool is_input = std::ranges::count(trainer_.inputs(), own, &TensorSpec::name) > 0,
                 is_output = std::ranges::count(trainer_.outputs(), own, &TensorSpec::name) > 0;
      const bool as_target = is_target || (!is_input && (is_output || target_names.contains(own)));
      const bool is_plain = arrays.size() == 1 || own == "x" || target_names.contains(own);
      const std::string name = !given.empty()                                    ? given
                               : (as_target ? is_output : is_input) || !is_plain ? own
                                                                                 : "";
      (as_target ? data.y : data.x)[spec_for(name, as_target).name] = array;
    }
  }

  void add_table(const Table& table, const TensorSpec& spec, bool is_target) {
    std::vector<size_t> columns(table.rows[0].cells.size());
    std::iota(columns.begin(), columns.end(), 0);
    if (is_target) return void(data.y[spec.name] = read_labels(table, columns, spec, data.classes));
    if (arguments_.training.targets.empty() && data.y.empty()) {
      const std::vector<size_t> targets = target_columns(table, arguments_.training.target_columns, spec);
      data.y[trainer_.outputs()[0].name] = read_labels(table, targets, trainer_.outputs()[0], data.classes);
      std::erase_if(columns, [&](size_t column) { return std::ranges::count(targets, column) > 0; });
      has_read_columns = true;
    }
    data.x[spec.name] = read_columns(table, columns, spec, false);
  }

  const Arguments& arguments_;
  const Trainer& trainer_;
};

}  // namespace

TrainingData read_training_data(const Arguments& arguments, const Trainer& trainer) {
  const TrainingArguments& own = arguments.training;
  if (std::error_code ignored; std::filesystem::is_directory(arguments.inputs[0], ignored)) {
    if (arguments.inputs.size() > 1 || !own.targets.empty() || !own.target_columns.empty())
      fail<UsageError>("a folder of images is all the data, and its folders are the targets");
    return read_image_folder(arguments.inputs[0], arguments, trainer);
  }
  if (!own.mean.empty() || !own.deviation.empty() || !arguments.shapes.empty() || !arguments.dims.empty())
    fail<UsageError>("--mean, --std, --shape and --dim are for a folder of images");
  Reader reader(arguments, trainer);
  for (const std::string& path : arguments.inputs) reader.read(path, false);
  for (const std::string& path : own.targets) reader.read(path, true);
  if (!own.target_columns.empty() && !reader.has_read_columns)
    fail<UsageError>("--target-column is for a table that holds the targets too");
  if (reader.data.y.empty())
    fail<UsageError>(R"(the targets are missing; give --targets, or an array "y" in the .npz file)");
  return std::move(reader.data);
}

}  // namespace hr::cli
