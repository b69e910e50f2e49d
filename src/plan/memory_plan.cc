#include "plan/memory_plan.h"

#include <algorithm>
#include <map>

#include "plan/arena.h"

namespace hr {
namespace {

using ir::Op;
using ir::Value;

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
    int32_t next = 0;
    for (const Wave& wave : plan_.waves) {
      while (next < wave.borders.front()) place(plan_.steps[next++]);
      place(wave), next = wave.borders.back();
    }
    while (next < std::ssize(plan_.steps)) place(plan_.steps[next++]);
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

  // A branch reuses only what it has freed itself. The others get that when the wave is over.
  void place(const Wave& wave) {
    const auto steps_of = [&](size_t branch) {
      return std::span(plan_.steps).first(wave.borders[branch + 1]).subspan(wave.borders[branch]);
    };
    ArenaPlanner freed;
    std::map<int32_t, size_t> first_readers;
    for (size_t branch = 0; branch + 1 < wave.borders.size(); ++branch) {
      for (const Step& step : steps_of(branch)) {
        for (const Value input : program_[step.value].inputs) {
          const Value owner = owner_of(program_, input);
          if (first_readers.emplace(owner.id, branch).first->second != branch && dies_at(owner, step))
            release(owner, freed);
        }
      }
    }
    for (size_t branch = 0; branch + 1 < wave.borders.size(); ++branch) {
      ArenaPlanner own;
      for (const Step& step : steps_of(branch)) place(step, &own);
      freed.release_gaps_of(own);
    }
    host_.release_gaps_of(freed);
  }

  void release(Value owner, ArenaPlanner& to) {
    to.release(plan_.places[owner.id].at, program_[owner].type.bytes());
    last_use_[owner.id] = -1;
  }

  void place(const Step& step, ArenaPlanner* branch = nullptr) {
    const ir::Node& node = program_[step.value];
    if (Place& place = plan_.places[step.value.id]; place.kind >= Place::kArena) {
      const auto reused = std::ranges::find_if(node.inputs, [&](Value input) {
        const Value owner = owner_of(program_, input);
        return step.kernel.may_overwrite != 0 && dies_at(owner, step) && can_overwrite(step, owner);
      });
      if (reused == node.inputs.end()) {
        const std::optional<int64_t> gap =
            branch != nullptr ? branch->take_gap(node.type.bytes()) : std::nullopt;
        place.at = gap ? *gap : arena_of(place).take(node.type.bytes());
      } else {
        place.at = plan_.places[owner_of(program_, *reused).id].at;
        last_use_[owner_of(program_, *reused).id] = -1;
      }
    }
    for (const Value input : node.inputs) {
      const Value owner = owner_of(program_, input);
      if (dies_at(owner, step))
        release(owner, branch != nullptr ? *branch : arena_of(plan_.places[owner.id]));
    }
  }

  Plan& plan_;
  const ir::Program& program_;
  std::vector<int32_t> last_use_;
  ArenaPlanner host_, device_{kDeviceAlignment};
};

}  // namespace

void plan_memory(Plan& plan) {
  MemoryPlanner(plan).place_all();
  int64_t scratch = 0, device_scratch = 0;
  for (const Step& step : plan.steps) {
    int64_t& most = step.kernel.on_device ? device_scratch : scratch;
    most = std::max(most, step.kernel.scratch_bytes);
  }
  plan.arena.bytes = plan.arena.scratch_offset + round_up(scratch, kAlignment) * plan.threads;
  plan.device_arena.bytes = plan.device_arena.scratch_offset + round_up(device_scratch, kDeviceAlignment);
}

}  // namespace hr
