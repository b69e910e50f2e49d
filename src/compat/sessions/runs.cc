// The three ways to run an ordinary graph, each for both kinds of tensor.
#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "base/device_memory.h"
#include "base/shape.h"
#include "compat/acl/streams.h"
#include "compat/common/access.h"
#include "compat/graphs/model_graph.h"
#include "compat/graphs/tensors.h"
#include "compat/sessions/session_state.h"
#include "engine/inputs.h"
#include "ge/ge_api_v2.h"

namespace hr::compat {
namespace {

template <class ApiTensor>
using RunCallback = std::function<void(ge::Status, std::vector<ApiTensor>&)>;

std::vector<Tensor> input_views(ModelGraph&, const std::vector<ge::Tensor>& given) { return views_of(given); }

std::vector<Tensor> input_views(ModelGraph& graph, const std::vector<gert::Tensor>& given) {
  const auto is_only_memory = [](const gert::Tensor& tensor) { return Access::is_only_memory(tensor); };
  if (std::ranges::none_of(given, is_only_memory)) return views_of(given);
  const DeclaredInputs declared = graph.current_inputs();
  std::vector<gert::Tensor> described = given;
  for (size_t i = 0; i < std::min(given.size(), declared.specs.size()); ++i) {
    const TensorSpec& spec = declared.specs[i];
    if (!is_only_memory(given[i]) || !declared.is_described[i] || has_open_sizes(spec)) continue;
    described[i].SetDataType(code_of(spec.dtype));
    Access::dims(described[i].MutableStorageShape()) = fixed_shape(spec);
  }
  return views_of(described);
}

template <class ApiTensor>
ge::Status run_and_wait(SessionState& session, uint32_t id, const std::vector<ApiTensor>& given,
                        std::vector<ApiTensor>& outputs) {
  const ge::Status status = catch_errors("RunGraph", [&] {
    const std::shared_ptr<ModelGraph> graph = session.find_model_graph(id);
    const std::vector<Tensor> inputs = input_views(*graph, given);
    outputs = to_api_tensors<ApiTensor>(graph->prepare_run(inputs).run(inputs));
  });
  if (status != ge::SUCCESS && &outputs != &given) outputs.clear();
  return status;
}

// Nobody could catch what the callback throws, so that becomes a warning.
template <class ApiTensor>
void call_back(const RunCallback<ApiTensor>& callback, ge::Status status, std::vector<ApiTensor> outputs) {
  const ge::Status outcome =
      catch_errors("the callback of RunGraphAsync", [&] { callback(status, outputs); });
  if (outcome != ge::SUCCESS) warn_once(last_error());
}

template <class ApiTensor>
ge::Status run_with_callback(SessionState& session, uint32_t id, const std::vector<ApiTensor>& given,
                             const RunCallback<ApiTensor>& callback) {
  const auto on_done = [callback](const Future& future) {
    std::vector<ApiTensor> outputs;
    ge::Status status = ge::SUCCESS;
    try {
      outputs = to_api_tensors<ApiTensor>(future.get());
    } catch (...) {
      status = record_error("RunGraphAsync", Audience::kAllThreads);
    }
    call_back(callback, status, std::move(outputs));
  };
  const ge::Status status = catch_errors("RunGraphAsync", [&] {
    if (!callback) fail<InputError>("the callback is null");
    const std::shared_ptr<ModelGraph> graph = session.find_model_graph(id);
    std::vector<Tensor> inputs = input_views(*graph, given);
    const Model& model = graph->prepare_run(inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!graph->is_frozen(i)) inputs[i] = inputs[i].clone();
    }
    model.run_async(inputs, {.stream = graph->callback_stream(), .callback = on_done});
  });
  if (status != ge::SUCCESS && callback) call_back(callback, status, {});
  return status;
}

// A view of the memory of `output`. New memory if it has none, or has some from an earlier run that is too
// small.
template <class ApiTensor>
Tensor output_buffer(const TensorSpec& spec, const ApiTensor& output) {
  const TensorMemory memory = memory_of(output);
  Shape shape = fixed_shape(spec);
  const bool is_outgrown =
      memory.is_from_earlier_run() && memory.bytes < product(shape) * size_of(spec.dtype);
  if (memory.address == nullptr || is_outgrown) return Tensor::empty(spec.dtype, std::move(shape));
  Tensor view = view_of(spec.dtype, std::move(shape), memory);
  const DType given = dtype_from_code(output.GetDataType());
  if (given != spec.dtype && !Access::is_only_memory(output))
    fail<InputError>("it is ", given, ", but the graph gives ", spec.dtype);
  return view;
}

template <class ApiTensor>
std::vector<Tensor> output_buffers(const std::vector<TensorSpec>& specs,
                                   const std::vector<ApiTensor>& outputs) {
  if (!outputs.empty() && outputs.size() != specs.size())
    fail<InputError>("the graph has ", count_of(specs.size(), "output"), ", but got ", outputs.size());
  std::vector<Tensor> buffers;
  buffers.reserve(specs.size());
  for (size_t i = 0; i < specs.size(); ++i) {
    try {
      buffers.push_back(outputs.empty() ? Tensor::empty(specs[i].dtype, fixed_shape(specs[i]))
                                        : output_buffer(specs[i], outputs[i]));
    } catch (const InputError&) {
      rethrow_at(join("output ", i));
    }
  }
  return buffers;
}

template <class ApiTensor>
void point_outputs_at(std::vector<ApiTensor>& outputs, const std::vector<Tensor>& buffers) {
  outputs.resize(buffers.size());
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (memory_of(outputs[i]).address == buffers[i].data()) {
      copy_description(outputs[i], buffers[i]);
    } else {
      // A new one, because copies of a ge::Tensor are the same tensor.
      outputs[i] = ApiTensor();
      share_tensor(outputs[i], buffers[i]);
    }
  }
}

// A conversion would read an input at once, before the stream's earlier work has written it.
void check_readable_in_place(const Model& model, const std::vector<Tensor>& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const DType wanted = model.inputs()[i].dtype;
    if (inputs[i].dtype() != wanted || !is_aligned(inputs[i]))
      fail<InputError>("input ", i, " is read in place, so it must be an aligned ", wanted, ", but it is ",
                       inputs[i].dtype());
  }
}

template <class ApiTensor>
ge::Status run_on_stream(SessionState& session, uint32_t id, void* handle,
                         const std::vector<ApiTensor>& given, std::vector<ApiTensor>& outputs) {
  return catch_errors("RunGraphWithStreamAsync", [&] {
    const std::shared_ptr<ModelGraph> graph = session.find_model_graph(id);
    const Stream stream = stream_at(handle);
    const std::vector<Tensor> inputs = input_views(*graph, given);
    const Model& model = graph->prepare_run(inputs);
    check_readable_in_place(model, inputs);
    std::vector<Tensor> buffers;
    if (const auto specs = graph->output_specs(inputs)) {
      buffers = output_buffers(*specs, outputs);
      model.run_async(inputs, {.stream = stream, .outputs = buffers});
    } else {
      // Only the run can tell the shapes, and the caller reads them on return.
      const std::vector<Tensor> results = model.run_async(inputs, {.stream = stream}).get();
      std::vector<TensorSpec> found;
      for (const Tensor& result : results) found.push_back(spec_of(result));
      buffers = output_buffers(found, outputs);
      for (size_t i = 0; i < results.size(); ++i) copy_elements(buffers[i], results[i]);
    }
    point_outputs_at(outputs, buffers);
  });
}

}  // namespace
}  // namespace hr::compat

namespace ge {

using namespace hr::compat;

Status Session::RunGraph(uint32_t id, const std::vector<Tensor>& inputs, std::vector<Tensor>& outputs) {
  return run_and_wait(*state_, id, inputs, outputs);
}

Status GeSession::RunGraph(uint32_t id, const std::vector<gert::Tensor>& inputs,
                           std::vector<gert::Tensor>& outputs) {
  return run_and_wait(*state_, id, inputs, outputs);
}

Status Session::RunGraphAsync(uint32_t id, const std::vector<Tensor>& inputs, RunAsyncCallback callback) {
  return run_with_callback(*state_, id, inputs, callback);
}

Status GeSession::RunGraphAsync(uint32_t id, const std::vector<gert::Tensor>& inputs,
                                RunAsyncCallbackV2 callback) {
  return run_with_callback(*state_, id, inputs, callback);
}

Status Session::RunGraphWithStreamAsync(uint32_t id, void* stream, const std::vector<Tensor>& inputs,
                                        std::vector<Tensor>& outputs) {
  return run_on_stream(*state_, id, stream, inputs, outputs);
}

Status Session::ExecuteGraphWithStreamAsync(uint32_t id, void* stream,
                                            const std::vector<gert::Tensor>& inputs,
                                            std::vector<gert::Tensor>& outputs) {
  return run_on_stream(*state_, id, stream, inputs, outputs);
}

}  // namespace ge
