#include "cuda/loaded_plan.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "cuda/runner.h"
#include "headrace/interrupt.h"

namespace hr::cuda {

LoadedPlan::LoadedPlan(Plan& plan, Device& device, Uploads& uploads, bool may_round, const Labels& labels)
    : device_(device), constants_(plan.program.size()), workspace_offset_(plan.device_arena.bytes) {
  std::erase_if(uploads, [](const auto& entry) { return entry.second.expired(); });
  for (const Step& step : plan.steps) {
    std::vector<Action>& actions = steps_.emplace_back();
    const ir::Node& node = plan.program[step.value];
    if (!step.kernel.on_device || node.op == ir::Op::kTransfer) continue;
    upload_constants(plan, node, uploads);
    for (auto& work : recipe_for({plan.program, node, may_round}).actions)
      actions.push_back({std::move(work)});
  }
  choose_routines(plan, labels);
  load_functions(plan.device_code.binaries);
}

void LoadedPlan::upload_constants(const Plan& plan, const ir::Node& node, Uploads& uploads) {
  for (const ir::Value input : node.inputs) {
    const Place& place = plan.places[input.id];
    if (place.kind != Place::kConstant) continue;
    const auto& literal = plan.program.nodes[place.at].get<ir::Literal>();
    if ((constants_[place.at] = uploads[literal.key].lock())) continue;
    InterruptScope::poll();
    const Handle memory = device_.allocate(literal.tensor.byte_size());
    if (literal.tensor.size() > 0)
      device_.copy(memory.get(), literal.tensor.data(), literal.tensor.byte_size());
    uploads[literal.key] = constants_[place.at] = memory;
  }
}

void LoadedPlan::load_functions(std::vector<std::string>& binaries) {
  std::vector<const KernelLaunch*> distinct;
  std::unordered_map<std::string_view, size_t> numbers;
  std::vector<std::pair<Action*, size_t>> uses;
  for (std::vector<Action>& actions : steps_) {
    for (Action& action : actions) {
      const auto* kernel = std::get_if<KernelLaunch>(&action.work);
      if (kernel == nullptr) continue;
      const auto [found, is_new] = numbers.try_emplace(kernel->entry, distinct.size());
      if (is_new) distinct.push_back(kernel);
      uses.emplace_back(&action, found->second);
    }
  }
  // A library may have dropped a routine since they were stored.
  if (binaries.size() != distinct.size()) binaries.clear();
  const std::vector<const Device::Function*> functions = device_.functions_for(distinct, binaries);
  for (const auto& [action, number] : uses) {
    action->function = functions[number]->handle;
    std::get<KernelLaunch>(action->work).entry = std::string();
  }
  for (size_t i = binaries.size(); i < functions.size(); ++i) binaries.push_back(functions[i]->binary);
}

void LoadedPlan::choose_routines(Plan& plan, const Labels& labels) {
  constexpr int32_t kNoRoutine = -2;
  std::vector<int32_t>& chosen = plan.device_code.routines;
  for (size_t step = 0, next = 0; step < steps_.size(); ++step) {
    for (Action& action : steps_[step]) {
      const auto* call = std::get_if<LibraryCall>(&action.work);
      if (call == nullptr) continue;
      const ir::Node& node = plan.program[plan.steps[step].value];
      int32_t& number = next < chosen.size() ? chosen[next] : chosen.emplace_back(Driver::kEveryRoutine);
      ++next;
      try {
        if (number != kNoRoutine) action.routine = device_.routine_for(call->problem, number);
      } catch (const Error&) {
        rethrow_at(labels(node.origin));
      }
      number = action.routine ? action.routine->number : kNoRoutine;
      if (!action.routine) action.work = stand_in_for({plan.program, node}, *call);
      if (action.routine) workspace_bytes_ = std::max(workspace_bytes_, action.routine->workspace_bytes);
    }
  }
}

std::unique_ptr<DeviceRunner> LoadedPlan::make_runner() const {
  return std::make_unique<Runner>(device_.driver());
}

void LoadedPlan::enqueue(const Plan& plan, size_t step, const Target& target) const {
  const ir::Value result = plan.steps[step].value;
  const auto address_of = [&](const Location& location) -> void* {
    if (location.kind == Location::kNone) return nullptr;
    if (location.kind == Location::kFault) return target.fault;
    if (location.kind == Location::kScratch)
      return target.arena + plan.device_arena.scratch_offset + location.at;
    const ir::Value value =
        location.kind == Location::kResult ? result : plan.program[result].inputs[location.at];
    const Place& place = plan.places[value.id];
    if (place.kind == Place::kInput) return const_cast<void*>(target.address_of(value));
    return place.kind == Place::kConstant ? constants_[place.at].get() : target.arena + place.at;
  };
  for (const Action& action : steps_[step]) {
    if (const auto* call = std::get_if<LibraryCall>(&action.work)) {
      action.routine->enqueue(target.queue, {address_of(call->a), address_of(call->b), address_of(call->bias),
                                             address_of(call->residual), address_of(call->result),
                                             target.arena + workspace_offset_});
      continue;
    }
    const auto& kernel = std::get<KernelLaunch>(action.work);
    std::vector<void*> pointers(kernel.pointers.size());
    std::ranges::transform(kernel.pointers, pointers.begin(), address_of);
    target.queue.launch(action.function, {kernel.blocks, KernelLaunch::kThreads, pointers, kernel.numbers});
  }
}

}  // namespace hr::cuda
