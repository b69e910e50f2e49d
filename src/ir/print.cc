#include <algorithm>

#include "base/element.h"
#include "base/text.h"
#include "ir/program.h"

namespace hr::ir {

static std::string few_values(const Tensor& tensor) {
  if (tensor.size() > 8) return "";
  std::vector<double> values(tensor.size());
  convert(tensor.dtype(), tensor.data(), DType::kFloat64, values.data(), tensor.size());
  return join(" ", values);
}

std::string to_text(const Program& program, Value value) {
  const Node& node = program[value];
  std::string text = join("%", value.id, " = ", name_of(node.op));
  for (size_t i = 0; i < node.inputs.size(); ++i) text += join(i == 0 ? "(%" : ", %", node.inputs[i].id);
  if (!node.inputs.empty()) text += ')';
  if (node.op == Op::kConstant) text += few_values(node.get<Literal>().tensor);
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

std::string to_dot(const Program& program, bool with_constants,
                   const std::function<DotStyle(Value)>& style_of) {
  const std::vector<int32_t> uses = count_uses(program);
  const auto is_shown = [&](int32_t id) {
    return uses[id] > 0 && (with_constants || !program.nodes[id].is_constant);
  };
  std::string text = "digraph program {\n  node [shape=box];\n";
  for (int32_t id = 0; id < program.size(); ++id) {
    if (!is_shown(id)) continue;
    const Node& node = program.nodes[id];
    const DotStyle style = style_of({id});
    text += join("  n", id, " [label=\"", name_of(node.op), "\\n", node.type.dtype, " ", node.type.shape);
    for (const std::string& line : style.lines) {
      text += "\\n";
      for (const char letter : printable(line))
        text += letter == '&' ? "&amp;" : std::string(letter == '"' || letter == '\\' ? "\\" : "") + letter;
    }
    text += join("\"", style.colour.empty() ? "" : join(", style=filled, fillcolor=", style.colour),
                 std::ranges::count(program.outputs, Value{id}) > 0 ? ", peripheries=2" : "", "];\n");
    for (const Value input : node.inputs)
      text += is_shown(input.id) ? join("  n", input.id, " -> n", id, ";\n") : "";
  }
  return text + "}\n";
}

}  // namespace hr::ir
