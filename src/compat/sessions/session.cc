// A session's calls on ordinary graphs.
#include "base/device_memory.h"
#include "base/shape.h"
#include "compat/sessions/runtime.h"
#include "compat/acl/streams.h"
#include "compat/graphs/tensors.h"
#include "engine/inputs.h"

namespace hr::compat {
namespace {

std::shared_ptr<ServedGraph> graph_at(SessionState& session, uint32_t id) {
  auto graph = std::dynamic_pointer_cast<ServedGraph>(session.find(id));
  if (!graph)
    refuse(ge::UNSUPPORTED, "graph ", id, " is a FlowGraph; use FeedDataFlowGraph and FetchDataFlowGraph");
  return graph;
}

std::vector<TensorSpec> specs_of(const std::vector<ge::Tensor>& tensors) {
  std::vector<TensorSpec> specs;
  for (const ge::Tensor& tensor : tensors) specs.push_back(spec_of(tensor.GetTensorDesc()));
  return specs;
}

template <class Theirs>
ge::Status run(SessionState& session, uint32_t id, const std::vector<Theirs>& given,
               std::vector<Theirs>& outputs) {
  const ge::Status status = guarded("RunGraph", [&] {
    const std::shared_ptr<ServedGraph> graph = graph_at(session, id);
    const std::vector<Tensor> inputs = views_of(given);
    outputs = exported<Theirs>(graph->ready_for(inputs).run(inputs));
  });
  if (status != ge::SUCCESS && &outputs != &given) outputs.clear();
  return status;
}

template <class Theirs>
void call_back(const std::function<void(ge::Status, std::vector<Theirs>&)>& callback, ge::Status status,
               std::vector<Theirs> outputs) {
  if (guarded("the callback of RunGraphAsync", [&] { callback(status, outputs); }) != ge::SUCCESS)
    warn(last_error());
}

template <class Theirs>
ge::Status launch(SessionState& session, uint32_t id, const std::vector<Theirs>& given,
                  const std::function<void(ge::Status, std::vector<Theirs>&)>& callback) {
  const auto on_end = [callback](const Future& future) {
    std::vector<Theirs> outputs;
    ge::Status status = ge::SUCCESS;
    try {
      outputs = exported<Theirs>(future.get());
    } catch (...) {
      status = report("RunGraphAsync", true);
    }
    call_back(callback, status, std::move(outputs));
  };
  const ge::Status status = guarded("RunGraphAsync", [&] {
    if (!callback) fail<InputError>("the callback is null");
    const std::shared_ptr<ServedGraph> graph = graph_at(session, id);
    std::vector<Tensor> inputs = views_of(given);
    const Model& model = graph->ready_for(inputs);
    for (size_t i = 0; i < inputs.size(); ++i)
      inputs[i] = graph->is_frozen(i) ? inputs[i] : inputs[i].clone();
    model.run_async(inputs, {.stream = graph->own_stream(), .callback = on_end});
  });
  if (status != ge::SUCCESS && callback) call_back(callback, status, {});
  return status;
}

// A view of the program's memory for each output, or new memory where it gave none, or an earlier run's is
// too small.
template <class Theirs>
std::vector<Tensor> buffers_for(const std::vector<TensorSpec>& specs, const std::vector<Theirs>& outputs) {
  if (!outputs.empty() && outputs.size() != specs.size())
    fail<InputError>("the graph has ", count_of(specs.size(), "output"), ", but got ", outputs.size());
  std::vector<Tensor> buffers;
  buffers.reserve(specs.size());
  for (size_t i = 0; i < specs.size(); ++i) {
    Memory memory = outputs.empty() ? Memory() : memory_of(outputs[i]);
    Shape shape = fixed_shape(specs[i]);
    if (memory.is_ours() && memory.bytes < product(shape) * size_of(specs[i].dtype)) memory = {};
    try {
      buffers.push_back(memory.address == nullptr ? Tensor::empty(specs[i].dtype, std::move(shape))
                                                  : view_of(specs[i].dtype, std::move(shape), memory));
      if (memory.address != nullptr && dtype_from(outputs[i].GetDataType()) != specs[i].dtype)
        fail<InputError>("it is ", dtype_from(outputs[i].GetDataType()), ", but the graph gives ",
                         specs[i].dtype);
    } catch (const InputError&) {
      rethrow_at(join("output ", i));
    }
  }
  return buffers;
}

template <class Theirs>
ge::Status run_on_stream(SessionState& session, uint32_t id, void* handle, const std::vector<Theirs>& given,
                         std::vector<Theirs>& outputs) {
  return guarded("RunGraphWithStreamAsync", [&] {
    const std::shared_ptr<ServedGraph> graph = graph_at(session, id);
    const Stream stream = stream_at(handle);
    const std::vector<Tensor> inputs = views_of(given);
    const Model& model = graph->ready_for(inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      // A conversion would read it now, before the stream's earlier work has written it.
      if (inputs[i].dtype() != model.inputs()[i].dtype || !is_aligned(inputs[i]))
        fail<InputError>("input ", i, " is read in place, so it must be an aligned ", model.inputs()[i].dtype,
                         ", but it is ", inputs[i].dtype());
    }
    std::vector<Tensor> buffers;
    if (const auto specs = graph->outputs_for(inputs)) {
      buffers = buffers_for(*specs, outputs);
      model.run_async(inputs, {.stream = stream, .outputs = buffers});
    } else {
      // Only the run can tell the shapes, and the caller reads them on return.
      const std::vector<Tensor> results = model.run_async(inputs, {.stream = stream}).get();
      std::vector<TensorSpec> found;
      for (const Tensor& result : results) found.push_back(spec_of(result));
      buffers = buffers_for(found, outputs);
      for (size_t i = 0; i < results.size(); ++i) copy_elements(buffers[i], results[i]);
    }
    outputs.resize(buffers.size());
    for (size_t i = 0; i < buffers.size(); ++i) {
      const bool keeps_memory = memory_of(outputs[i]).address == buffers[i].data();
      // A new one, because copies of a ge::Tensor are the same tensor.
      if (!keeps_memory) outputs[i] = Theirs();
      assign(outputs[i], buffers[i], keeps_memory);
    }
  });
}

}  // namespace
}  // namespace hr::compat

namespace ge {

using namespace hr::compat;

Session::Session(const Options& options) : state_(SessionState::open(options)) {}

Session::~Session() {
  try {
    state_->close(std::make_exception_ptr(hr::Error("the session has been destroyed")));
  } catch (const std::exception&) {
    // The wait was interrupted. The runs own what they use.
  }
}

uint64_t Session::GetSessionId() const { return state_->id(); }

Status Session::AddGraph(uint32_t id, const Graph& graph, const Options& options) {
  return guarded("AddGraph", [&] { state_->add(id, graph, options); });
}

Status Session::RemoveGraph(uint32_t id) {
  return guarded("RemoveGraph", [&] { state_->remove(id); });
}

bool Session::IsGraphNeedRebuild(uint32_t id) {
  return guarded("IsGraphNeedRebuild", [&] { state_->find(id); }) != SUCCESS;
}

Status Session::CompileGraph(uint32_t id, const std::vector<Tensor>& inputs) {
  return guarded("CompileGraph", [&] { state_->find(id)->compile(specs_of(inputs)); });
}

Status Session::LoadGraph(uint32_t id, const Options& options, void* stream) const {
  return guarded("LoadGraph", [&] {
    graph_at(*state_, id)->load(options, stream != nullptr ? std::optional(stream_at(stream)) : std::nullopt);
  });
}

Status Session::BuildGraph(uint32_t id, const std::vector<Tensor>& inputs) {
  return guarded("BuildGraph", [&] { state_->find(id)->build(specs_of(inputs)); });
}

Status Session::BuildGraph(uint32_t id, const std::vector<InputTensorInfo>& inputs) {
  std::vector<Tensor> described;
  for (const InputTensorInfo& input : inputs)
    described.emplace_back(TensorDesc(Shape(input.dims), FORMAT_ND, static_cast<DataType>(input.data_type)));
  return BuildGraph(id, described);
}

CompiledGraphSummaryPtr Session::GetCompiledGraphSummary(uint32_t id) {
  auto summary = std::make_shared<CompiledGraphSummary>();
  return guarded("GetCompiledGraphSummary", [&] { graph_at(*state_, id)->summarise(*summary); }) == SUCCESS
             ? summary
             : nullptr;
}

Status Session::RunGraph(uint32_t id, const std::vector<Tensor>& inputs, std::vector<Tensor>& outputs) {
  return run(*state_, id, inputs, outputs);
}

Status GeSession::RunGraph(uint32_t id, const std::vector<gert::Tensor>& inputs,
                           std::vector<gert::Tensor>& outputs) {
  return run(*state_, id, inputs, outputs);
}

Status Session::RunGraphAsync(uint32_t id, const std::vector<Tensor>& inputs, RunAsyncCallback callback) {
  return launch(*state_, id, inputs, callback);
}

Status GeSession::RunGraphAsync(uint32_t id, const std::vector<gert::Tensor>& inputs,
                                RunAsyncCallbackV2 callback) {
  return launch(*state_, id, inputs, callback);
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

Status Session::GetVariables(const std::vector<AscendString>& names, std::vector<Tensor>& values) {
  return guarded("GetVariables", [&] {
    const hr::NamedVariables all = state_->variables();
    std::vector<hr::Tensor> copies;
    for (const AscendString& name : names) {
      if (!all.contains(text_of(name)))
        hr::fail<hr::InputError>("no graph that this session has compiled has a variable ",
                                 hr::quote(text_of(name)));
      copies.push_back(all.at(text_of(name)).get());
    }
    for (auto entry = all.begin(); names.empty() && entry != all.end(); ++entry)
      copies.push_back(entry->second.get());
    values = exported<Tensor>(copies);
  });
}

Status Session::UpdateGraphFeatureMemoryBase(uint32_t id, const void* memory, size_t size) {
  return guarded("UpdateGraphFeatureMemoryBase", [&] { graph_at(*state_, id)->use_arena(memory, size); });
}

Status Session::SetGraphFixedFeatureMemoryBase(uint32_t id, const void* memory, size_t size) {
  return guarded("SetGraphFixedFeatureMemoryBase", [&] {
    graph_at(*state_, id)->check_compiled();
    if (size > 0) not_null(static_cast<const char*>(memory), "the memory");
  });
}

Status Session::SetGraphConstMemoryBase(uint32_t id, const void*, size_t) {
  return guarded("SetGraphConstMemoryBase", [&] {
    state_->find(id);
    refuse(UNSUPPORTED, "Headrace keeps packed weights in its own memory; leave this call out");
  });
}

}  // namespace ge
