#include "passes/rewrite.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/fail.h"
#include "passes/passes.h"

namespace hr::ir {

static bool only_moves_data(Op op) { return is_view(op) || op == Op::kTranspose || op == Op::kBroadcast; }

// For profiles and placement. The nodes from `first_new` on replace `old`. The last of them that computes
// anything absorbs the source nodes of all that lay between their operands and `old`.
static void transfer_origins(Rewriter& b, const Node& old, int32_t first_new) {
  constexpr size_t kMaxVisited = 48;
  Value target = {b.program().size() - 1};
  while (target.id >= first_new && (b.is_constant(target) || only_moves_data(b.node(target).op))) --target.id;
  if (target.id < first_new) return;
  Values visited;
  for (int32_t id = first_new; id < b.program().size(); ++id)
    std::ranges::copy(b.node({id}).inputs, std::back_inserter(visited));
  std::vector<const Node*> pending = {&old};
  while (!pending.empty() && visited.size() < kMaxVisited) {
    const Node& node = *pending.back();
    pending.pop_back();
    if (!only_moves_data(node.op)) b.absorb(target, node);
    for (const Value input : node.inputs) {
      if (b.is_constant(input) || std::ranges::count(visited, input) > 0) continue;
      visited.push_back(input);
      pending.push_back(&b.node(input));
    }
  }
}

Program rewrite(Program program, const Rule& rule) {
  const std::vector<int32_t> uses = count_uses(program);
  Values renamed(program.size());
  Rewriter b;
  for (size_t id = 0; id < uses.size(); ++id) {
    // Freed as it goes, so that the new nodes reuse memory that is still in the cache.
    program.nodes.release_before(id);
    if (uses[id] == 0) continue;
    Node& node = program.nodes[id];
    for (Value& input : node.inputs) input = renamed[input.id];
    b.set_origin(node.origin);
    b.set_side(node.side);
    const int32_t first_new = b.program().size();
    const Replacement replacement = node.inputs.empty() ? std::nullopt : rule(b, node);
    HR_ASSERT(!replacement || b.type(*replacement) == node.type);
    if (replacement && replacement->id >= first_new) transfer_origins(b, node, first_new);
    // NOLINTNEXTLINE(performance-move-const-arg): append takes the node by value.
    renamed[id] = replacement ? *replacement : b.append(std::move(node));
    b.add_uses(renamed[id], uses[id]);
  }
  for (Value& output : program.outputs) output = renamed[output.id];
  return std::move(b).finish(program.outputs);
}

Program remove_dead_code(Program program) {
  return rewrite(std::move(program), [](Rewriter&, const Node&) -> Replacement { return std::nullopt; });
}

}  // namespace hr::ir
