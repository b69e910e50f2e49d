#include "cli/training_data.h"

#include <algorithm>
#include <cctype>
#include <memory>
#include <utility>

#include "base/fail.h"
#include "base/file.h"
#include "base/shape.h"
#include "cli/column_names.h"
#include "cli/table_data.h"
#include "cli/values.h"
#include "data/image_files.h"
#include "formats/npy.h"
#include "formats/table.h"
#include "formats/unicode.h"

namespace hr::cli {
namespace {

constexpr std::string_view kDataFormats = "give a folder of images, a .npy or .npz file, or a .csv table";

// Raw samples have no signature, so whatever had the right size would pass for them.
void refuse_other_formats(const std::string& path, std::string_view bytes, DType dtype) {
  constexpr std::string_view kExtensions[] = {".json", ".jsonl",   ".ndjson", ".xls", ".xlsx", ".ods",
                                              ".h5",   ".parquet", ".pkl",    ".pt",  ".pth",  ".safetensors",
                                              ".zip",  ".gz",      ".tar",    ".wav", ".webp", ".arrow"};
  const auto is_its_own = [&](std::string_view extension) { return has_extension(path, extension); };
  if (data::is_image_name(path) || std::ranges::any_of(kExtensions, is_its_own))
    fail<InputError>("this kind of file is not read as samples; ", kDataFormats);
  // Bytes may well be in the range of letters, but so many wider numbers are not by chance.
  constexpr size_t kFewestLetters = 64;
  const auto is_letter = [](unsigned char byte) {
    return std::isprint(byte) != 0 || std::isspace(byte) != 0;
  };
  if (size_of(dtype) > 1 && bytes.size() >= kFewestLetters && std::ranges::all_of(bytes, is_letter))
    fail<InputError>("it is text; if it is a table, end its name in .csv");
}

// onert's files hold the samples one after another, as the model reads or gives them.
Tensor read_raw_samples(std::string_view bytes, const TensorSpec& spec) {
  std::optional<Shape> shape = sample_shape(spec);
  if (!shape || product(*shape) == 0)
    fail<InputError>("a raw file needs all sizes declared, but ", quote(spec.name), " is ", describe(spec));
  const size_t sample_size = product(*shape) * size_of(spec.dtype);
  if (bytes.size() % sample_size != 0) {
    fail<InputError>("read as raw data, its ", bytes.size(), " bytes are not whole samples of ", sample_size,
                     " for ", quote(spec.name), "; ", kDataFormats);
  }
  shape->front() = static_cast<int64_t>(bytes.size() / sample_size);
  return Tensor::view(spec.dtype, *shape, bytes.data()).clone();
}

// Closes the file, so that its bytes do not stay in memory beside the text and the numbers.
std::string take_text(std::shared_ptr<const FileBytes> file) {
  std::string text = decode_text(file->bytes());
  file->check_read_whole();
  return text;
}

bool has_spec_named(const std::vector<TensorSpec>& specs, const std::string& name) {
  return std::ranges::count(specs, name, &TensorSpec::name) > 0;
}

enum class DataRole : uint8_t { kInput, kTarget };

// Gives each file's contents to one of the model's inputs or outputs.
class DataFileReader {
 public:
  DataFileReader(const TrainingArguments& arguments, const DataTaker& model)
      : arguments_(arguments), model_(model) {}

  // `argument` is a path, or NAME=path.
  void read(const std::string& argument, DataRole role) {
    const NamedPath given = split_name(argument);
    const std::string& path = given.path;
    const std::string name = given.name.value_or("");
    auto file = std::make_shared<const FileBytes>(path);
    try {
      if (has_numpy_signature(file->bytes()) || has_extension(path, ".npy") || has_extension(path, ".npz")) {
        const bool stays_mapped = model_.use == DataUse::kQuantising && file->is_mapped();
        add_arrays(decode_arrays(file->bytes(), stays_mapped ? file : nullptr), name, role);
        if (stays_mapped) check_with_each_batch(file, path);
        file->check_read_whole();
        return;
      }
      const TensorSpec& spec = spec_for(name, role);
      if (has_extension(path, ".csv") || has_extension(path, ".tsv") || has_extension(path, ".txt")) {
        std::string text = take_text(std::move(file));
        add_table(Table(std::move(text)), spec, role);
        return;
      }
      refuse_other_formats(path, file->bytes(), spec.dtype);
      tensors_of(role)[spec.name] = read_raw_samples(file->bytes(), spec);
      file->check_read_whole();
    } catch (const Error&) {
      rethrow_at(quote(path));
    }
  }

  TrainingData finish() {
    if (!arguments_.target_columns.empty() && !has_split_a_table_)
      fail<UsageError>("--target-column is for a table that holds the targets too");
    if (data_.y.empty() && model_.use == DataUse::kTraining)
      fail<UsageError>(R"(the targets are missing; give --targets, or an array "y" in the .npz file)");
    return std::move(data_);
  }

 private:
  const std::vector<TensorSpec>& specs_of(DataRole role) const {
    return role == DataRole::kInput ? model_.inputs : model_.outputs;
  }
  NamedTensors& tensors_of(DataRole role) { return role == DataRole::kInput ? data_.x : data_.y; }

  // What is cut off a mapped file reads as zeros.
  void check_with_each_batch(const std::shared_ptr<const FileBytes>& file, const std::string& path) {
    data_.prepare = [file, path, earlier = data_.prepare](std::vector<Tensor> batch) {
      if (file->has_changed()) fail<InputError>(quote(path), " has changed while it was read; try again");
      return earlier ? earlier(std::move(batch)) : std::move(batch);
    };
  }

  // Without a name, the first that has no data yet.
  const TensorSpec& spec_for(const std::string& name, DataRole role) {
    const std::vector<TensorSpec>& specs = specs_of(role);
    const std::string_view noun = role == DataRole::kInput ? "input" : "output";
    const auto named = std::ranges::find(specs, name, &TensorSpec::name);
    if (named != specs.end()) return *named;
    if (!name.empty())
      fail<InputError>("the model has no ", noun, " ", quote(name), suggest(name, names_of(specs)));
    for (const TensorSpec& spec : specs) {
      if (!tensors_of(role).contains(spec.name)) return spec;
    }
    fail<InputError>("it is one array too many for the model's ", count_of(specs.size(), noun),
                     role == DataRole::kInput ? "; a file of targets goes after --targets" : "");
  }

  // In an archive, an array goes by its name. One with a generic name, or the only one, goes by position.
  void add_arrays(const NamedArrays& arrays, const std::string& given_name, DataRole file_role) {
    for (const auto& [stored_name, array] : arrays) {
      const bool is_generic_target =
          stored_name == "y" || stored_name == "labels" || stored_name == "targets";
      const bool names_a_target = !has_spec_named(model_.inputs, stored_name) &&
                                  (is_generic_target || has_spec_named(model_.outputs, stored_name));
      const DataRole role = names_a_target ? DataRole::kTarget : file_role;
      const bool is_generic = arrays.size() == 1 || stored_name == "x" || is_generic_target;
      const bool goes_by_position = is_generic && !has_spec_named(specs_of(role), stored_name);
      std::string name = given_name;
      if (name.empty() && !goes_by_position) name = stored_name;
      const TensorSpec& spec = spec_for(name, role);
      tensors_of(role)[spec.name] = array;
    }
  }

  void add_table(const Table& table, const TensorSpec& spec, DataRole role) {
    if (role == DataRole::kTarget) {
      add_table_targets(table, columns_except(table, {}), spec);
      return;
    }
    const bool is_first_input = spec.name == model_.inputs[0].name;
    const std::optional<ColumnIndices> named =
        is_first_input ? columns_by_name(table, model_.columns) : std::nullopt;
    ColumnIndices columns;
    if (model_.use == DataUse::kRunning) {
      columns = named ? *named : columns_to_run(table, spec);
    } else {
      const ColumnIndices targets = take_targets(table, spec, named);
      columns = named.value_or(columns_except(table, targets));
    }
    data_.x[spec.name] = read_table_inputs(table, columns, spec);
    if (is_first_input) data_.columns = names_of_columns(table, columns);
  }

  // Gives their columns, if the table has any.
  ColumnIndices take_targets(const Table& table, const TensorSpec& input,
                             const std::optional<ColumnIndices>& named) {
    const bool may_hold_targets = model_.use == DataUse::kTraining || !arguments_.target_columns.empty() ||
                                  has_more_than_inputs(table, input);
    if (!arguments_.targets.empty() || !data_.y.empty() || !may_hold_targets) return {};
    ColumnIndices columns = find_target_columns(table, arguments_.target_columns, input, named);
    if (named && !arguments_.target_columns.empty() &&
        std::ranges::find_first_of(columns, *named) != columns.end())
      fail<InputError>("--target-column names one of the model's inputs; choose another column");
    add_table_targets(table, columns, model_.outputs[0]);
    has_split_a_table_ = true;
    return columns;
  }

  void add_table_targets(const Table& table, const ColumnIndices& columns, const TensorSpec& output) {
    TableTargets targets = read_table_targets(table, columns, output);
    data_.y[output.name] = targets.values;
    if (!targets.classes.empty()) data_.classes = std::move(targets.classes);
  }

  const TrainingArguments& arguments_;
  const DataTaker& model_;
  TrainingData data_;
  /// Whether one table gave both inputs and targets.
  bool has_split_a_table_ = false;
};

}  // namespace

TrainingData read_training_data(const Arguments& arguments, const DataTaker& model) {
  const TrainingArguments& training = arguments.training;
  DataFileReader reader(training, model);
  for (const std::string& path : arguments.inputs) reader.read(path, DataRole::kInput);
  for (const std::string& path : training.targets) reader.read(path, DataRole::kTarget);
  return reader.finish();
}

}  // namespace hr::cli
