#include "cli/values.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <string_view>
#include <utility>
#include <variant>

#include "base/fail.h"
#include "base/file.h"
#include "base/numbers.h"
#include "formats/npy.h"
#include "formats/tensor_json.h"
#include "formats/unicode.h"

namespace hr::cli {
namespace {

// From NAME=1x3x224 or NAME=1,3,224.
std::optional<std::pair<std::string, Shape>> parse_named_sizes(const std::string& text) {
  const size_t equals = text.rfind('=');
  if (equals == std::string::npos) return std::nullopt;
  Shape sizes;
  std::string_view rest = std::string_view(text).substr(equals + 1);
  while (!rest.empty()) {
    const std::string_view digits = rest.substr(0, rest.find_first_of("x,"));
    const std::optional<int64_t> size = parse_number<int64_t>(digits);
    if (!size || *size < 0) return std::nullopt;
    sizes.push_back(*size);
    rest.remove_prefix(std::min(digits.size() + 1, rest.size()));
  }
  return std::pair(text.substr(0, equals), sizes);
}

// Applies --shape and --dim to models' inputs, and remembers which of them found a use.
class ShapeChooser {
 public:
  explicit ShapeChooser(const Arguments& arguments) {
    for (const std::string& text : arguments.shapes) {
      const auto shape = parse_named_sizes(text);
      if (!shape) fail<UsageError>("--shape ", quote(text), " should look like image=1x3x224x224");
      given_shapes_.insert(*shape);
    }
    for (const std::string& text : arguments.dims) {
      const auto dim = parse_named_sizes(text);
      if (!dim || dim->second.size() != 1)
        fail<UsageError>("--dim ", quote(text), " should look like batch=8");
      given_dims_.insert(*dim);
    }
  }

  NamedShapes choose(const std::vector<TensorSpec>& inputs) {
    NamedShapes shapes;
    for (const TensorSpec& input : inputs) {
      input_names_.insert(input.name);
      if (given_shapes_.contains(input.name)) {
        shapes[input.name] = given_shapes_[input.name];
      } else if (input.shape) {
        Shape& shape = shapes[input.name];
        for (const Dim& dim : *input.shape) shape.push_back(size_of_axis(dim, input));
      }
    }
    return shapes;
  }

  // Refuses an option that fitted no input, and otherwise says which sizes were made up.
  void finish() const {
    for (const auto& [name, shape] : given_shapes_) {
      if (input_names_.contains(name)) continue;
      const std::vector known(input_names_.begin(), input_names_.end());
      fail<InputError>("there is no input named ", quote(name), suggest(name, known));
    }
    for (const auto& [name, size] : given_dims_) {
      if (open_axis_names_.contains(name)) continue;
      const std::vector known(open_axis_names_.begin(), open_axis_names_.end());
      fail<InputError>("no input has an open axis named ", quote(name), suggest(name, known));
    }
    print_note(notes_);
  }

 private:
  int64_t size_of_axis(const Dim& dim, const TensorSpec& input) {
    if (dim.size) return *dim.size;
    if (dim.name.empty()) {
      notes_ += join("headrace: taking 1 for an axis of ", quote(input.name), "; set it with --shape\n");
      return 1;
    }
    const bool is_first_use = open_axis_names_.insert(dim.name).second;
    if (given_dims_.contains(dim.name)) return given_dims_[dim.name][0];
    if (is_first_use) {
      notes_ += join("headrace: taking 1 for ", quote(dim.name), "; set it with --dim ", printable(dim.name),
                     "=N\n");
    }
    return 1;
  }

  NamedShapes given_shapes_;
  NamedShapes given_dims_;
  std::set<std::string> input_names_;
  std::set<std::string> open_axis_names_;
  std::string notes_;
};

Json read_json_file(const std::string& path) {
  const FileBytes file(path);
  try {
    Json json = parse_json(decode_text(file.bytes()));
    file.check_read_whole();
    return json;
  } catch (const InputError&) {
    rethrow_at(quote(path));
  }
}

}  // namespace

std::vector<std::string> names_of(const std::vector<TensorSpec>& specs) {
  std::vector<std::string> names;
  for (const TensorSpec& spec : specs) names.push_back(spec.name);
  return names;
}

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

NamedPath split_name(const std::string& argument) {
  const size_t equals = argument.find('=');
  std::error_code ignored;
  if (equals == std::string::npos || std::filesystem::exists(argument, ignored))
    return {std::nullopt, argument};
  return {argument.substr(0, equals), argument.substr(equals + 1)};
}

// `read` gives a file's values, each with its name if the file has one for it.
template <class Value>
static std::map<std::string, Value> match_with_inputs(const std::vector<std::string>& arguments,
                                                      const std::vector<std::string>& names,
                                                      const auto& read) {
  std::map<std::string, Value> named;
  std::vector<Value> unnamed;
  for (const std::string& argument : arguments) {
    const NamedPath given = split_name(argument);
    auto arrays = read(given.path);
    if (given.name && arrays.size() != 1)
      fail<InputError>(quote(argument), " names one input, but the file has ", arrays.size(), " arrays");
    if (given.name) arrays[0].first = *given.name;
    for (auto& [name, value] : arrays) {
      // numpy.savez calls arrays that are given by position arr_0, arr_1 and so on.
      if (name.empty() || (name.starts_with("arr_") && std::ranges::count(names, name) == 0)) {
        unnamed.push_back(std::move(value));
        continue;
      }
      if (named.contains(name)) fail<InputError>("input ", quote(name), " is given twice");
      named[name] = std::move(value);
    }
  }
  auto next = unnamed.begin();
  for (const std::string& name : names) {
    if (next == unnamed.end() || named.contains(name)) continue;
    named[name] = *next;
    ++next;
  }
  if (next != unnamed.end()) fail<InputError>("there are more arrays than inputs (", quote_all(names), ")");
  return named;
}

NamedTensors read_inputs(const std::vector<std::string>& arguments, const std::vector<std::string>& names) {
  return match_with_inputs<Tensor>(arguments, names, read_arrays);
}

NamedData read_model_inputs(const std::vector<std::string>& arguments, const std::vector<TensorSpec>& specs) {
  using Source = std::variant<Tensor, Json>;
  const auto read = [](const std::string& path) {
    std::vector<std::pair<std::string, Source>> values;
    if (has_extension(path, ".json")) {
      values.emplace_back("", Source(std::in_place_type<Json>, read_json_file(path)));
    } else {
      for (auto& [name, tensor] : read_arrays(path))
        values.emplace_back(name, Source(std::in_place_type<Tensor>, tensor));
    }
    return values;
  };
  NamedData inputs;
  for (const auto& [name, source] : match_with_inputs<Source>(arguments, names_of(specs), read)) {
    const auto spec = std::ranges::find(specs, name, &TensorSpec::name);
    try {
      if (const auto* tensor = std::get_if<Tensor>(&source)) {
        inputs[name] = *tensor;
      } else if (spec != specs.end() && spec->key_dtype) {
        inputs[name] = map_from_json(std::get<Json>(source), *spec->key_dtype);
      } else {
        inputs[name] = tensor_from_json(std::get<Json>(source));
      }
    } catch (const InputError&) {
      rethrow_at(join("input ", quote(name)));
    }
  }
  return inputs;
}

NamedShapes choose_shapes(const Arguments& arguments, const std::vector<TensorSpec>& inputs) {
  return choose_shapes_for_each(arguments, {inputs})[0];
}

std::vector<NamedShapes> choose_shapes_for_each(const Arguments& arguments,
                                                const std::vector<std::vector<TensorSpec>>& models) {
  ShapeChooser chooser(arguments);
  std::vector<NamedShapes> chosen;
  for (const std::vector<TensorSpec>& inputs : models) chosen.push_back(chooser.choose(inputs));
  chooser.finish();
  return chosen;
}

}  // namespace hr::cli
