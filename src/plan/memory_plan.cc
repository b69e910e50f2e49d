#include "plan/memory_plan.h"

#include <algorithm>
#include <map>
#include <optional>
#include <span>

#include "plan/arena.h"

namespace hr {
namespace {

using ir::Op;
using ir::Value;

bool is_in_an_arena(const Place& place) {
  return place.kind == Place::kArena || place.kind == Place::kDeviceArena;
}

class MemoryPlanner {
 public:
  explicit MemoryPlanner(Plan& plan)
      : plan_(plan), program_(plan.program), last_use_(program_.size(), kReleased) {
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
    size_t next = 0;
    for (const Wave& wave : plan_.waves) {
      for (const Step& step : steps_between(next, wave.borders.front())) place_step(step);
      place_wave(wave);
      next = wave.borders.back();
    }
    for (const Step& step : steps_between(next, plan_.steps.size())) place_step(step);
    // A view lives where its operand does.
    for (int32_t id = 0; id < program_.size(); ++id)
      plan_.places[id] = plan_.places[owner_of(program_, {id}).id];
    plan_.arena.scratch_offset = host_.size();
    plan_.device_arena.scratch_offset = device_.size();
  }

 private:
  static constexpr int32_t kReleased = -1;

  std::span<const Step> steps_between(size_t first, size_t end) const {
    return std::span(plan_.steps).subspan(first, end - first);
  }

  ArenaPlanner& arena_of(const Place& place) { return place.kind == Place::kArena ? host_ : device_; }

  bool dies_at(Value owner, const Step& step) const {
    return is_in_an_arena(plan_.places[owner.id]) && last_use_[owner.id] == step.value.id;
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
  void place_wave(const Wave& wave) {
    const size_t branches = wave.borders.size() - 1;
    ArenaPlanner freed;
    // No branch may reuse a value that another one reads.
    std::map<int32_t, size_t> first_readers;
    for (size_t branch = 0; branch < branches; ++branch) {
      for (const Step& step : steps_between(wave.borders[branch], wave.borders[branch + 1])) {
        for (const Value input : program_[step.value].inputs) {
          const Value owner = owner_of(program_, input);
          const size_t first_reader = first_readers.emplace(owner.id, branch).first->second;
          if (first_reader != branch && dies_at(owner, step)) release(owner, freed);
        }
      }
    }
    for (size_t branch = 0; branch < branches; ++branch) {
      ArenaPlanner freed_by_branch;
      for (const Step& step : steps_between(wave.borders[branch], wave.borders[branch + 1]))
        place_step(step, &freed_by_branch);
      freed.release_gaps_of(freed_by_branch);
    }
    host_.release_gaps_of(freed);
  }

  void release(Value owner, ArenaPlanner& to) {
    to.release(plan_.places[owner.id].at, program_[owner].type.bytes());
    last_use_[owner.id] = kReleased;
  }

  // An operand whose memory the result can take over, if there is one.
  Value operand_to_overwrite(const Step& step) const {
    if (step.kernel.may_overwrite == 0) return {};
    for (const Value input : program_[step.value].inputs) {
      const Value owner = owner_of(program_, input);
      if (dies_at(owner, step) && can_overwrite(step, owner)) return owner;
    }
    return {};
  }

  int64_t take_offset(const Step& step, ArenaPlanner* branch) {
    if (const Value overwritten = operand_to_overwrite(step)) {
      last_use_[overwritten.id] = kReleased;
      return plan_.places[overwritten.id].at;
    }
    const int64_t bytes = program_[step.value].type.bytes();
    if (branch != nullptr) {
      if (const std::optional<int64_t> gap = branch->take_gap(bytes)) return *gap;
    }
    return arena_of(plan_.places[step.value.id]).take(bytes);
  }

  // In a wave, `branch` holds what the step's branch has freed.
  void place_step(const Step& step, ArenaPlanner* branch = nullptr) {
    Place& place = plan_.places[step.value.id];
    if (is_in_an_arena(place)) place.at = take_offset(step, branch);
    for (const Value input : program_[step.value].inputs) {
      const Value owner = owner_of(program_, input);
      if (dies_at(owner, step))
        release(owner, branch != nullptr ? *branch : arena_of(plan_.places[owner.id]));
    }
  }

  Plan& plan_;
  const ir::Program& program_;
  /// For each value that owns memory, the value of the last step that reads it.
  std::vector<int32_t> last_use_;
  ArenaPlanner host_;
  ArenaPlanner device_{kDeviceAlignment};
};

}  // namespace

void plan_memory(Plan& plan) {
  MemoryPlanner(plan).place_all();
  int64_t scratch = 0;
  int64_t device_scratch = 0;
  for (const Step& step : plan.steps) {
    int64_t& largest = step.kernel.on_device ? device_scratch : scratch;
    largest = std::max(largest, step.kernel.scratch_bytes);
  }
  plan.arena.bytes = plan.arena.scratch_offset + round_up(scratch, kAlignment) * plan.threads;
  plan.device_arena.bytes = plan.device_arena.scratch_offset + round_up(device_scratch, kDeviceAlignment);
}

}  // namespace hr
