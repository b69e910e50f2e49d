#include "plan/plan.h"

#include <algorithm>
#include <optional>

#include "base/text.h"
#include "plan/arena.h"

namespace hr {
namespace {

using ir::Op;
using ir::Value;

bool is_given(const ir::Node& node) { return node.op == Op::kInput || node.op == Op::kConstant; }

// Each output must be memory of its own, so one that is an input, a constant or another output is copied.
void separate_outputs(ir::Program& program) {
  std::vector<bool> claimed(program.size());
  for (Value& output : program.outputs) {
    const Value owner = owner_of(program, output);
    if (is_given(program[owner]) || claimed[owner.id]) {
      const ir::Node& node = program[output];
      program.nodes.push_back({Op::kBroadcast, {output}, node.type, node.type, node.origin});
      output = {program.size() - 1};
    }
    claimed[owner.id] = true;
  }
}

class MemoryPlanner {
 public:
  explicit MemoryPlanner(Plan& plan) : plan_(plan), program_(plan.program), last_use_(program_.size(), -1) {
    plan_.places.resize(program_.size());
    for (int32_t id = 0; id < program_.size(); ++id) {
      const ir::Node& node = program_.nodes[id];
      if (node.op == Op::kInput) plan_.places[id] = {Place::kInput, node.get<ir::InputIndex>().index};
      if (node.op == Op::kConstant) plan_.places[id] = {Place::kConstant, id};
    }
    for (int64_t i = 0; i < std::ssize(program_.outputs); ++i) {
      plan_.places[owner_of(program_, program_.outputs[i]).id] = {Place::kOutput, i};
    }
    for (const Step& step : plan_.steps) {
      if (step.kernel.on_device) plan_.places[step.value.id].kind = Place::kDeviceArena;
      for (const Value input : program_[step.value].inputs)
        last_use_[owner_of(program_, input).id] = step.value.id;
    }
  }

  void place_all() {
    for (const Step& step : plan_.steps) place(step);
    for (int32_t id = 0; id < program_.size(); ++id)
      plan_.places[id] = plan_.places[owner_of(program_, {id}).id];
    plan_.arena.scratch_offset = host_.size(), plan_.device_arena.scratch_offset = device_.size();
  }

 private:
  ArenaPlanner& arena_of(const Place& place) { return place.kind == Place::kArena ? host_ : device_; }

  bool dies_at(Value owner, const Step& step) const {
    return plan_.places[owner.id].kind >= Place::kArena && last_use_[owner.id] == step.value.id;
  }

  // Whether every way in which the step reads `owner` allows it to be overwritten.
  bool can_overwrite(const Step& step, Value owner) const {
    const ir::Node& node = program_[step.value];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool allowed = i < 32 && (step.kernel.may_overwrite >> i & 1) != 0;
      if (!allowed && owner_of(program_, node.inputs[i]) == owner) return false;
    }
    return true;
  }

  void place(const Step& step) {
    const ir::Node& node = program_[step.value];
    if (Place& place = plan_.places[step.value.id]; place.kind >= Place::kArena) {
      const auto reused = std::ranges::find_if(node.inputs, [&](Value input) {
        const Value owner = owner_of(program_, input);
        return step.kernel.may_overwrite != 0 && dies_at(owner, step) && can_overwrite(step, owner);
      });
      if (reused == node.inputs.end()) {
        place.at = arena_of(place).take(node.type.bytes());
      } else {
        place.at = plan_.places[owner_of(program_, *reused).id].at;
        last_use_[owner_of(program_, *reused).id] = -1;
      }
    }
    for (const Value input : node.inputs) {
      const Value owner = owner_of(program_, input);
      if (!dies_at(owner, step)) continue;
      arena_of(plan_.places[owner.id]).release(plan_.places[owner.id].at, program_[owner].type.bytes());
      last_use_[owner.id] = -1;
    }
  }

  Plan& plan_;
  const ir::Program& program_;
  std::vector<int32_t> last_use_;
  ArenaPlanner host_, device_{kDeviceAlignment};
};

}  // namespace

Plan make_plan(ir::Program program, const Backend& backend, int threads) {
  Plan plan = {backend.place(std::move(program))};
  separate_outputs(plan.program);
  int64_t scratch = 0, device_scratch = 0;
  for (int32_t id = 0; id < plan.program.size(); ++id) {
    const ir::Node& node = plan.program.nodes[id];
    if (is_given(node) || ir::is_view(node.op)) continue;
    plan.steps.push_back({{id}, backend.compile(plan.program, node, threads)});
    plan.most_operands = std::max(plan.most_operands, node.inputs.size());
    int64_t& most = plan.steps.back().kernel.on_device ? device_scratch : scratch;
    most = std::max(most, plan.steps.back().kernel.scratch_bytes);
  }
  MemoryPlanner(plan).place_all();
  plan.arena.bytes = plan.arena.scratch_offset + scratch * threads;
  plan.device_arena.bytes = plan.device_arena.scratch_offset + round_up(device_scratch, kDeviceAlignment);
  return plan;
}

std::string to_text(const Plan& plan, const Backend& backend) {
  std::string text;
  for (const Step& step : plan.steps) {
    const Place& place = plan.places[step.value.id];
    text += join(backend.name_of(step.kernel), ": ", ir::to_text(plan.program, step.value),
                 place.kind == Place::kOutput ? " -> output "
                 : step.kernel.on_device      ? " -> device+"
                                              : " -> arena+",
                 place.at);
    const std::string_view why = backend.why_on_host(plan.program, plan.program[step.value]);
    text += why.empty() ? "\n" : join(" (on the CPU: ", why, ")\n");
  }
  return text;
}

}  // namespace hr
