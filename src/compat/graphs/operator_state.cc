#include "compat/graphs/operator_state.h"

#include <algorithm>
#include <set>
#include <utility>

#include "compat/common/access.h"
#include "compat/graphs/schema.h"

namespace hr::compat {

std::vector<std::string> OperatorDefinition::input_names() const {
  std::vector<std::string> names;
  const auto add_numbered = [&](const std::string& prefix) {
    for (uint32_t i = 0; i < dynamic_input_count; ++i) names.push_back(join(prefix, i));
  };
  const OperatorSchema* schema = schema_of(type);
  if (schema == nullptr) {
    add_numbered("");
    return names;
  }
  for (const OperatorSchema::Input& input : schema->inputs) {
    if (input.kind == OperatorSchema::Input::kDynamic) {
      add_numbered(input.name);
    } else {
      names.push_back(input.name);
    }
  }
  return names;
}

const Attr* OperatorDefinition::find_attribute(const std::string& attribute) const {
  if (const auto set = attributes.find(attribute); set != attributes.end()) return &set->second;
  const OperatorSchema* schema = schema_of(type);
  if (schema == nullptr) return nullptr;
  const auto known = schema->attributes.find(attribute);
  if (known == schema->attributes.end() || known->second.is_required) return nullptr;
  return &known->second.default_value;
}

std::string describe(const OperatorDefinition& definition) {
  if (definition.is_flow()) return join(definition.type, " ", quote(definition.name));
  return join("operator ", quote(definition.name), " (", printable(definition.type), ")");
}

std::shared_ptr<OperatorState> add_to_group(OperatorState state,
                                            const std::shared_ptr<OperatorGroup>& group) {
  state.group = group;
  group->members.push_back(std::make_unique<OperatorState>(std::move(state)));
  return {group, group->members.back().get()};
}

void add_consumer(OperatorState& producer, OperatorState& consumer) {
  producer.consumers.push_back(&consumer);
  std::shared_ptr<OperatorGroup> smaller = producer.group.lock();
  std::shared_ptr<OperatorGroup> larger = consumer.group.lock();
  if (smaller == larger) return;
  if (smaller->members.size() > larger->members.size()) std::swap(smaller, larger);
  for (std::unique_ptr<OperatorState>& member : smaller->members) {
    member->group = larger;
    larger->members.push_back(std::move(member));
  }
  smaller->members.clear();
  smaller->merged_into = larger;
}

OperatorList producers_of(const OperatorState& state) {
  OperatorList producers = state.control_inputs;
  for (const auto& [name, output] : state.inputs) producers.push_back(output.producer);
  return producers;
}

// Depth first, without recursion, since a chain may be very long.
OperatorList with_producers(const OperatorList& roots) {
  struct Frame {
    OperatorState* state;
    OperatorList unvisited;
  };
  OperatorList order;
  std::set<OperatorState*> seen;
  std::vector<Frame> stack;
  const auto visit = [&](OperatorState* state) {
    const bool is_new = seen.insert(state).second;
    if (is_new) stack.push_back({state, producers_of(*state)});
  };
  for (OperatorState* root : roots) {
    visit(root);
    while (!stack.empty()) {
      Frame& top = stack.back();
      if (top.unvisited.empty()) {
        order.push_back(top.state);
        stack.pop_back();
      } else {
        OperatorState* next = top.unvisited.back();
        top.unvisited.pop_back();
        visit(next);
      }
    }
  }
  return order;
}

OperatorList with_consumers(OperatorList roots) {
  std::set<OperatorState*> seen(roots.begin(), roots.end());
  for (size_t i = 0; i < roots.size(); ++i) {
    OperatorState* producer = roots[i];
    for (OperatorState* consumer : producer->consumers) {
      const bool is_still_connected = std::ranges::count(producers_of(*consumer), producer) > 0;
      if (!is_still_connected || seen.contains(consumer)) continue;
      seen.insert(consumer);
      roots.push_back(consumer);
    }
  }
  return roots;
}

OperatorState& state_of(const ge::Operator& handle) {
  if (handle.IsEmpty()) fail<InputError>("the operator is empty; construct it with a name and a type");
  return *Access::state(handle);
}

}  // namespace hr::compat
