// A session's calls that manage its graphs. Running is in runs.cc, and feeding and fetching in feeding.cc.
#include <optional>
#include <vector>

#include "compat/acl/streams.h"
#include "compat/graphs/model_graph.h"
#include "compat/graphs/tensors.h"
#include "compat/sessions/runtime.h"
#include "ge/ge_api.h"

namespace hr::compat {
namespace {

std::vector<TensorSpec> specs_of(const std::vector<ge::Tensor>& tensors) {
  std::vector<TensorSpec> specs;
  for (const ge::Tensor& tensor : tensors) specs.push_back(spec_of(tensor.GetTensorDesc()));
  return specs;
}

/// No names means all of them.
std::vector<Tensor> copy_variables(const NamedVariables& variables,
                                   const std::vector<ge::AscendString>& names) {
  std::vector<Tensor> copies;
  if (names.empty()) {
    for (const auto& [name, variable] : variables) copies.push_back(variable.get());
  }
  for (const ge::AscendString& name : names) {
    const auto found = variables.find(text_of(name));
    if (found == variables.end())
      fail<InputError>("no graph that this session has compiled has a variable ", quote(text_of(name)));
    copies.push_back(found->second.get());
  }
  return copies;
}

}  // namespace
}  // namespace hr::compat

namespace ge {

using namespace hr::compat;

Session::Session(const Options& options) : state_(open_session(options)) {}

Session::~Session() {
  try {
    state_->close(std::make_exception_ptr(hr::Error("the session has been destroyed")));
  } catch (const std::exception&) {
    // The wait was interrupted. The runs own what they use.
  }
}

uint64_t Session::GetSessionId() const { return state_->id(); }

Status Session::AddGraph(uint32_t id, const Graph& graph, const Options& options) {
  return catch_errors("AddGraph", [&] { state_->add(id, graph, options); });
}

Status Session::RemoveGraph(uint32_t id) {
  return catch_errors("RemoveGraph", [&] { state_->remove(id); });
}

bool Session::IsGraphNeedRebuild(uint32_t id) {
  return catch_errors("IsGraphNeedRebuild", [&] { state_->find(id); }) != SUCCESS;
}

Status Session::CompileGraph(uint32_t id, const std::vector<Tensor>& inputs) {
  return catch_errors("CompileGraph", [&] { state_->find(id)->compile(specs_of(inputs)); });
}

Status Session::LoadGraph(uint32_t id, const Options& options, void* stream) const {
  return catch_errors("LoadGraph", [&] {
    const std::shared_ptr<ModelGraph> graph = state_->find_model_graph(id);
    graph->load(options, stream != nullptr ? std::optional(stream_at(stream)) : std::nullopt);
  });
}

Status Session::BuildGraph(uint32_t id, const std::vector<Tensor>& inputs) {
  return catch_errors("BuildGraph", [&] { state_->find(id)->build(specs_of(inputs)); });
}

Status Session::BuildGraph(uint32_t id, const std::vector<InputTensorInfo>& inputs) {
  std::vector<Tensor> described;
  for (const InputTensorInfo& input : inputs)
    described.emplace_back(TensorDesc(Shape(input.dims), FORMAT_ND, static_cast<DataType>(input.data_type)));
  return BuildGraph(id, described);
}

CompiledGraphSummaryPtr Session::GetCompiledGraphSummary(uint32_t id) {
  CompiledGraphSummaryPtr summary;
  catch_errors("GetCompiledGraphSummary", [&] {
    summary = std::make_shared<CompiledGraphSummary>(state_->find_model_graph(id)->summary());
  });
  return summary;
}

Status Session::GetVariables(const std::vector<AscendString>& names, std::vector<Tensor>& values) {
  return catch_errors("GetVariables",
                      [&] { values = to_api_tensors<Tensor>(copy_variables(state_->variables(), names)); });
}

Status Session::UpdateGraphFeatureMemoryBase(uint32_t id, const void* memory, size_t size) {
  return catch_errors("UpdateGraphFeatureMemoryBase",
                      [&] { state_->find_model_graph(id)->set_arena(memory, size); });
}

Status Session::SetGraphFixedFeatureMemoryBase(uint32_t id, const void* memory, size_t size) {
  return catch_errors("SetGraphFixedFeatureMemoryBase", [&] {
    state_->find_model_graph(id)->check_compiled();
    if (size > 0) check_not_null(memory, "the memory");
  });
}

Status Session::SetGraphConstMemoryBase(uint32_t id, const void*, size_t) {
  return catch_errors("SetGraphConstMemoryBase", [&] {
    state_->find(id);  // An unknown id is the first thing to report.
    fail_with_status(UNSUPPORTED, "Headrace keeps packed weights in its own memory; leave this call out");
  });
}

}  // namespace ge
