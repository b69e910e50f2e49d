// A pipeline as a JSON file. docs/reference/pipelines.md describes the format.
#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <set>

#include "base/fail.h"
#include "base/file.h"
#include "base/numbers.h"
#include "cache/model_cache.h"
#include "flow/layout/wiring.h"
#include "formats/json.h"

namespace hr {
namespace {

constexpr int64_t kFormatVersion = 1;
constexpr int kDeepestNesting = 16;

int saturate_to_int(int64_t value) {
  return static_cast<int>(std::clamp<int64_t>(value, INT32_MIN, INT32_MAX));
}

Attribute parameter_of(const std::string& name, const Json& value) {
  const auto all = [&](bool (Json::*test)() const noexcept) {
    return value.is_array() &&
           std::all_of(value.begin(), value.end(), [&](const Json& item) { return (item.*test)(); });
  };
  if (value.is_boolean()) return int64_t{value.get<bool>() ? 1 : 0};
  if (value.is_number_integer()) return value.get<int64_t>();
  if (value.is_number()) return value.get<double>();
  if (value.is_string()) return value.get<std::string>();
  if (all(&Json::is_number_integer)) return value.get<std::vector<int64_t>>();
  if (all(&Json::is_number)) return value.get<std::vector<double>>();
  if (all(&Json::is_string)) return value.get<std::vector<std::string>>();
  fail<InputError>("parameter ", quote(name),
                   " of a C++ function must be a number, a string, or a list of either");
}

Window window_of(const Json& json) {
  if (json.is_null()) return {};
  if (json.contains("span") || json.contains("axis")) {
    const JsonObject window(json, {"span", "axis"});
    return TimeBatch{window.integer("span"), window.integer("axis")};
  }
  const JsonObject window(json, {"size", "stride", "timeout_ms", "pad", "span", "axis"});
  return CountBatch{window.integer("size").value_or(0), window.integer("stride"), window.number("timeout_ms"),
                    window.flag("pad")};
}

ModelOptions model_options_of(const JsonObject& node) {
  const std::string precision = node.text("precision").value_or("f32");
  if (precision != "f32" && precision != "bf16")
    fail<InputError>("\"precision\" is ", quote(precision), ", but must be f32 or bf16");
  std::map<std::string, std::string> placement;
  if (const Json* places = node.find("placement")) {
    if (!places->is_object() || !std::ranges::all_of(*places, &Json::is_string))
      fail<InputError>("\"placement\" maps the names or operator types of nodes to devices");
    placement = places->get<decltype(placement)>();
  }
  return {.threads = saturate_to_int(node.integer("threads").value_or(0)),
          .precision = precision == "f32" ? Precision::kFloat32 : Precision::kBFloat16,
          .device = node.text("device").value_or("cpu"),
          .placement = placement,
          .signature = node.text("signature").value_or(""),
          .executor = node.text("executor").value_or("linear"),
          .scheduler = node.flag("scheduler"),
          .profiling_mode = node.flag("profiling_mode")};
}

void read_place(const JsonObject& node, NodeOptions& options) {
  const std::vector<std::string> places = {"thread", "process", "ray"};
  const std::string place = node.text("place").value_or("thread");
  const auto found = std::ranges::find(places, place);
  if (found == places.end())
    fail<InputError>("\"place\" is ", quote(place), ", but must be one of ", quote_all(places));
  options.place = static_cast<Where>(found - places.begin());
  if (const auto retries = node.integer("retries")) options.retries = saturate_to_int(*retries);
  const Json* resources = node.find("resources");
  if (resources == nullptr) return;
  if (!resources->is_object() ||
      !std::all_of(resources->begin(), resources->end(), std::mem_fn(&Json::is_number)))
    fail<InputError>(R"("resources" must be an object of numbers, such as {"CPU": 2})");
  for (const auto& item : resources->items()) options.resources[item.key()] = item.value().get<double>();
}

NodeOptions options_of(const JsonObject& node, const std::string& name) {
  NodeOptions options = {.name = name,
                         .outputs = node.integer("outputs"),
                         .gather = node.flag("gather"),
                         .replicas = saturate_to_int(node.integer("replicas").value_or(1)),
                         .queue_depth = node.integer("queue_depth")};
  if (const Json* json = node.find("batch")) {
    const JsonObject batch(*json, {"max_size", "timeout_ms", "pad"});
    options.batch = Batch{batch.integer("max_size").value_or(0), batch.number("timeout_ms").value_or(0),
                          batch.number("pad")};
  }
  if (const Json* json = node.find("window")) {
    if (json->is_array()) {
      for (const Json& each : *json) options.input_windows.push_back(window_of(each));
    } else {
      options.window = window_of(*json);
    }
  }
  const std::vector<std::string> policies = {"block", "drop_oldest"};
  const std::string overflow = node.text("overflow").value_or("block");
  if (std::ranges::count(policies, overflow) == 0)
    fail<InputError>("\"overflow\" is ", quote(overflow), suggest(overflow, policies));
  options.overflow = overflow == "block" ? Overflow::kBlock : Overflow::kDropOldest;
  read_place(node, options);
  return options;
}

FlowGraph load_file(const std::filesystem::path& path, const FlowGraph::PythonLoader& python, int depth,
                    const FlowOptions& options = {});

class FlowReader {
 public:
  FlowReader(std::filesystem::path folder, const FlowGraph::PythonLoader& python, int depth)
      : folder_(std::move(folder)), python_(python), depth_(depth) {}

  FlowGraph read(const Json& json, FlowOptions options) {
    // First, so that a newer file is not blamed for its newer keys.
    if (!json.is_object() || !json.contains("version"))
      fail<InputError>("a pipeline file is an object that starts with \"version\": ", kFormatVersion);
    if (json["version"] != kFormatVersion) {
      fail<InputError>("it has format version ", printable(to_text(json["version"])),
                       ", but this Headrace reads version ", kFormatVersion,
                       json["version"].is_string() ? ", written without quotes" : "");
    }
    const JsonObject file(json, {"version", "inputs", "nodes", "outputs", "queue_depth"});
    options.queue_depth = file.integer("queue_depth").value_or(options.queue_depth);
    for (const std::string& name : file.texts("inputs")) declare(name, options.inputs.emplace_back(name));

    const Json* listed = file.find("nodes");
    if (listed == nullptr || !listed->is_array()) fail<InputError>("\"nodes\" must be a list of objects");
    std::vector<FlowNode> nodes;
    for_each_node(*listed, [&](const JsonObject& node, const std::string& name) {
      declare(name, nodes.emplace_back(make_node(node, name)));
    });
    try {
      return wire(file, nodes, options);
    } catch (...) {
      // The nodes of a cycle would keep each other alive.
      for (const FlowNode& node : nodes) flow::Access::operator_of(node)->inputs.clear();
      throw;
    }
  }

 private:
  FlowGraph wire(const JsonObject& file, std::vector<FlowNode>& nodes, const FlowOptions& options) {
    auto next = nodes.begin();
    for_each_node(*file.find("nodes"), [&](const JsonObject& node, const std::string&) {
      next->wire(resolve(node.texts("inputs")));
      ++next;
    });

    FlowGraph flow(resolve(file.texts("outputs")), options);
    for (const auto& used : flow::operators_in_order(*flow::Access::wiring_of(flow)))
      named_.erase(used->name());
    if (!named_.empty())
      fail<InputError>("no output depends on node ", quote(named_.begin()->first), ", so it would never run");
    return flow;
  }

  template <class Visit>
  static void for_each_node(const Json& nodes, Visit visit) {
    for (size_t i = 0; i < nodes.size(); ++i) {
      const bool is_named = nodes[i].contains("name") && nodes[i]["name"].is_string();
      const std::string name = is_named ? nodes[i]["name"].get<std::string>() : "";
      try {
        const JsonObject node(
            nodes[i],
            {"name",      "inputs",    "outputs",  "model",       "threads",       "precision", "device",
             "signature", "python",    "library",  "function",    "parameters",    "flow",      "batch",
             "window",    "gather",    "replicas", "queue_depth", "overflow",      "place",     "retries",
             "resources", "placement", "executor", "scheduler",   "profiling_mode"});
        if (name.empty()) fail<InputError>("it needs a \"name\"");
        visit(node, name);
      } catch (const Error&) {
        rethrow_at(is_named ? join("node ", quote(name)) : join("node ", i + 1));
      }
    }
  }

  void declare(const std::string& name, const FlowOperator& target) {
    if (named_.contains(name)) fail<InputError>("the name ", quote(name), " is used twice");
    named_.emplace(name, target);
  }

  std::vector<FlowOperator> resolve(const std::vector<std::string>& references) const {
    std::vector<FlowOperator> targets;
    for (const std::string& reference : references) {
      const size_t colon = named_.contains(reference) ? std::string::npos : reference.rfind(':');
      const auto found = named_.find(reference.substr(0, colon));
      const std::optional<size_t> port = parse_number<size_t>(std::string_view(reference).substr(colon + 1));
      if (found == named_.end() || (colon != std::string::npos && !port)) {
        std::vector<std::string> names;
        for (const auto& known : named_) names.push_back(known.first);
        fail<InputError>("there is no node or input ", quote(reference), suggest(reference, names));
      }
      targets.push_back(colon == std::string::npos ? found->second : found->second[*port]);
    }
    return targets;
  }

  static void check_keys(const JsonObject& node) {
    const auto has = [&](const char* key) { return node.find(key) != nullptr; };
    if (std::ranges::count_if(std::array{"model", "python", "library", "flow"}, has) != 1) {
      fail<InputError>("it needs exactly one of \"model\", \"python\", \"library\" and \"flow\"");
    }
    for (const char* option : {"threads", "precision", "device", "signature", "placement", "executor",
                               "scheduler", "profiling_mode"}) {
      if (has(option) && !has("model")) fail<InputError>(quote(option), " goes only with \"model\"");
    }
    if (has("function") != has("library")) fail<InputError>("\"library\" and \"function\" go together");
    if (has("parameters") && (has("model") || has("flow")))
      fail<InputError>("only functions take \"parameters\"");
  }

  FlowNode make_node(const JsonObject& node, const std::string& name) const {
    check_keys(node);
    const auto has = [&](const char* key) { return node.find(key) != nullptr; };
    const Json parameters = has("parameters") ? *node.find("parameters") : Json::object();
    if (!parameters.is_object()) fail<InputError>("\"parameters\" must be an object");

    const NodeOptions options = options_of(node, name);
    if (has("model"))
      return FlowNode(GraphPp(folder_ / *node.text("model"), model_options_of(node)), options);
    if (has("flow")) return FlowNode(load_file(folder_ / *node.text("flow"), python_, depth_ + 1), options);
    if (has("python")) {
      if (!python_)
        fail<InputError>(
            "it names a Python function; use the Python package, or the command that comes with it");
      return FlowNode(python_(*node.text("python"), folder_, to_text(parameters)), options);
    }
    Attributes attributes;
    for (const auto& item : parameters.items())
      attributes[item.key()] = parameter_of(item.key(), item.value());
    return FlowNode(FunctionPp::load(folder_ / *node.text("library"), *node.text("function"), attributes),
                    options);
  }

  std::filesystem::path folder_;
  const FlowGraph::PythonLoader& python_;
  int depth_;
  std::map<std::string, FlowOperator> named_;
};

FlowGraph load_file(const std::filesystem::path& path, const FlowGraph::PythonLoader& python, int depth,
                    const FlowOptions& options) {
  if (depth > kDeepestNesting)
    fail<ModelError>("pipeline files are nested more than ", kDeepestNesting, " deep; does one name itself?");
  const FileBytes file(path);
  try {
    return FlowReader(std::filesystem::absolute(path).parent_path(), python, depth)
        .read(parse_json(file.bytes()), options);
  } catch (const InputError& error) {
    fail<ModelError>(quote(path.native()), ": ", error.what());
  } catch (const Error&) {
    rethrow_at(quote(path.native()));
  }
}

}  // namespace

FlowGraph FlowGraph::load(const std::filesystem::path& path, const PythonLoader& python,
                          const std::filesystem::path& cache_dir, const std::optional<std::string>& key) {
  const cache::Location cache = cache::locate(cache_dir, key, path.stem().native());
  return load_file(path, python, /*depth=*/0, {.cache_dir = cache_dir, .key = cache.key});
}

}  // namespace hr
