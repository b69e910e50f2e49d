#include "flow/layout/scopes.h"

#include <algorithm>

#include "base/fail.h"

namespace hr::flow {

Scopes::Scope Scopes::scope_of(const Outlet& outlet) const {
  return outlet.stage == Outlet::kFlowInput ? Scope{{}, {}, {outlet.port}} : scopes_[outlet.stage];
}

int Scopes::depth_of(const Outlet& outlet) const {
  return static_cast<int>(std::ranges::count_if(
      scope_of(outlet).levels, [&](int level) { return layout_.stages[level].generates(); }));
}

// Each generator waits, with full queues, for the one that it is paired with. A circle of those stalls.
void Scopes::note_wait(int generator, int awaited, const std::string& reader) {
  waits_for_[generator].insert(awaited);
  std::set<int> reached = {awaited};
  for (std::vector<int> pending = {awaited}; !pending.empty();) {
    const int current = pending.back();
    pending.pop_back();
    for (const int next : waits_for_[current]) {
      if (reached.contains(next)) continue;
      reached.insert(next);
      pending.push_back(next);
    }
  }
  if (!reached.contains(generator)) return;
  fail<ModelError>(reader, " would pair the parts of ", quote(layout_.stages[generator].name),
                   " with a gather that waits for all of them, which stalls once a queue is full; "
                   "generate the parts a second time from the gathered list");
}

Scopes::Scope Scopes::pair(std::span<const Inlet> inlets, const std::string& reader) {
  std::vector<Scope> scopes;
  for (const Inlet& inlet : inlets) scopes.push_back(scope_of(inlet.source));
  Scope result =
      *std::ranges::max_element(scopes, {}, [](const Scope& scope) { return scope.levels.size(); });
  const auto is_window = [&](int level) { return !layout_.stages[level].generates(); };
  for (size_t i = 0; i < scopes.size(); ++i) {
    const auto [own, deepest] = std::ranges::mismatch(scopes[i].levels, result.levels);
    std::vector<int> unshared(own, scopes[i].levels.end());
    unshared.insert(unshared.end(), deepest, result.levels.end());
    if (const auto window = std::ranges::find_if(unshared, is_window); window != unshared.end()) {
      fail<ModelError>(reader, " would pair messages that passed the window of ",
                       quote(layout_.stages[*window].name),
                       " with others that did not; pass them all through that node");
    }
    if (own != scopes[i].levels.end()) {
      fail<ModelError>(reader, " would pair the parts of ", quote(layout_.stages[*own].name),
                       " with those of ", quote(layout_.stages[*deepest].name),
                       ", which are unrelated; gather one of them first");
    }
    result.gathered.insert(scopes[i].gathered.begin(), scopes[i].gathered.end());
    result.flow_inputs.insert(scopes[i].flow_inputs.begin(), scopes[i].flow_inputs.end());
  }
  for (const Scope& scope : scopes) note_waits(scope, result.gathered, reader);
  return result;
}

// The parts on an edge wait for each gather that their partners have passed and they have not.
void Scopes::note_waits(const Scope& scope, const std::set<int>& gathered, const std::string& reader) {
  for (const int level : scope.levels) {
    if (!layout_.stages[level].generates()) continue;
    for (const int awaited : gathered) {
      // A generator inside this one finishes part by part, and so does not hold it up.
      const bool encloses = level != awaited && std::ranges::count(scopes_[awaited].levels, level) > 0;
      if (!scope.gathered.contains(awaited) && !encloses) note_wait(level, awaited, reader);
    }
  }
}

Scopes::Scope Scopes::pair_by_order(const StageLayout& stage) {
  Scope result = {{static_cast<int>(scopes_.size())}, {}, {}};
  for (const Inlet& inlet : stage.inlets) {
    for (const size_t input : scope_of(inlet.source).flow_inputs) {
      const bool is_new = result.flow_inputs.insert(input).second;
      if (inlet.depth == 0 && is_new) continue;
      fail<ModelError>(
          "node ", quote(stage.name),
          " has a window per input, so its inputs must be whole messages from separate inputs of the flow; "
          "give it one window over all inputs instead");
    }
  }
  layout_.needs_ports = join("the inputs of node ", quote(stage.name), " run at different rates");
  return result;
}

void Scopes::add_stage() {
  const StageLayout& stage = layout_.stages.back();
  Scope scope =
      stage.pairs_by_order ? pair_by_order(stage) : pair(stage.inlets, join("node ", quote(stage.name)));
  if (stage.pairs_by_order && stage.generates())
    fail<ModelError>("node ", quote(stage.name),
                     " cannot be a generator and have a window per input; split it in two");
  if (stage.generates() || std::holds_alternative<Window>(stage.task))
    scope.levels.push_back(static_cast<int>(scopes_.size()));
  if (std::holds_alternative<Gather>(stage.task)) {
    while (!layout_.stages[scope.levels.back()].generates()) scope.levels.pop_back();
    scope.gathered.insert(scope.levels.back());
    scope.levels.pop_back();
  }
  scopes_.push_back(std::move(scope));
}

void Scopes::add_outputs() {
  const std::string reader = "the flow's result";
  for (const Inlet& output : layout_.outputs)
    layout_.inputs_behind.push_back(scope_of(output.source).flow_inputs);
  // Outputs that share an input must pair. Those of independent streams need not, if read by ports.
  for (size_t input = 0; input < layout_.inputs.size(); ++input) {
    std::vector<Inlet> related;
    for (size_t i = 0; i < layout_.outputs.size(); ++i) {
      if (layout_.inputs_behind[i].contains(input)) related.push_back(layout_.outputs[i]);
    }
    pair(related, reader);
  }
  try {
    pair(layout_.outputs, reader);
  } catch (const ModelError& error) {
    layout_.needs_ports = error.what();
  }
}

}  // namespace hr::flow
