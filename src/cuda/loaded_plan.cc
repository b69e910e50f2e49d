#include "cuda/loaded_plan.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "cuda/runner.h"
#include "cuda/tuning.h"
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
    for (auto& work : work_for({plan.program, node, may_round}).actions) actions.push_back({std::move(work)});
  }
  choose_algorithms(plan, labels);
  load_functions(plan.device_code.binaries);
}

void LoadedPlan::upload_constants(const Plan& plan, const ir::Node& node, Uploads& uploads) {
  for (const ir::Value input : node.inputs) {
    const Place& place = plan.places[input.id];
    if (place.kind != Place::kConstant) continue;
    const auto& literal = plan.program.nodes[place.at].get<ir::Literal>();
    Handle& memory = constants_[place.at];
    memory = uploads[literal.key].lock();
    if (memory) continue;
    InterruptScope::poll();
    memory = device_.allocate(literal.tensor.byte_size());
    if (literal.tensor.size() > 0)
      device_.copy(memory.get(), literal.tensor.data(), literal.tensor.byte_size());
    uploads[literal.key] = memory;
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
  if (binaries.size() != distinct.size()) binaries.clear();
  const std::vector<const Device::Function*> functions = device_.functions_for(distinct, binaries);
  for (const auto& [action, number] : uses) {
    action->function = functions[number]->handle;
    // The source is needed no more.
    std::get<KernelLaunch>(action->work).entry = std::string();
  }
  for (size_t i = binaries.size(); i < functions.size(); ++i) binaries.push_back(functions[i]->binary);
}

// `stored` is an earlier choice, or kEveryAlgorithm. Gives what to store now.
int32_t LoadedPlan::choose_algorithm(Action& action, const Request& request, int32_t stored,
                                     const std::string& label) {
  constexpr int32_t kNoAlgorithm = -2;
  const auto& call = std::get<LibraryCall>(action.work);
  int32_t chosen = kNoAlgorithm;
  try {
    if (stored != kNoAlgorithm) action.algorithm = device_.algorithm_for(call.problem, stored);
    if (!action.algorithm)
      log(LogLevel::kInfo, label + " runs on a plain kernel, since NVIDIA's libraries offer none");
  } catch (const TuningError& error) {
    log(LogLevel::kWarning,
        join(label, " runs on a slow kernel until the model is loaded again, since all of NVIDIA's failed: ",
             error.what()));
    chosen = Driver::kEveryAlgorithm;
  }
  if (!action.algorithm) {
    action.work = fallback_kernel(request, call);
    return chosen;
  }
  workspace_bytes_ = std::max(workspace_bytes_, action.algorithm->workspace_bytes);
  return action.algorithm->number;
}

void LoadedPlan::choose_algorithms(Plan& plan, const Labels& labels) {
  std::vector<int32_t>& numbers = plan.device_code.algorithms;
  size_t call_index = 0;
  for (size_t step = 0; step < steps_.size(); ++step) {
    const ir::Node& node = plan.program[plan.steps[step].value];
    for (Action& action : steps_[step]) {
      if (!std::holds_alternative<LibraryCall>(action.work)) continue;
      if (call_index == numbers.size()) numbers.push_back(Driver::kEveryAlgorithm);
      try {
        const int32_t chosen =
            choose_algorithm(action, {plan.program, node}, numbers[call_index], labels(node.origin));
        // With another choice, the plan may need other kernels than those that were stored.
        if (std::exchange(numbers[call_index], chosen) != chosen) plan.device_code.binaries.clear();
      } catch (const Error&) {
        rethrow_at(labels(node.origin));
      }
      ++call_index;
    }
  }
}

std::unique_ptr<DeviceRunner> LoadedPlan::make_runner() const {
  return std::make_unique<Runner>(device_.driver());
}

void LoadedPlan::enqueue(const Plan& plan, size_t step, const RunContext& context) const {
  const ir::Value result = plan.steps[step].value;
  const auto address_of = [&](const Location& location) -> void* {
    if (location.kind == Location::kNone) return nullptr;
    if (location.kind == Location::kError) return context.error;
    if (location.kind == Location::kScratch)
      return context.arena + plan.device_arena.scratch_offset + location.at;
    const ir::Value value =
        location.kind == Location::kResult ? result : plan.program[result].inputs[location.at];
    const Place& place = plan.places[value.id];
    if (place.kind == Place::kInput) return const_cast<void*>(context.address_of(value));
    return place.kind == Place::kConstant ? constants_[place.at].get() : context.arena + place.at;
  };
  for (const Action& action : steps_[step]) {
    if (const auto* call = std::get_if<LibraryCall>(&action.work)) {
      const Algorithm::Operands operands = {.a = address_of(call->a),
                                            .b = address_of(call->b),
                                            .bias = address_of(call->bias),
                                            .residual = address_of(call->residual),
                                            .result = address_of(call->result),
                                            .workspace = context.arena + workspace_offset_};
      action.algorithm->enqueue(context.queue, operands);
      continue;
    }
    const auto& kernel = std::get<KernelLaunch>(action.work);
    std::vector<void*> pointers(kernel.pointers.size());
    std::ranges::transform(kernel.pointers, pointers.begin(), address_of);
    context.queue.launch(action.function, {kernel.blocks, kThreadsPerBlock, pointers, kernel.numbers});
  }
}

}  // namespace hr::cuda
