#include "engine/run/runner.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/device_memory.h"
#include "base/dtype_traits.h"
#include "engine/first_stage.h"
#include "engine/inputs.h"
#include "engine/run/buffers.h"
#include "engine/run/stage_runner.h"

namespace hr {

// A null device is the host.
static void move_to_device(DeviceMemory* device, Datum& datum) {
  for (Tensor& tensor : tensors_in(datum)) {
    if (DeviceMemory::of(tensor) != device) tensor = DeviceMemory::to_device(device, tensor);
  }
}

/// One run, from checked inputs to its outputs. The variables are locked throughout.
class Runner::Run {
 public:
  Run(Runner& runner, const InputBindings& bindings, Workspace& workspace, const RunRequest& request)
      : runner_(runner),
        context_(runner.compiler_.context()),
        graph_(context_.graph()),
        variables_(runner.variables_),
        device_(context_.backend().device()),
        bindings_(bindings),
        workspace_(workspace),
        arguments_(workspace.arguments),
        request_(request),
        strings_(&context_.source().strings()) {}

  std::vector<Datum> run() {
    if (device_ != nullptr) has_inputs_on_device_ = has_callers_input_on_device();
    move_unreadable_inputs_to_host();
    encode_strings();
    for (const VariableState* variable : variables_.all()) arguments_.add_variable(variable->value);
    StagePointer stage = first_stage();

    std::vector<Datum> results;
    try {
      if (!is_whole(*stage)) {
        results = run_stages(std::move(stage));
      } else if (can_write_in_place(stage->plan.program)) {
        run_in_place(*stage);
        return {};
      } else {
        results = run_into_new_tensors(*stage);
      }
    } catch (const ShapeError& error) {
      fail_on_shapes(graph_, arguments_.to_data(), error);
    }
    return deliver(std::move(results));
  }

 private:
  bool is_on_device(DatumRef value) const {
    return device_ != nullptr && value.tensor() != nullptr && DeviceMemory::of(*value.tensor()) == device_;
  }

  bool has_callers_input_on_device() const {
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      if (bindings_.frozen(i) == nullptr && is_on_device(arguments_.refs()[i])) return true;
    }
    return false;
  }

  // Null for the host.
  DeviceMemory* device_for_result(size_t index) const {
    const std::vector<bool>* stays = request_.stays_on_device;
    if (index >= graph_.outputs.size() || is_string(graph_.outputs[index].dtype)) return nullptr;
    if (stays == nullptr || stays->empty()) return has_inputs_on_device_ ? device_ : nullptr;
    return index < stays->size() && (*stays)[index] ? device_ : nullptr;
  }

  // A plan reads a tensor on its own device in place, unless the contents are compiled into it.
  void move_unreadable_inputs_to_host() {
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      const DatumRef input = arguments_.refs()[i];
      if (std::ranges::all_of(input.tensors(), &Tensor::is_on_host)) continue;
      if (is_on_device(input) && !context_.first_entry().inputs[i].by_value) continue;
      Datum moved = input.to_datum();
      move_to_device(nullptr, moved);
      arguments_.replace(i, std::move(moved));
    }
  }

  void encode_strings() {
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      if (graph_.inputs[i].dtype != DType::kString) continue;
      Datum input = arguments_.refs()[i].to_datum();
      strings_.encode_in(input);
      arguments_.replace(i, std::move(input));
    }
  }

  StagePointer first_stage() {
    if (StagePointer known = runner_.compiler_.known_stage(arguments_.refs())) return known;
    return first_stage_for(runner_.compiler_, arguments_.to_data(), runner_.path_);
  }

  // A plan's outputs are the model's, and then the new values of the variables that it assigns.
  Tensor& destination(size_t output) const {
    const size_t model_outputs = graph_.outputs.size();
    if (output < model_outputs) return (*request_.buffers)[output];
    return variables_.assigned()[output - model_outputs]->spare;
  }

  bool overlaps_an_argument(const Tensor& buffer) const {
    return std::ranges::any_of(arguments_.refs(), [&](DatumRef argument) {
      return argument.tensor() != nullptr && overlap(*argument.tensor(), buffer);
    });
  }

  bool can_write_in_place(const ir::Program& program) const {
    if (!request_.buffers) return false;
    for (size_t i = 0; i < program.outputs.size(); ++i) {
      const ir::Type& type = program[program.outputs[i]].type;
      const Tensor& tensor = destination(i);
      const bool fits = tensor.dtype() == type.dtype && tensor.shape() == type.shape;
      const bool is_reachable = tensor.is_on_host() || DeviceMemory::of(tensor) == device_;
      if (!fits || !is_reachable || !is_aligned(tensor)) return false;
    }
    return std::ranges::none_of(*request_.buffers,
                                [&](const Tensor& buffer) { return overlaps_an_argument(buffer); });
  }

  // Into the workspace's output addresses.
  void execute(const CompiledStage& stage, bool has_buffers_on_device) {
    bool has_device_tensors = has_buffers_on_device;
    workspace_.input_addresses.clear();
    for (const DatumRef argument : arguments_.refs()) {
      workspace_.input_addresses.push_back(argument.tensor() != nullptr ? argument.tensor()->address()
                                                                        : nullptr);
      has_device_tensors |= is_on_device(argument);
    }
    const RandomSeeds::Seed seed = runner_.seeds_.next_for(stage);
    workspace_.input_addresses.push_back(seed.data());
    const Addresses addresses = {workspace_.input_addresses, workspace_.output_addresses, has_device_tensors};
    workspace_.executor.run_into(stage.plan, context_.backend(), context_.threads(), addresses,
                                 context_.labels(), context_.tracing_for(stage));
  }

  void run_in_place(const CompiledStage& stage) {
    bool has_buffers_on_device = false;
    workspace_.output_addresses.clear();
    for (size_t i = 0; i < stage.plan.program.outputs.size(); ++i) {
      Tensor& tensor = destination(i);
      workspace_.output_addresses.push_back(writable_address(tensor));
      has_buffers_on_device |= !tensor.is_on_host();
    }
    execute(stage, has_buffers_on_device);
    variables_.swap_with_spares();
  }

  std::vector<Datum> run_into_new_tensors(const CompiledStage& stage) {
    const ir::Program& program = stage.plan.program;
    std::vector<Datum> results;
    results.reserve(program.outputs.size());
    workspace_.output_addresses.clear();
    for (size_t i = 0; i < program.outputs.size(); ++i) {
      const ir::Type& type = program[program.outputs[i]].type;
      Tensor result = DeviceMemory::empty(device_for_result(i), type.dtype, type.shape);
      workspace_.output_addresses.push_back(const_cast<void*>(result.address()));
      results.emplace_back(std::move(result));
    }
    execute(stage, /*has_buffers_on_device=*/false);
    return results;
  }

  // What passes from one stage to the next is on the host.
  std::vector<Datum> run_stages(StagePointer first) {
    std::vector<Datum> inputs = arguments_.to_data();
    for (Datum& input : inputs) move_to_device(nullptr, input);
    StageRunner stages(runner_.compiler_, workspace_.executor, runner_.seeds_, strings_);
    std::vector<Datum> results = stages.run(std::move(first), std::move(inputs));
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      move_to_device(device_for_result(i), results[i]);
      // A plan's outputs are new, but a sequence or a map may still hold the caller's tensors.
      if (auto* map = std::get_if<Map>(&results[i])) map->values = map->values.clone();
      if (std::holds_alternative<Tensor>(results[i])) continue;
      for (Tensor& tensor : tensors_in(results[i])) tensor = tensor.clone();
    }
    return results;
  }

  // Every check comes before the first change to a buffer or a variable.
  std::vector<Datum> deliver(std::vector<Datum> results) {
    const size_t outputs = graph_.outputs.size();
    for (Datum& result : std::span(results).first(outputs)) strings_.decode_in(result);
    if (request_.buffers) check_buffers_fit(graph_, *request_.buffers, results);
    variables_.assign(std::span(results).subspan(outputs));
    results.resize(outputs);
    if (!request_.buffers) return results;
    for (size_t i = 0; i < outputs; ++i) copy_elements((*request_.buffers)[i], std::get<Tensor>(results[i]));
    return {};
  }

  Runner& runner_;
  const ModelContext& context_;
  const GraphDef& graph_;
  const Variables& variables_;
  DeviceMemory* const device_;
  const InputBindings& bindings_;
  Workspace& workspace_;
  RunArguments& arguments_;
  const RunRequest& request_;
  StringTable strings_;
  bool has_inputs_on_device_ = false;
};

std::vector<Datum> Runner::run(LoadedState& loaded, const RunRequest& request) {
  const trace::Span span(trace::kRuns, [&] {
    return trace::Event{trace::Kind::kRun, 0, "Model.run", compiler_.context().subject()};
  });
  const WorkspacePool::Lease workspace(loaded.workspaces);
  workspace->arguments.set_inputs(loaded.bindings, request.inputs);
  if (request.buffers) check_buffers(loaded.bindings.graph(), *request.buffers);

  const std::lock_guard lock(variables_);
  const ThreadPool::Caller caller(ThreadPool::shared());
  return Run(*this, loaded.bindings, *workspace, request).run();
}

}  // namespace hr
