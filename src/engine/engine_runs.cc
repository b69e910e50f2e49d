// The ways to run a model.
#include <algorithm>
#include <functional>

#include "base/tensor_access.h"
#include "engine/engine.h"
#include "engine/inputs.h"
#include "engine/task_queue.h"

namespace hr {

using lower::Data;

static bool overlap(const Tensor& a, const Tensor& b) {
  const auto first = reinterpret_cast<uintptr_t>(a.address()),
             second = reinterpret_cast<uintptr_t>(b.address());
  return a.size() > 0 && b.size() > 0 && first < second + b.byte_size() && second < first + a.byte_size();
}

static bool has_type(const Tensor& tensor, const ir::Type& type) {
  return tensor.dtype() == type.dtype && tensor.shape() == type.shape;
}

// Takes each tensor in `datum` to `device`, or to the host if that is null.
static void bring(DeviceMemory* device, Datum& datum) {
  const auto move = [&](Tensor& tensor) {
    if (DeviceMemory::of(tensor) != device) tensor = DeviceMemory::bring(device, tensor);
  };
  if (auto* tensor = std::get_if<Tensor>(&datum)) move(*tensor);
  if (auto* sequence = std::get_if<lower::Sequence>(&datum)) std::ranges::for_each(*sequence, move);
}

static bool is_on(const DeviceMemory* device, const Datum& datum) {
  const auto* tensor = std::get_if<Tensor>(&datum);
  return tensor != nullptr && DeviceMemory::of(*tensor) == device;
}

void Engine::check_buffers(std::span<Tensor> outputs) const {
  const std::vector<TensorSpec>& specs = graph().outputs;
  if (outputs.size() != specs.size())
    fail<InputError>("the model has ", count_of(specs.size(), "output"), ", but got ",
                     count_of(outputs.size(), "buffer"));
  for (size_t i = 0; i < outputs.size(); ++i) {
    writable_address(outputs[i]);
    for (size_t j = 0; j < i; ++j) {
      if (overlap(outputs[i], outputs[j]))
        fail<InputError>("the buffers for outputs ", quote(specs[j].name), " and ", quote(specs[i].name),
                         " overlap");
    }
  }
}

// The way that allocates nothing, from `workspace.tensors`. It declines whatever is out of the ordinary.
bool Engine::run_in_place(Workspace& workspace, std::span<Tensor> outputs) {
  bool has_device_tensors = false;
  const auto is_in_reach = [&](const Tensor& tensor) {
    has_device_tensors = has_device_tensors || !tensor.is_on_host();
    return is_aligned(tensor) && (tensor.is_on_host() || DeviceMemory::of(tensor) == device());
  };
  for (size_t i = 0; i < workspace.tensors.size(); ++i) {
    if (compiler_.first_entry(0).inputs[i].by_value && !workspace.tensors[i]->is_on_host()) return false;
  }
  for (const VariableState* state : variables_.all()) workspace.tensors.push_back(&state->value);
  const StagePointer stage = compiler_.known_stage(workspace.tensors);
  if (!stage || !is_whole(*stage)) return false;

  workspace.inputs.clear();
  for (const Tensor* input : workspace.tensors) {
    if (!is_in_reach(*input) ||
        std::ranges::any_of(outputs, [&](const Tensor& output) { return overlap(*input, output); }))
      return false;
    workspace.inputs.push_back(input->address());
  }
  workspace.outputs.clear();
  for (const ir::Value made : stage->plan.program.outputs) {
    const size_t index = workspace.outputs.size();
    Tensor& buffer =
        index < outputs.size() ? outputs[index] : variables_.assigned()[index - outputs.size()]->spare;
    if (!has_type(buffer, stage->plan.program[made].type) || !is_in_reach(buffer)) return false;
    workspace.outputs.push_back(writable_address(buffer));
  }
  const std::array<uint32_t, 2> seed = entropy_.for_stage(*stage);
  workspace.inputs.push_back(seed.data());
  workspace.executor.run_into(stage->plan, compiler_.backend(), compiler_.threads(),
                              {workspace.inputs, workspace.outputs, has_device_tensors}, compiler_.labels(),
                              compiler_.tracing_for(*stage));
  for (VariableState* state : variables_.assigned()) std::swap(state->value, state->spare);
  return true;
}

// One plan on the device, which reads and writes tensors wherever they are.
Data Engine::run_whole(const CompiledStage& stage, Workspace& workspace, const Data& inputs,
                       const std::vector<bool>& stays) {
  workspace.inputs.clear(), workspace.outputs.clear();
  for (const Datum& input : inputs)
    workspace.inputs.push_back(std::holds_alternative<Tensor>(input) ? std::get<Tensor>(input).address()
                                                                     : nullptr);
  const std::array<uint32_t, 2> seed = entropy_.for_stage(stage);
  workspace.inputs.push_back(seed.data());
  Data results;
  for (const ir::Value made : stage.plan.program.outputs) {
    const ir::Type& type = stage.plan.program[made].type;
    const bool stays_there = results.size() < stays.size() && stays[results.size()];
    Tensor result = DeviceMemory::empty(stays_there ? device() : nullptr, type.dtype, type.shape);
    workspace.outputs.push_back(const_cast<void*>(result.address()));
    results.emplace_back(std::move(result));
  }
  const bool has_device_tensors = std::ranges::any_of(inputs, std::bind_front(is_on, device()));
  workspace.executor.run_into(stage.plan, compiler_.backend(), compiler_.threads(),
                              {workspace.inputs, workspace.outputs, has_device_tensors}, compiler_.labels(),
                              compiler_.tracing_for(stage));
  return results;
}

Data Engine::run_stages(Workspace& workspace, Data inputs, std::span<Tensor> outputs,
                        const std::vector<bool>& stays) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (compiler_.first_entry(0).inputs[i].by_value || !is_on(device(), inputs[i])) bring(nullptr, inputs[i]);
  }
  for (const VariableState* state : variables_.all()) inputs.emplace_back(state->value);
  StagePointer stage = first_stage(inputs);
  Data results;
  try {
    if (device() != nullptr && is_whole(*stage)) {
      results = run_whole(*stage, workspace, inputs, stays);
    } else {
      for (Datum& input : inputs) bring(nullptr, input);
      results = StageRunner{compiler_, workspace.executor, entropy_}.run(std::move(stage), inputs);
      for (size_t i = 0; i < stays.size(); ++i) bring(stays[i] ? device() : nullptr, results[i]);
    }
  } catch (const ShapeError& error) {
    blame(error, inputs);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto* made = std::get_if<Tensor>(&results[i]);
    if (made != nullptr && has_type(outputs[i], {made->dtype(), made->shape()})) continue;
    fail<InputError>("output ", quote(graph().outputs[i].name), " is ",
                     made != nullptr ? join(made->dtype(), " ", made->shape()) : "not a tensor",
                     ", but its buffer is ", outputs[i].dtype(), " ", outputs[i].shape());
  }
  variables_.assign(std::span(results).subspan(graph().outputs.size()));
  results.resize(graph().outputs.size());

  for (size_t i = 0; i < outputs.size(); ++i) {
    copy_elements(outputs[i], std::get<Tensor>(results[i]));
    results[i] = outputs[i];
  }
  // A plan's outputs are new, but a sequence may still hold the caller's tensors.
  for (Datum& result : results) {
    if (auto* sequence = std::get_if<lower::Sequence>(&result))
      std::ranges::transform(*sequence, sequence->begin(), &Tensor::clone);
  }
  return results;
}

trace::Span Engine::span(const char* call) const {
  return {trace::kCalls, [&] { return trace::Event{trace::Kind::kCall, 0, call, compiler_.subject()}; }};
}

trace::Span Engine::run_span() const {
  return {trace::kRuns, [&] { return trace::Event{trace::Kind::kRun, 0, "Model.run", compiler_.subject()}; }};
}

Data Engine::run(Loading& loading, Data inputs, std::span<Tensor> outputs, const std::vector<bool>& stays) {
  const trace::Span running = run_span();
  if (!outputs.empty()) check_buffers(outputs);
  const Loading::Lease workspace(loading);
  const std::lock_guard lock(variables_);
  const ThreadPool::Caller caller(ThreadPool::shared());
  if (!outputs.empty()) {
    workspace->tensors.clear();
    for (const Datum& input : inputs) workspace->tensors.push_back(std::get_if<Tensor>(&input));
    if (std::ranges::count(workspace->tensors, nullptr) == 0 && run_in_place(*workspace, outputs))
      return {outputs.begin(), outputs.end()};
  }
  for (size_t i = 0; device() != nullptr && stays.empty() && i < inputs.size(); ++i) {
    if (loading.frozen(i) == nullptr && is_on(device(), inputs[i]))
      return run_stages(*workspace, std::move(inputs), outputs, std::vector(graph().outputs.size(), true));
  }
  return run_stages(*workspace, std::move(inputs), outputs, stays);
}

// Inputs need no check on the short way, since a plan exists only for those that passed one.
void Engine::run_into(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  check_buffers(outputs);
  const std::shared_ptr<Loading> bound = loading();
  const trace::Span running = run_span();
  const Loading::Lease workspace(*bound);
  const std::lock_guard lock(variables_);
  const ThreadPool::Caller caller(ThreadPool::shared());
  workspace->tensors.clear();
  auto next = inputs.begin();
  for (size_t i = 0; i < graph().inputs.size() && (bound->frozen(i) != nullptr || next != inputs.end()); ++i)
    workspace->tensors.push_back(bound->frozen(i) != nullptr ? bound->frozen(i) : &*next++);
  if (next == inputs.end() && workspace->tensors.size() == graph().inputs.size() &&
      run_in_place(*workspace, outputs))
    return;
  run_stages(*workspace, bound->complete(Data(inputs.begin(), inputs.end())), outputs);
}

static std::span<Tensor> tensors_in(Datum& datum) {
  if (auto* tensor = std::get_if<Tensor>(&datum)) return {tensor, 1};
  auto* sequence = std::get_if<lower::Sequence>(&datum);
  return sequence != nullptr ? std::span(*sequence) : std::span<Tensor>();
}

// An input that an earlier run is to write must be read in its turn instead.
void Engine::copy_changeable(const Loading& loading, Data& inputs) {
  std::vector<std::shared_ptr<std::vector<Tensor>>> promised;
  const auto is_promised = [&](const Tensor& input) {
    return std::ranges::any_of(promised, [&](const auto& buffers) {
      return buffers && std::ranges::any_of(*buffers, std::bind_front(overlap, std::cref(input)));
    });
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (Tensor& input : tensors_in(inputs[i])) {
      if (loading.frozen(i) != nullptr || !TensorAccess::may_change(input) ||
          TensorAccess::is_sole_owner(input))
        continue;
      if (promised.empty()) {
        const std::lock_guard lock(mutex_);
        for (const auto& buffers : promised_) promised.push_back(buffers.lock());
      }
      if (!is_promised(input)) input = input.clone();
    }
  }
}

Future Engine::launch(std::shared_ptr<Loading> loading, Data inputs, RunOptions options) {
  const trace::Span launching = span("Model.run_async");
  if (!options.outputs.empty()) check_buffers(options.outputs);
  loading->copy_host_inputs(inputs);
  const auto outputs = std::make_shared<std::vector<Tensor>>(std::move(options.outputs));
  if (!options.stream) {
    copy_changeable(*loading, inputs);
    const std::lock_guard lock(mutex_);
    if (TaskQueue::of(own_stream_).is_forked()) own_stream_ = Stream();
    options.stream = own_stream_;
    std::erase_if(promised_, [](const auto& buffers) { return buffers.expired(); });
    if (!outputs->empty()) promised_.push_back(outputs);
  }
  size_t bytes = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (const Tensor& input : tensors_in(inputs[i]))
      bytes += loading->frozen(i) == nullptr ? input.byte_size() : 0;
  }
  auto work = [self = shared_from_this(), loading = std::move(loading), inputs = std::move(inputs),
               outputs]() mutable { return self->run(*loading, std::move(inputs), *outputs); };
  return TaskQueue::of(*options.stream).push(std::move(work), std::move(options.callback), bytes);
}

}  // namespace hr
