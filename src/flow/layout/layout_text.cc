// A flow for people to read.
#include "base/text.h"
#include "flow/layout/layout.h"

namespace hr::flow {
namespace {

std::string describe_queue(const Inlet& inlet) {
  return join("queue of ", inlet.capacity, inlet.overflow == Overflow::kDropOldest ? ", drops oldest" : "");
}

// Inside a dot string.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : printable(text)) {
    if (letter == '"' || letter == '\\') result += '\\';
    result += letter == '&' ? "&amp;" : std::string(1, letter);
  }
  return result;
}

std::string dot_edge(const Layout& layout, const Inlet& inlet, const std::string& reader) {
  const Outlet& source = inlet.source;
  const bool is_input = source.stage == Outlet::kFlowInput;
  const bool names_port = !is_input && layout.stages[source.stage].outputs > 1;
  const std::string writer = is_input ? join("in", source.port) : join("stage", source.stage);
  const std::string port = names_port ? join("output ", source.port, "\\n") : "";
  const std::string_view style = inlet.depth > 0 ? ", style=bold" : "";
  return join("  ", writer, " -> ", reader, " [label=\" ", port, describe_queue(inlet), "\"", style, "];\n");
}

std::string describe_role(CustomTask::Role role) {
  switch (role) {
    case CustomTask::Role::kFunction: return "function";
    case CustomTask::Role::kModel: return "model";
    case CustomTask::Role::kRelay: return "relay";
  }
  return "";
}

std::string describe_kind(const StageLayout& stage) {
  if (stage.generates()) return "generator";
  if (stage.function() != nullptr) return "function";
  if (std::holds_alternative<WholeFlow>(stage.task)) return "flow";
  if (std::holds_alternative<Model>(stage.task)) return "model";
  if (std::holds_alternative<Gather>(stage.task)) return "gather";
  const auto* count = std::get_if<CountBatch>(&std::get<Window>(stage.task));
  return count != nullptr ? join("window of ", count->size) : "window by time";
}

std::string describe_place(const StageLayout& stage) {
  if (!stage.placed) return "";
  if (stage.placed->place() == Where::kRay) return " on Ray";
  return stage.replicas > 1 ? " in processes" : " in a process";
}

}  // namespace

std::string describe_task(const StageLayout& stage) {
  if (const CustomTask* custom = stage.custom()) return describe_role(custom->role);
  std::string text = describe_kind(stage);
  if (stage.batch) text += join(", batches of ", stage.batch->max_size);
  if (stage.replicas > 1) text += join(", ", stage.replicas, " replicas");
  return text + describe_place(stage);
}

std::string to_text(const Layout& layout) {
  std::string text;
  for (const std::string& input : layout.inputs) text += join("input ", quote(input), "\n");
  const auto add = [&](const Inlet& inlet) {
    text += join("  from ", layout.describe(inlet.source), " (", describe_queue(inlet), ")\n");
  };
  for (const StageLayout& stage : layout.stages) {
    text += join("node ", quote(stage.name), ": ", describe_task(stage), "\n");
    for (const Inlet& inlet : stage.inlets) add(inlet);
  }
  text += "result\n";
  for (const Inlet& inlet : layout.outputs) add(inlet);
  return text;
}

std::string to_dot(const Layout& layout) {
  std::string text =
      "digraph flow {\n  node [fontname=Helvetica];\n  edge [fontname=Helvetica, fontsize=9];\n";
  for (size_t i = 0; i < layout.inputs.size(); ++i)
    text += join("  in", i, " [label=\"", escaped(layout.inputs[i]), "\"];\n");
  for (size_t i = 0; i < layout.stages.size(); ++i) {
    const StageLayout& stage = layout.stages[i];
    const std::string title = stage.is_user_node() ? escaped(stage.name) + "\\n" : "";
    const std::string_view style = stage.is_user_node() ? "" : ", style=dashed";
    text += join("  stage", i, " [shape=box, label=\"", title, describe_task(stage), "\"", style, "];\n");
    for (const Inlet& inlet : stage.inlets) text += dot_edge(layout, inlet, join("stage", i));
  }
  for (size_t i = 0; i < layout.outputs.size(); ++i) {
    text += join("  out", i, " [label=\"output ", i, "\"];\n",
                 dot_edge(layout, layout.outputs[i], join("out", i)));
  }
  return text + "}\n";
}

}  // namespace hr::flow
