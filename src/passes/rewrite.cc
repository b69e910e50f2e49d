#include "passes/rewrite.h"

#include "base/fail.h"
#include "passes/passes.h"

namespace hr::ir {

Program rewrite(Program program, const Rule& rule) {
  const std::vector<int32_t> uses = count_uses(program);
  Values renamed(program.size());
  Rewriter b;
  for (int32_t id = 0; id < program.size(); ++id) {
    if (uses[id] == 0) continue;
    Node& node = program.nodes[id];
    for (Value& input : node.inputs) input = renamed[input.id];
    b.set_origin(node.origin);
    const Replacement replacement = node.inputs.empty() ? std::nullopt : rule(b, node);
    HR_ASSERT(!replacement || b.type(*replacement) == node.type);
    renamed[id] = replacement ? *replacement : b.append(std::move(node));
    b.add_uses(renamed[id], uses[id]);
  }
  for (Value& output : program.outputs) output = renamed[output.id];
  return std::move(b).finish(std::move(program.outputs));
}

Program remove_dead_code(Program program) {
  return rewrite(std::move(program), [](Rewriter&, const Node&) -> Replacement { return std::nullopt; });
}

}  // namespace hr::ir
