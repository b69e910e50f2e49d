#include "compat/workspaces/function_config.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "base/fail.h"
#include "compat/common/config_file.h"

namespace hr::compat {
namespace {

namespace fs = std::filesystem;

template <class T>
T required(std::optional<T> value, std::string_view key) {
  if (!value) fail<InputError>(quote(key), " is missing");
  return *value;
}

size_t port_count_at(const JsonObject& object, const std::string& key) {
  const int64_t count = required(object.integer(key), key);
  if (count < 0 || count > UINT16_MAX)
    fail<InputError>(quote(key), " is ", count, ", but must be from 0 to ", UINT16_MAX);
  return count;
}

// All `count` of them, if the key is absent.
std::vector<size_t> ports_at(const JsonObject& object, const std::string& key, size_t count) {
  std::vector<size_t> ports;
  if (object.find(key) == nullptr) {
    ports.resize(count);
    std::iota(ports.begin(), ports.end(), 0);
    return ports;
  }
  for (const int64_t port : integers_at(object, key)) {
    if (port < 0 || std::cmp_greater_equal(port, count) || std::ranges::count(ports, port) > 0)
      fail<InputError>(quote(key), " has ", port, ", but must have different numbers below ", count);
    ports.push_back(port);
  }
  return ports;
}

// A relative path starts at the config's folder, if it exists there and holds `expected_file`, and otherwise
// at the current folder.
fs::path resolve_path(const fs::path& config_path, const fs::path& given,
                      const fs::path& expected_file = {}) {
  const fs::path beside_config = config_path.parent_path() / given;
  std::error_code ignored;
  const bool is_there =
      fs::exists(expected_file.empty() ? beside_config : beside_config / expected_file, ignored);
  return fs::absolute(is_there ? beside_config : given).lexically_normal();
}

// The file lists a toolchain for each kind of processor.
std::string read_compiler(const fs::path& path) {
  std::string compiler;
  const auto read_entry = [&](const JsonObject& entry) {
    if (entry.text("resource_type") == kResourceType) compiler = entry.text("toolchain").value_or("");
  };
  kCompileConfig.read(path, {"compiler"}, [&](const JsonObject& file) {
    kCompileConfig.for_each_in(file, "compiler", {"resource_type", "toolchain"}, read_entry);
  });
  return compiler;
}

FunctionWorkspace read_workspace(const JsonObject& config, const fs::path& config_path) {
  if (config.flag("built_in_flow_func"))
    fail<InputError>("there are no built-in functions; use a CountBatch, a TimeBatch or a workspace");
  const fs::path relative_lists = config.text("cmakelist_path").value_or("CMakeLists.txt");
  FunctionWorkspace workspace;
  workspace.folder =
      resolve_path(config_path, required(config.text("workspace"), "workspace"), relative_lists);

  workspace.library = required(config.text("target_bin"), "target_bin");
  if (workspace.target_name().empty())
    fail<InputError>("\"target_bin\" is ", quote(workspace.library), ", but must be like \"libname.so\"");

  const fs::path lists = workspace.folder / relative_lists;
  std::error_code ignored;
  if (lists.filename() != "CMakeLists.txt" || !fs::is_regular_file(lists, ignored))
    fail<InputError>("the workspace has no CMakeLists.txt at ", quote(lists.native()));
  workspace.cmake_folder = lists.parent_path();

  const std::string compiler_file = config.text("compiler").value_or("");
  if (!compiler_file.empty()) workspace.compiler = read_compiler(resolve_path(config_path, compiler_file));
  return workspace;
}

}  // namespace

std::string FunctionWorkspace::target_name() const {
  constexpr std::string_view kPrefix = "lib";
  constexpr std::string_view kSuffix = ".so";
  if (!library.starts_with(kPrefix) || !library.ends_with(kSuffix) || library.find('/') != std::string::npos)
    return "";
  return library.substr(kPrefix.size(), library.size() - kPrefix.size() - kSuffix.size());
}

void FunctionConfig::check_ports() const {
  std::vector<int> reader_counts(input_count);
  for (const FunctionPorts& function : functions) {
    if (function.inputs.empty()) fail<ModelError>("function ", quote(function.name), " has no input");
    const bool inputs_exist = std::ranges::max(function.inputs) < input_count;
    const bool outputs_exist = function.outputs.empty() || std::ranges::max(function.outputs) < output_count;
    if (!inputs_exist || !outputs_exist)
      fail<ModelError>("function ", quote(function.name), " uses a port that the node lacks");
    for (const size_t input : function.inputs) ++reader_counts[input];
  }
  for (size_t i = 0; i < input_count; ++i) {
    if (reader_counts[i] != 1)
      fail<ModelError>("input ", i, " is read by ", count_of(reader_counts[i], "function"),
                       ", but must be in the \"inputs_index\" of exactly one");
  }
}

FunctionConfig read_function_config(const fs::path& path) {
  const ConfigFormat::Keys file_keys = {"input_num", "output_num", "func_list", "workspace", "target_bin",
                                        "cmakelist_path", "compiler", "built_in_flow_func",
                                        // These only mean something on Ascend hardware.
                                        "running_resources_info", "heavy_load", "visible_device_enable",
                                        "buf_cfg"};
  const ConfigFormat::Keys function_keys = {"func_name", "inputs_index", "outputs_index", "stream_input"};
  FunctionConfig config;
  const auto add_function = [&](const JsonObject& entry) {
    FunctionPorts& function = config.functions.emplace_back();
    function.name = required(entry.text("func_name"), "func_name");
    function.inputs = ports_at(entry, "inputs_index", config.input_count);
    function.outputs = ports_at(entry, "outputs_index", config.output_count);
    function.is_stream = entry.flag("stream_input");
  };
  kCompileConfig.read(path, file_keys, [&](const JsonObject& file) {
    config.input_count = port_count_at(file, "input_num");
    config.output_count = port_count_at(file, "output_num");
    kCompileConfig.for_each_in(file, "func_list", function_keys, add_function);
    if (config.functions.empty()) fail<InputError>("\"func_list\" must name a function");
    config.workspace = read_workspace(file, path);
  });
  return config;
}

}  // namespace hr::compat
