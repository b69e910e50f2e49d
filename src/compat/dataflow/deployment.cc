#include "compat/dataflow/deployment.h"

#include <algorithm>
#include <array>

#include "compat/common/config_file.h"
#include "compat/common/options.h"
#include "flow/layout/wiring.h"

namespace hr::compat {
namespace {

/// Cluster, server, device and NUMA node.
using LogicalDevice = std::array<int64_t, 4>;

constexpr int kDeepestDeployFile = 8;
constexpr ConfigFormat kDeployFile = {"a deploy file"};

// "0:0:0~1:0" is two.
void expand_devices(const std::string& text, std::vector<LogicalDevice>& all) {
  const std::vector<std::string> fields = split(text, ':');
  if (fields.size() < 3 || fields.size() > 4)
    fail<InputError>("the device ", quote(text), " must be like \"0:0:0:0\", or \"0:0:0~3:0\" for several");
  std::vector<LogicalDevice> made = {{}};
  for (size_t field = 0; field < fields.size(); ++field) {
    const std::vector<std::string> ends = split(fields[field], '~');
    if (ends.empty() || ends.size() > 2)
      fail<InputError>(quote(fields[field]), " is neither a number nor a range such as 0~3");
    const int64_t first = whole_number(ends[0], 0), last = whole_number(ends.back(), first);
    if (last > INT32_MAX || (last - first + 1) * std::ssize(made) + std::ssize(all) > flow::kMostReplicas)
      fail<InputError>("a node may have at most ", flow::kMostReplicas, " devices, with numbers up to ",
                       INT32_MAX);
    for (LogicalDevice device : std::exchange(made, {})) {
      for (device[field] = first; device[field] <= last; ++device[field]) made.push_back(device);
    }
  }
  all.insert(all.end(), made.begin(), made.end());
}

class DeployReader {
 public:
  DeployReader(std::filesystem::path path, int depth) : path_(std::move(path)), depth_(depth) {}

  Deployment read() && {
    kDeployFile.read(
        path_, {"batch_deploy_info", "deploy_info", "dynamic_schedule_enable", "keep_logic_device_order"},
        [&](const JsonObject& file) { add_all(file); });
    return std::move(deployment_);
  }

 private:
  void add_all(const JsonObject& file) {
    deployment_.routes_by_load = file.flag("dynamic_schedule_enable");
    keeps_order_ = file.flag("keep_logic_device_order");
    kDeployFile.for_each_in(
        file, "batch_deploy_info",
        {"flow_node_list", "logic_device_list", "redundant_logic_device_list", "invoke_list"},
        [&](const JsonObject& entry) { add(entry, "flow_node_list", "logic_device_list"); });
    kDeployFile.for_each_in(
        file, "deploy_info", {"flow_node_name", "logic_device_id"},
        [&](const JsonObject& entry) { add(entry, "flow_node_name", "logic_device_id"); });
    if (deployment_.nodes.empty())
      fail<InputError>(R"(it needs "batch_deploy_info" or "deploy_info", with an entry for each node)");
  }

  std::vector<int32_t> devices_at(const JsonObject& entry, const char* key) const {
    std::vector<LogicalDevice> all;
    for (const std::string& text : entry.texts(key)) {
      for (const std::string& each : split(text, ',')) expand_devices(each, all);
    }
    if (all.empty()) fail<InputError>("an entry needs a device in ", quote(key));
    if (!keeps_order_) std::ranges::sort(all);
    std::vector<int32_t> numbers;
    for (const LogicalDevice& device : all) numbers.push_back(static_cast<int32_t>(device[2]));
    return numbers;
  }

  Deployment closure_at(const JsonObject& entry) const {
    const std::optional<std::string> file = entry.text("deploy_info_file");
    if (file.has_value() == (entry.find("logic_device_list") != nullptr))
      fail<InputError>(R"(an entry of "invoke_list" needs either "logic_device_list" or "deploy_info_file")");
    if (file) return read_deployment(path_.parent_path() / *file, depth_ + 1);
    return {.others = Deployment::Node{devices_at(entry, "logic_device_list")},
            .routes_by_load = deployment_.routes_by_load};
  }

  void add(const JsonObject& entry, const char* names_key, const char* devices_key) {
    Deployment::Node node = {devices_at(entry, devices_key)};
    if (!entry.text("redundant_logic_device_list").value_or("").empty())
      warn("\"redundant_logic_device_list\" has no effect: a worker that dies is restarted in its place");
    const auto add_closure = [&](const JsonObject& closure) {
      const std::string key = closure.text("invoke_name").value_or("");
      if (!node.closures.emplace(key, std::make_shared<Deployment>(closure_at(closure))).second)
        fail<InputError>("the closure ", quote(key), " is listed twice");
    };
    kDeployFile.for_each_in(entry, "invoke_list", {"invoke_name", "logic_device_list", "deploy_info_file"},
                            add_closure);
    if (entry.texts(names_key).empty()) fail<InputError>("an entry needs a node in ", quote(names_key));
    for (const std::string& name : entry.texts(names_key)) {
      if (!deployment_.nodes.emplace(name, node).second)
        fail<InputError>("node ", quote(name), " is listed twice");
    }
  }

  const std::filesystem::path path_;
  const int depth_;
  Deployment deployment_;
  bool keeps_order_ = false;
};

}  // namespace

void Deployment::check(const Snapshot& graph) const {
  std::vector<std::string> names, keys;
  for (const Snapshot::Node& node : graph.nodes) {
    if (node.is_data()) continue;
    names.push_back(node.name);
    for (const auto& [key, point] : node.point->closures) keys.push_back(key);
  }
  for (const auto& [name, node] : nodes) {
    if (std::ranges::count(names, name) == 0)
      fail<ModelError>("the deploy file lists node ", quote(name), ", which the graph lacks",
                       suggest(name, names));
    for (const auto& [key, closure] : node.closures) {
      if (std::ranges::count(keys, key) == 0)
        fail<ModelError>("the deploy file lists closure ", quote(key), ", which no node has",
                         suggest(key, keys));
    }
  }
  for (const std::string& name : names) {
    if (!nodes.empty() && !nodes.contains(name))
      fail<ModelError>("the deploy file must list every node, but lacks ", quote(name));
  }
}

Deployment read_deployment(const std::filesystem::path& path, int depth) {
  if (path.empty()) return {};
  if (depth > kDeepestDeployFile)
    fail<InputError>("deploy files are nested more than ", kDeepestDeployFile,
                     " deep; does one name itself?");
  return DeployReader(path, depth).read();
}

}  // namespace hr::compat
