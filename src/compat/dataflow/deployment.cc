#include "compat/dataflow/deployment.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "compat/common/config_file.h"
#include "compat/common/parsing.h"
#include "flow/layout/wiring.h"

namespace hr::compat {
namespace {

/// Cluster, server, device and NUMA node.
using LogicalDevice = std::array<int64_t, 4>;
constexpr size_t kDeviceField = 2;

constexpr int kMaxDeployFileDepth = 8;
constexpr ConfigFormat kDeployFile = {"a deploy file"};

/// The first and the last number of "3" or "0~3".
std::pair<int64_t, int64_t> parse_number_range(const std::string& text) {
  const std::vector<std::string> ends = split(text, '~');
  if (ends.empty() || ends.size() > 2)
    fail<InputError>(quote(text), " is neither a number nor a range such as 0~3");
  const int64_t first = parse_integer(ends.front(), 0);
  return {first, parse_integer(ends.back(), first)};
}

// Any field may be a range, so "0:0:0~1:0" adds two.
void add_devices(const std::string& text, std::vector<LogicalDevice>& all) {
  const std::vector<std::string> fields = split(text, ':');
  if (fields.size() < 3 || fields.size() > 4)
    fail<InputError>("the device ", quote(text), " must be like \"0:0:0:0\", or \"0:0:0~3:0\" for several");
  std::vector<LogicalDevice> devices = {LogicalDevice{}};
  for (size_t field = 0; field < fields.size(); ++field) {
    const auto [first, last] = parse_number_range(fields[field]);
    if (last > INT32_MAX || (last - first + 1) * std::ssize(devices) + std::ssize(all) > flow::kMaxReplicas)
      fail<InputError>("a node may have at most ", flow::kMaxReplicas, " devices, with numbers up to ",
                       INT32_MAX);
    std::vector<LogicalDevice> expanded;
    for (LogicalDevice device : devices) {
      for (int64_t number = first; number <= last; ++number) {
        device[field] = number;
        expanded.push_back(device);
      }
    }
    devices = std::move(expanded);
  }
  all.insert(all.end(), devices.begin(), devices.end());
}

class DeployFileReader {
 public:
  /// `depth` counts the files that led to this one.
  static Deployment read(const std::filesystem::path& path, int depth) {
    if (path.empty()) return {};
    if (depth > kMaxDeployFileDepth)
      fail<InputError>("deploy files are nested more than ", kMaxDeployFileDepth,
                       " deep; does one name itself?");
    DeployFileReader reader(path, depth);
    kDeployFile.read(
        path, {"batch_deploy_info", "deploy_info", "dynamic_schedule_enable", "keep_logic_device_order"},
        [&](const JsonObject& file) { reader.read_file(file); });
    return std::move(reader.deployment_);
  }

 private:
  DeployFileReader(std::filesystem::path path, int depth) : path_(std::move(path)), depth_(depth) {}

  void read_file(const JsonObject& file) {
    deployment_.routes_by_load = file.flag("dynamic_schedule_enable");
    keeps_device_order_ = file.flag("keep_logic_device_order");
    kDeployFile.for_each_in(
        file, "batch_deploy_info",
        {"flow_node_list", "logic_device_list", "redundant_logic_device_list", "invoke_list"},
        [&](const JsonObject& entry) { add_nodes(entry, "flow_node_list", "logic_device_list"); });
    // The older form.
    kDeployFile.for_each_in(
        file, "deploy_info", {"flow_node_name", "logic_device_id"},
        [&](const JsonObject& entry) { add_nodes(entry, "flow_node_name", "logic_device_id"); });
    if (deployment_.nodes.empty())
      fail<InputError>(R"(it needs "batch_deploy_info" or "deploy_info", with an entry for each node)");
  }

  void add_nodes(const JsonObject& entry, const char* names_key, const char* devices_key) {
    Deployment::Node node = {devices_at(entry, devices_key)};
    if (!entry.text("redundant_logic_device_list").value_or("").empty())
      warn_once(
          "\"redundant_logic_device_list\" has no effect: a worker that dies is restarted in its place");
    kDeployFile.for_each_in(entry, "invoke_list", {"invoke_name", "logic_device_list", "deploy_info_file"},
                            [&](const JsonObject& closure) { add_closure(closure, node); });
    const std::vector<std::string> names = entry.texts(names_key);
    if (names.empty()) fail<InputError>("an entry needs a node in ", quote(names_key));
    for (const std::string& name : names) {
      if (deployment_.nodes.contains(name)) fail<InputError>("node ", quote(name), " is listed twice");
      deployment_.nodes[name] = node;
    }
  }

  void add_closure(const JsonObject& entry, Deployment::Node& node) const {
    const std::string key = entry.text("invoke_name").value_or("");
    const std::optional<std::string> file = entry.text("deploy_info_file");
    const bool has_devices = entry.find("logic_device_list") != nullptr;
    if (file.has_value() == has_devices)
      fail<InputError>(R"(an entry of "invoke_list" needs either "logic_device_list" or "deploy_info_file")");
    Deployment closure;
    if (file) {
      closure = read(path_.parent_path() / *file, depth_ + 1);
    } else {
      closure.default_node.devices = devices_at(entry, "logic_device_list");
      closure.routes_by_load = deployment_.routes_by_load;
    }
    if (node.closures.contains(key)) fail<InputError>("the closure ", quote(key), " is listed twice");
    node.closures[key] = std::make_shared<Deployment>(std::move(closure));
  }

  std::vector<int32_t> devices_at(const JsonObject& entry, const char* key) const {
    std::vector<LogicalDevice> devices;
    for (const std::string& list : entry.texts(key)) {
      for (const std::string& item : split(list, ',')) add_devices(item, devices);
    }
    if (devices.empty()) fail<InputError>("an entry needs a device in ", quote(key));
    if (!keeps_device_order_) std::ranges::sort(devices);
    std::vector<int32_t> numbers;
    for (const LogicalDevice& device : devices) numbers.push_back(static_cast<int32_t>(device[kDeviceField]));
    return numbers;
  }

  const std::filesystem::path path_;
  const int depth_;
  Deployment deployment_;
  bool keeps_device_order_ = false;
};

}  // namespace

void Deployment::check(const Snapshot& graph) const {
  std::vector<std::string> node_names;
  std::vector<std::string> closure_keys;
  for (const Snapshot::Node& node : graph.nodes) {
    if (node.is_data()) continue;
    node_names.push_back(node.name);
    for (const auto& [key, point] : node.point->closures) closure_keys.push_back(key);
  }
  for (const auto& [name, node] : nodes) {
    if (std::ranges::count(node_names, name) == 0)
      fail<ModelError>("the deploy file lists node ", quote(name), ", which the graph lacks",
                       suggest(name, node_names));
    for (const auto& [key, closure] : node.closures) {
      if (std::ranges::count(closure_keys, key) == 0)
        fail<ModelError>("the deploy file lists closure ", quote(key), ", which no node has",
                         suggest(key, closure_keys));
    }
  }
  if (nodes.empty()) return;
  for (const std::string& name : node_names) {
    if (!nodes.contains(name))
      fail<ModelError>("the deploy file must list every node, but lacks ", quote(name));
  }
}

Deployment read_deployment(const std::filesystem::path& path) {
  return DeployFileReader::read(path, /*depth=*/0);
}

}  // namespace hr::compat
