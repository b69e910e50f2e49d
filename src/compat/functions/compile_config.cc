#include "compat/functions/compile_config.h"

#include <algorithm>

#include "compat/common/config_file.h"
#include "compat/graphs/tensors.h"

namespace hr::compat {
namespace {

using Path = std::filesystem::path;

constexpr ConfigFormat kCompileConfig = {"a compile config"};

template <class T>
T required(std::optional<T> value, std::string_view key) {
  if (!value) fail<InputError>(quote(key), " is missing");
  return *value;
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
  std::string found;
  kCompileConfig.read(path, {"compiler"}, [&](const JsonObject& file) {
    kCompileConfig.for_each_in(file, "compiler", {"resource_type", "toolchain"},
                               [&](const JsonObject& entry) {
                                 if (entry.text("resource_type") == kOwnResource)
                                   found = entry.text("toolchain").value_or("");
                               });
  });
  return found;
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

Options with_build_options(Options options, const JsonObject& file) {
  // The original's manual has the first spelling, and its code the second.
  for (const char* key : {"build_option", "build_options"}) {
    const Json* given = file.find(key);
    if (given == nullptr) continue;
    if (!given->is_object()) fail<InputError>(quote(key), " must be an object");
    OptionMap map;
    for (const auto& item : given->items())
      map[item.key()] = item.value().is_string() ? item.value().get<std::string>() : to_text(item.value());
    options = options.with(map, Options::kGraph);
  }
  return options;
}

std::vector<GraphConfig::Input> described_inputs(const JsonObject& file, const Snapshot& graph) {
  std::vector<GraphConfig::Input> inputs;
  const size_t count = list_at(file, "inputs_tensor_desc").size();
  if (count == 0) return inputs;
  if (graph.flow) {
    warn("\"inputs_tensor_desc\" has no effect on a FlowGraphPp; put it in a GraphPp's compile config");
    return inputs;
  }
  if (count != graph.input_count())
    fail<InputError>("\"inputs_tensor_desc\" describes ", count_of(count, "input"), ", but the graph has ",
                     graph.input_count());
  const auto add = [&](const JsonObject& entry) {
    GraphConfig::Input& input = inputs.emplace_back();
    if (const auto name = entry.text("data_type")) input.dtype = dtype_called(*name);
    input.has_shape = entry.find("shape") != nullptr;
    input.shape = spec_of(ge::TensorDesc(ge::Shape(numbers_at(entry, "shape")))).shape;
  };
  kCompileConfig.for_each_in(file, "inputs_tensor_desc", {"data_type", "shape", "format"}, add);
  return inputs;
}

}  // namespace

FunctionConfig read_function_config(const Path& path) {
  const ConfigFormat::Keys keys = {"input_num",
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
  FunctionConfig config = {};
  const auto add_function = [&](const JsonObject& entry) {
    config.functions.push_back(
        {required(entry.text("func_name"), "func_name"), ports_at(entry, "inputs_index", config.inputs),
         ports_at(entry, "outputs_index", config.outputs), entry.flag("stream_input")});
  };
  kCompileConfig.read(path, keys, [&](const JsonObject& file) {
    config.inputs = count_at(file, "input_num");
    config.outputs = count_at(file, "output_num");
    kCompileConfig.for_each_in(file, "func_list",
                               {"func_name", "inputs_index", "outputs_index", "stream_input"}, add_function);
    if (config.functions.empty()) fail<InputError>("\"func_list\" must name a function");
    config.workspace = workspace_in(file, path);
  });
  return config;
}

void FunctionConfig::check_ports() const {
  std::vector<int> readers(inputs);
  for (const FunctionPorts& function : functions) {
    if (function.inputs.empty()) fail<ModelError>("function ", quote(function.name), " has no input");
    if (std::ranges::max(function.inputs) >= inputs ||
        (!function.outputs.empty() && std::ranges::max(function.outputs) >= outputs))
      fail<ModelError>("function ", quote(function.name), " uses a port that the node lacks");
    for (const size_t input : function.inputs) ++readers[input];
  }
  for (size_t i = 0; i < readers.size(); ++i) {
    if (readers[i] != 1)
      fail<ModelError>("input ", i, " is read by ", count_of(readers[i], "function"),
                       ", but must be in the \"inputs_index\" of exactly one");
  }
}

GraphConfig read_graph_config(const Point& point, const Options& inherited) {
  GraphConfig config = {inherited};
  if (point.config.empty()) return config;
  const ConfigFormat::Keys keys = {"build_options", "build_option", "inputs_tensor_desc"};
  kCompileConfig.read(point.config, keys, [&](const JsonObject& file) {
    config = {with_build_options(inherited, file), described_inputs(file, *point.graph)};
  });
  return config;
}

void GraphConfig::apply_to(DeclaredInputs& declared) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].dtype) declared.specs[i].dtype = *inputs[i].dtype, declared.is_described[i] = true;
    if (inputs[i].has_shape) declared.specs[i].shape = inputs[i].shape;
  }
}

}  // namespace hr::compat
