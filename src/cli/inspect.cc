// `headrace inspect` and `headrace ops`.
#include <fmt/format.h>

#include <map>
#include <span>
#include <utility>

#include "base/shape.h"
#include "base/text.h"
#include "cli/describing.h"
#include "cli/values.h"
#include "engine/engine.h"
#include "flow/layout/layout.h"
#include "formats/model_file.h"
#include "lower/driver/check.h"

namespace hr::cli {
namespace {

std::string plan_text(const Arguments& arguments, GraphDef graph) {
  Engine engine(std::move(graph), arguments.model_options());
  const auto stage = engine.compile(choose_shapes(arguments, engine.graph().inputs));
  std::string text = to_text(stage->plan, engine.compiler().context().backend());
  if (stage->exit.next) text += "(the rest is planned during a run, because its shapes depend on data)\n";
  return join(text, "arena: ", stage->plan.arena_bytes(), " bytes\n");
}

Json specs_json(const std::vector<TensorSpec>& specs) {
  Json list = Json::array();
  for (const TensorSpec& spec : specs) list.push_back(spec_json(spec));
  return list;
}

std::string qualified_name(std::string_view domain, std::string_view op) {
  return domain.empty() ? std::string(op) : join(domain, ".", op);
}

// What `inspect` shows about a model, besides what stands in its graph.
struct ModelFacts {
  bool is_onnx() const { return details.at("format") == "onnx"; }

  /// What a TFLite or circle file or a package says of itself.
  Json details = {{"format", "onnx"}};
  std::map<std::string, int64_t> operator_counts;
  int64_t parameters = 0;
  size_t weight_bytes = 0;
  std::vector<std::string> unsupported;
  std::optional<std::string> plan;
};

Json model_json(const GraphDef& graph, const ModelFacts& facts) {
  Json json = {{"opsets", graph.opsets},
               {"inputs", specs_json(graph.inputs)},
               {"outputs", specs_json(graph.outputs)},
               {"operators", facts.operator_counts},
               {"parameters", facts.parameters},
               {"weight_bytes", facts.weight_bytes},
               {"unsupported", facts.unsupported}};
  json.update(facts.details);
  if (!facts.is_onnx()) json.erase("opsets");
  // Each model of a package lists its own, and those that a TensorFlow graph was turned into would mislead.
  if (facts.details.contains("models") || facts.details.at("format") == "tensorflow") json.erase("operators");
  if (facts.plan) json["plan"] = *facts.plan;
  return json;
}

void print_field(std::string_view name, std::string_view text) {
  print(fmt::format("{:<13}{}\n", name, text));
}

// A list or an object on one line, with commas between its items.
std::string detail_text(const Json& value) {
  std::string text;
  for (const auto& [name, item] : value.items()) {
    if (!text.empty()) text += ", ";
    if (value.is_object()) text += printable(name) + " ";
    text += printable(plain_text_of(item));
  }
  return text;
}

void print_details(const Json& details) {
  for (const auto& [key, value] : details.items()) {
    if (key == "models") {
      for (const Json& model : value) print_details(model);
    } else if (!value.empty() && !plain_text_of(value).empty()) {
      print_field(key, detail_text(value));
    }
  }
}

void print_model(const GraphDef& graph, const ModelFacts& facts) {
  print_details(facts.details);
  if (facts.is_onnx()) {
    for (const auto& [domain, version] : graph.opsets)
      print_field("opset", join(domain.empty() ? "ai.onnx" : printable(domain), " ", version));
  }
  for (const TensorSpec& spec : graph.inputs)
    print_field("input", join(printable(spec.name), ": ", describe(spec)));
  for (const TensorSpec& spec : graph.outputs)
    print_field("output", join(printable(spec.name), ": ", describe(spec)));
  for (const VariableDef& variable : graph.variables) {
    const Tensor& initial = variable.initial;
    print_field("variable", join(printable(variable.name), ": ", initial.dtype(), " ", initial.shape()));
  }
  print_field("weights", join(facts.parameters, " values, ", mebibytes_text(facts.weight_bytes)));
  if (facts.is_onnx()) {
    print_field("nodes", join(graph.nodes.size()));
    for (const auto& [name, count] : facts.operator_counts)
      print(fmt::format("  {:>6}     {}\n", count, printable(name)));
  }
  for (const std::string& line : facts.unsupported) print_field("unsupported", line);
  if (facts.plan) print("\n" + *facts.plan);
}

}  // namespace

int inspect_model(const Arguments& arguments) {
  ModelFacts facts;
  const GraphDef graph = read_model(arguments.file, arguments.signature, &facts.details);
  for (const NodeDef& node : graph.nodes) ++facts.operator_counts[qualified_name(node.domain, node.op)];
  for (const WeightDef& weight : graph.weights) {
    facts.parameters += product(weight.shape());
    facts.weight_bytes += weight.tensor.byte_size();
  }
  facts.unsupported = lower::list_unsupported(graph);
  if (arguments.plan) facts.plan = plan_text(arguments, graph);
  if (arguments.json) {
    print_json(model_json(graph, facts));
  } else {
    print_model(graph, facts);
  }
  return 0;
}

int inspect_flow(const Arguments& arguments, const Host& host) {
  const FlowGraph graph = FlowGraph::load(arguments.file, host.load_python);
  const flow::Layout& layout = flow::layout_of(graph);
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
  print_json({{"inputs", layout.inputs}, {"stages", stages}, {"outputs", sources(layout.outputs)}});
  return 0;
}

int list_operators(const Arguments& arguments) {
  Json list = Json::array();
  for (const lower::Lowering& row : lower::all_lowerings()) {
    if (row.domain == kDecoderDomain) continue;
    const std::span<const lower::Lowering> rows = lower::lowerings_of(row.domain, row.op);
    // An operator has a row for each opset that changed it. It is listed once, with its newest attributes.
    if (&row != rows.data()) continue;
    std::vector<std::string_view> attributes;
    for (const auto& [name, kind] : lower::attribute_kinds(rows.back())) attributes.push_back(name);
    list.push_back({{"name", row.op},
                    {"domain", row.domain},
                    {"since_opset", row.since},
                    {"attributes", attributes},
                    {"ends_stage", row.code.host != nullptr}});
    if (!arguments.json)
      print(fmt::format("{:<50} from opset {}\n", qualified_name(row.domain, row.op), row.since));
  }
  if (arguments.json) print_json(list);
  return 0;
}

}  // namespace hr::cli
