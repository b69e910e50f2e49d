// A program as text, and as a Graphviz graph.
#include <algorithm>
#include <string>
#include <type_traits>
#include <vector>

#include "base/element.h"
#include "base/text.h"
#include "ir/program.h"

namespace hr::ir {

static std::string values_if_few(const Tensor& tensor) {
  constexpr int64_t kMaxPrinted = 8;
  if (tensor.size() > kMaxPrinted) return "";
  std::vector<double> values(tensor.size());
  convert(tensor.dtype(), tensor.data(), DType::kFloat64, values.data(), tensor.size());
  return join(" ", values);
}

std::string to_text(const Program& program, Value value) {
  const Node& node = program[value];
  std::string text = join("%", value.id, " = ", name_of(node.op));
  for (size_t i = 0; i < node.inputs.size(); ++i) text += join(i == 0 ? "(%" : ", %", node.inputs[i].id);
  if (!node.inputs.empty()) text += ')';
  if (node.op == Op::kConstant) text += values_if_few(node.get<Literal>().tensor);
  for_each_field(node.attrs, [&]<class T>(std::string_view name, const T& field) {
    if constexpr (std::is_same_v<T, bool>) {
      if (field) text += join(" ", name);
    } else {
      text += join(" ", name, "=", field);
    }
  });
  return join(text, " : ", node.type.dtype, " ", node.type.shape);
}

std::string to_text(const Program& program) {
  std::string text;
  for (int32_t id = 0; id < program.size(); ++id) text += to_text(program, {id}) + '\n';
  text += "return";
  for (const Value output : program.outputs) text += join(" %", output.id);
  return text + '\n';
}

static std::string escaped_for_dot(const std::string& line) {
  std::string escaped;
  for (const char letter : printable(line)) {
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += letter;
    if (letter == '&') escaped += "amp;";
  }
  return escaped;
}

static std::string dot_attributes(const Program& program, Value value, const DotStyle& style) {
  const Node& node = program[value];
  std::string label = join(name_of(node.op), "\\n", node.type.dtype, " ", node.type.shape);
  for (const std::string& line : style.lines) label += "\\n" + escaped_for_dot(line);
  std::string text = join("label=\"", label, "\"");
  if (!style.colour.empty()) text += join(", style=filled, fillcolor=", style.colour);
  if (std::ranges::count(program.outputs, value) > 0) text += ", peripheries=2";
  return text;
}

std::string to_dot(const Program& program, bool with_constants,
                   const std::function<DotStyle(Value)>& style_of) {
  const std::vector<int32_t> uses = count_uses(program);
  const auto is_shown = [&](int32_t id) {
    return uses[id] > 0 && (with_constants || !program.nodes[id].is_constant);
  };
  std::string text = "digraph program {\n  node [shape=box];\n";
  for (int32_t id = 0; id < program.size(); ++id) {
    if (!is_shown(id)) continue;
    text += join("  n", id, " [", dot_attributes(program, {id}, style_of({id})), "];\n");
    for (const Value input : program.nodes[id].inputs) {
      if (is_shown(input.id)) text += join("  n", input.id, " -> n", id, ";\n");
    }
  }
  return text + "}\n";
}

}  // namespace hr::ir
