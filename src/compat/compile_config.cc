#include "compat/compile_config.h"

#include <algorithm>

#include "compat/tensors.h"

namespace hr::compat {
namespace {

using Path = std::filesystem::path;
using Keys = std::vector<std::string>;

// Calls `read` with the known part of an object.
template <class Read>
auto reading(const Json& json, const Keys& keys, const Read& read) {
  const Json known = known_part(json, keys, "a compile config");
  return read(JsonObject(known, keys));
}

template <class Read>
auto reading_file(const Path& path, const Keys& keys, const Read& read) {
  const FileBytes file(path);
  try {
    return reading(parse_json(file.bytes()), keys, read);
  } catch (const Error&) {
    rethrow_at(quote(path.native()));
  }
}

template <class T>
T required(std::optional<T> value, std::string_view key) {
  if (!value) fail<InputError>(quote(key), " is missing");
  return *value;
}

Json list_at(const JsonObject& object, const std::string& key) {
  const Json* list = object.find(key);
  if (list != nullptr && !list->is_array()) fail<InputError>(quote(key), " must be a list");
  return list != nullptr ? *list : Json::array();
}

std::vector<int64_t> numbers_at(const JsonObject& object, const std::string& key) {
  const Json list = list_at(object, key);
  if (!std::all_of(list.begin(), list.end(), [](const Json& item) { return item.is_number_integer(); }))
    fail<InputError>(quote(key), " must be a list of whole numbers");
  return list.get<std::vector<int64_t>>();
}

size_t count_at(const JsonObject& object, const std::string& key) {
  const int64_t count = required(object.integer(key), key);
  if (count < 0 || count > UINT16_MAX)
    fail<InputError>(quote(key), " is ", count, ", but must be from 0 to ", UINT16_MAX);
  return count;
}

// All of them, if none is listed.
std::vector<size_t> ports_at(const JsonObject& object, const std::string& key, size_t count) {
  std::vector<size_t> ports;
  for (const int64_t port : numbers_at(object, key)) {
    if (port < 0 || std::cmp_greater_equal(port, count) || std::ranges::count(ports, port) > 0)
      fail<InputError>(quote(key), " has ", port, ", but must have different numbers below ", count);
    ports.push_back(port);
  }
  for (size_t port = 0; object.find(key) == nullptr && port < count; ++port) ports.push_back(port);
  return ports;
}

// From the config's folder, or else from the current one.
Path located(const Path& config, const Path& given, const Path& inside = "") {
  std::error_code ignored;
  const Path beside = config.parent_path() / given;
  return std::filesystem::absolute(
             std::filesystem::exists(inside.empty() ? beside : beside / inside, ignored) ? beside : given)
      .lexically_normal();
}

std::string compiler_in(const Path& path) {
  return reading_file(path, {"compiler"}, [](const JsonObject& file) {
    std::string found;
    for (const Json& item : list_at(file, "compiler")) {
      reading(item, {"resource_type", "toolchain"}, [&](const JsonObject& entry) {
        if (entry.text("resource_type") == kOwnResource) found = entry.text("toolchain").value_or("");
      });
    }
    return found;
  });
}

FunctionWorkspace workspace_in(const JsonObject& config, const Path& path) {
  if (config.flag("built_in_flow_func"))
    fail<InputError>("there are no built-in functions; use a CountBatch, a TimeBatch or a workspace");
  const Path lists = config.text("cmakelist_path").value_or("CMakeLists.txt"),
             folder = located(path, required(config.text("workspace"), "workspace"), lists);
  const std::string library = required(config.text("target_bin"), "target_bin"),
                    compiler = config.text("compiler").value_or("");
  if (!library.starts_with("lib") || !library.ends_with(".so") || library.size() < 7 ||
      library.find('/') != std::string::npos)
    fail<InputError>("\"target_bin\" is ", quote(library), ", but must be like \"libname.so\"");
  if (std::error_code ignored;
      lists.filename() != "CMakeLists.txt" || !std::filesystem::is_regular_file(folder / lists, ignored))
    fail<InputError>("the workspace has no CMakeLists.txt at ", quote((folder / lists).native()));
  return {folder, (folder / lists).parent_path(), library,
          compiler.empty() ? "" : compiler_in(located(path, compiler))};
}

template <class Read>
void reading_graph_config(const Point& point, const Read& read) {
  if (!point.config.empty())
    reading_file(point.config, {"build_options", "build_option", "inputs_tensor_desc"}, read);
}

}  // namespace

FunctionConfig read_function_config(const Path& path) {
  const Keys keys = {"input_num",
                     "output_num",
                     "func_list",
                     "workspace",
                     "target_bin",
                     "cmakelist_path",
                     "compiler",
                     "built_in_flow_func",
                     "running_resources_info",
                     "heavy_load",
                     "visible_device_enable",
                     "buf_cfg"};
  return reading_file(path, keys, [&](const JsonObject& file) {
    FunctionConfig config = {count_at(file, "input_num"), count_at(file, "output_num")};
    for (const Json& item : list_at(file, "func_list")) {
      reading(item, {"func_name", "inputs_index", "outputs_index", "stream_input"},
              [&](const JsonObject& entry) {
                config.functions.push_back({required(entry.text("func_name"), "func_name"),
                                            ports_at(entry, "inputs_index", config.inputs),
                                            ports_at(entry, "outputs_index", config.outputs),
                                            entry.flag("stream_input")});
              });
    }
    if (config.functions.empty()) fail<InputError>("\"func_list\" must name a function");
    config.workspace = workspace_in(file, path);
    return config;
  });
}

Options options_of(const Point& point, const Options& inherited) {
  Options options = inherited;
  reading_graph_config(point, [&](const JsonObject& file) {
    for (const char* key : {"build_option", "build_options"}) {
      const Json* given = file.find(key);
      if (given == nullptr) continue;
      if (!given->is_object()) fail<InputError>(quote(key), " must be an object");
      OptionMap map;
      for (const auto& item : given->items())
        map[item.key()] = item.value().is_string() ? item.value().get<std::string>() : to_text(item.value());
      options = options.with(map, Options::kGraph);
    }
  });
  return options;
}

void describe_inputs(const Point& point, DeclaredInputs& inputs) {
  reading_graph_config(point, [&](const JsonObject& file) {
    const Json list = list_at(file, "inputs_tensor_desc");
    if (!list.empty() && list.size() != inputs.specs.size())
      fail<InputError>("\"inputs_tensor_desc\" describes ", count_of(list.size(), "input"),
                       ", but the graph has ", inputs.specs.size());
    for (size_t i = 0; i < list.size(); ++i) {
      reading(list[i], {"data_type", "shape", "format"}, [&](const JsonObject& entry) {
        if (const auto name = entry.text("data_type"))
          inputs.specs[i].dtype = dtype_called(*name), inputs.is_described[i] = true;
        if (entry.find("shape") != nullptr)
          inputs.specs[i].shape = spec_of(ge::TensorDesc(ge::Shape(numbers_at(entry, "shape")))).shape;
      });
    }
  });
}

}  // namespace hr::compat
