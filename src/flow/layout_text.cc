// A flow for people to read.
#include "base/text.h"
#include "flow/layout.h"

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
  const std::string port =
      !is_input && layout.stages[source.stage].outputs > 1 ? join("output ", source.port, "\\n") : "";
  return join("  ", is_input ? join("in", source.port) : join("stage", source.stage), " -> ", reader,
              " [label=\" ", port, describe_queue(inlet), "\"", inlet.depth > 0 ? ", style=bold" : "",
              "];\n");
}

}  // namespace

std::string describe_task(const StageLayout& stage) {
  if (const Process* process = stage.process())
    return process->role == Process::kFunction ? "function"
           : process->role == Process::kModel  ? "model"
                                               : "relay";
  std::string text = stage.generates()                               ? "generator"
                     : stage.function() != nullptr                   ? "function"
                     : std::holds_alternative<WholeFlow>(stage.task) ? "flow"
                     : stage.is_users()                              ? "model"
                                                                     : "gather";
  if (const auto* window = std::get_if<Window>(&stage.task)) {
    const auto* count = std::get_if<CountBatch>(window);
    text = count != nullptr ? join("window of ", count->size) : "window by time";
  }
  if (stage.batch) text += join(", batches of ", stage.batch->max_size);
  if (stage.replicas > 1) text += join(", ", stage.replicas, " replicas");
  if (stage.placed)
    text += stage.placed->placement.node.options.place == Where::kRay ? " on Ray"
            : stage.replicas > 1                                      ? " in processes"
                                                                      : " in a process";
  return text;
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
    text += join("  stage", i, " [shape=box, label=\"", stage.is_users() ? escaped(stage.name) + "\\n" : "",
                 describe_task(stage), "\"", stage.is_users() ? "" : ", style=dashed", "];\n");
    for (const Inlet& inlet : stage.inlets) text += dot_edge(layout, inlet, join("stage", i));
  }
  for (size_t i = 0; i < layout.outputs.size(); ++i) {
    text += join("  out", i, " [label=\"output ", i, "\"];\n",
                 dot_edge(layout, layout.outputs[i], join("out", i)));
  }
  return text + "}\n";
}

}  // namespace hr::flow
