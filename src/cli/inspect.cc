#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "cli/values.h"
#include "engine/engine.h"
#include "flow/ports.h"
#include "formats/model_file.h"
#include "lower/driver/check.h"

namespace hr::cli {
namespace {

std::string plan_text(const Arguments& arguments, GraphDef graph) {
  Engine engine(std::move(graph), arguments.model_options());
  const auto stage = engine.compile(choose_shapes(arguments, engine.graph().inputs));
  return join(
      to_text(stage->plan, engine.compiler().backend()),
      stage->exit.next ? "(the rest is planned during a run, because its shapes depend on data)\n" : "",
      "arena: ", stage->plan.arena_bytes(), " bytes\n");
}

Json specs_json(const std::vector<TensorSpec>& specs) {
  Json list = Json::array();
  for (const TensorSpec& spec : specs) list.push_back(to_json(spec));
  return list;
}

// What a TFLite or circle file or a package says of itself.
void print_details(const Json& details) {
  for (const auto& [key, value] : details.items()) {
    if (key == "models") {
      std::ranges::for_each(value, print_details);
    } else if (!value.empty() && value.dump() != R"("")") {
      const auto plain = [](const Json& json) {
        return printable(json.is_string() ? json.get<std::string>() : to_text(json));
      };
      std::string text;
      for (const auto& [name, item] : value.items())
        text += join(text.empty() ? "" : ", ", value.is_object() ? printable(name) + " " : "", plain(item));
      print(fmt::format("{:<13}{}\n", key, text));
    }
  }
}

}  // namespace

int inspect_model(const Arguments& arguments) {
  Json details = {{"format", "onnx"}};
  const GraphDef graph = read_model(arguments.file, arguments.signature, &details);
  const bool is_onnx = details["format"] == "onnx";
  std::map<std::string, int64_t> operators;
  for (const NodeDef& node : graph.nodes)
    ++operators[node.domain.empty() ? node.op : join(node.domain, ".", node.op)];
  int64_t parameters = 0;
  size_t bytes = 0;
  for (const WeightDef& weight : graph.weights)
    parameters += weight.tensor.size(), bytes += weight.tensor.byte_size();
  const std::vector<std::string> unsupported = lower::list_unsupported(graph);
  const std::string plan = arguments.plan ? plan_text(arguments, graph) : "";

  if (arguments.json) {
    Json json = {{"opsets", graph.opsets},
                 {"inputs", specs_json(graph.inputs)},
                 {"outputs", specs_json(graph.outputs)},
                 {"operators", operators},
                 {"parameters", parameters},
                 {"weight_bytes", bytes},
                 {"unsupported", unsupported}};
    json.update(details);
    if (!is_onnx) json.erase("opsets");
    if (details.contains("models")) json.erase("operators");
    if (arguments.plan) json["plan"] = plan;
    print(to_text(json) + "\n");
    return 0;
  }
  print_details(details);
  for (const auto& [domain, version] : graph.opsets) {
    if (is_onnx)
      print(join("opset        ", domain.empty() ? "ai.onnx" : printable(domain), " ", version, "\n"));
  }
  for (const TensorSpec& spec : graph.inputs)
    print(join("input        ", printable(spec.name), ": ", describe(spec), "\n"));
  for (const TensorSpec& spec : graph.outputs)
    print(join("output       ", printable(spec.name), ": ", describe(spec), "\n"));
  for (const VariableDef& variable : graph.variables)
    print(join("variable     ", printable(variable.name), ": ", variable.initial.dtype(), " ",
               variable.initial.shape(), "\n"));
  print(fmt::format("weights      {} values, {:.1f} MiB\n", parameters, static_cast<double>(bytes) / 0x1p20));
  if (is_onnx) {
    print(join("nodes        ", graph.nodes.size(), "\n"));
    for (const auto& [name, count] : operators)
      print(fmt::format("  {:>6}     {}\n", count, printable(name)));
  }
  for (const std::string& line : unsupported) print(join("unsupported  ", line, "\n"));
  if (arguments.plan) print("\n" + plan);
  return 0;
}

int inspect_flow(const Arguments& arguments, const Host& host) {
  const FlowGraph graph = FlowGraph::load(arguments.file, host.load_python);
  const flow::Layout& layout = flow::Access::runtime_of(graph).layout();
  if (!arguments.json) {
    print(arguments.dot ? to_dot(layout) : to_text(layout));
    return 0;
  }
  const auto sources = [](const std::vector<flow::Inlet>& inlets) {
    Json list = Json::array();
    for (const flow::Inlet& inlet : inlets) {
      const bool is_input = inlet.source.stage == flow::Outlet::kFlowInput;
      list.push_back({{"stage", is_input ? Json() : Json(inlet.source.stage)},
                      {"port", inlet.source.port},
                      {"queue_depth", inlet.capacity}});
    }
    return list;
  };
  Json stages = Json::array();
  for (const flow::StageLayout& stage : layout.stages)
    stages.push_back(
        {{"name", stage.name}, {"task", describe_task(stage)}, {"inputs", sources(stage.inlets)}});
  print(to_text({{"inputs", layout.inputs}, {"stages", stages}, {"outputs", sources(layout.outputs)}}) +
        "\n");
  return 0;
}

int list_operators(const Arguments& arguments) {
  Json list = Json::array();
  for (const lower::Lowering& row : lower::all_lowerings()) {
    const std::span<const lower::Lowering> rows = lower::lowerings_of(row.domain, row.op);
    if (&row != rows.data()) continue;
    std::vector<std::string_view> attributes;
    for (const auto& [name, kind] : lower::attribute_kinds(rows.back())) attributes.push_back(name);
    list.push_back({{"name", row.op},
                    {"domain", row.domain},
                    {"since_opset", row.since},
                    {"attributes", attributes},
                    {"ends_stage", row.code.host != nullptr}});
    if (!arguments.json)
      print(fmt::format("{:<50} from opset {}\n", join(row.domain, row.domain.empty() ? "" : ".", row.op),
                        row.since));
  }
  if (arguments.json) print(to_text(list) + "\n");
  return 0;
}

}  // namespace hr::cli
