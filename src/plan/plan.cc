#include "plan/plan.h"

#include <algorithm>

#include "base/text.h"
#include "plan/memory_plan.h"
#include "plan/order.h"

namespace hr {
namespace {

using ir::Op;
using ir::Value;

bool is_input_or_constant(const ir::Node& node) { return node.op == Op::kInput || node.op == Op::kConstant; }

// Each output must be memory of its own, so one that is an input, a constant or another output is copied.
void separate_outputs(ir::Program& program) {
  std::vector<bool> claimed(program.size());
  for (Value& output : program.outputs) {
    const Value owner = owner_of(program, output);
    if (is_input_or_constant(program[owner]) || claimed[owner.id]) {
      const ir::Node& node = program[output];
      program.nodes.push_back({Op::kBroadcast, {output}, node.type, node.type, node.origin});
      output = {program.size() - 1};
    }
    claimed[owner.id] = true;
  }
}

// For each step, the wave and the branch that it is in, if any.
std::vector<std::string> branch_labels(const Plan& plan) {
  std::vector<std::string> labels(plan.steps.size());
  for (size_t wave = 0; wave < plan.waves.size(); ++wave) {
    const std::vector<int32_t>& borders = plan.waves[wave].borders;
    for (size_t branch = 1; branch < borders.size(); ++branch) {
      std::fill(labels.begin() + borders[branch - 1], labels.begin() + borders[branch],
                join(" (wave ", wave + 1, ", branch ", branch, ")"));
    }
  }
  return labels;
}

std::string describe_place(const Place& place) {
  if (place.kind == Place::kOutput) return join("output ", place.at);
  return join(place.kind == Place::kDeviceArena ? "device+" : "arena+", place.at);
}

}  // namespace

Plan make_plan(ir::Program program, const Backend& backend, int threads, const Ordering& ordering) {
  Plan plan = {.program = backend.place(std::move(program)), .threads = threads};
  separate_outputs(plan.program);
  for (int32_t id = 0; id < plan.program.size(); ++id) {
    const ir::Node& node = plan.program.nodes[id];
    if (is_input_or_constant(node) || ir::is_view(node.op)) continue;
    plan.steps.push_back({{id}, backend.compile(plan.program, node, threads)});
    plan.most_operands = std::max(plan.most_operands, node.inputs.size());
  }
  order_steps(plan, ordering, backend.device() != nullptr);
  // A step in a wave has only one thread.
  for (const Wave& wave : plan.waves) {
    for (int32_t i = wave.borders.front(); i < wave.borders.back(); ++i)
      plan.steps[i].kernel = backend.compile(plan.program, plan.program[plan.steps[i].value], 1);
  }
  plan_memory(plan);
  return plan;
}

std::string to_text(const Plan& plan, const Backend& backend) {
  const std::vector<std::string> branches = branch_labels(plan);
  std::string text;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const Step& step = plan.steps[i];
    text += join(backend.name_of(step.kernel), ": ", ir::to_text(plan.program, step.value), " -> ",
                 describe_place(plan.places[step.value.id]), branches[i]);
    const std::string_view why = backend.why_on_host(plan.program, plan.program[step.value]);
    text += why.empty() ? "\n" : join(" (on the CPU: ", why, ")\n");
  }
  return text;
}

}  // namespace hr
