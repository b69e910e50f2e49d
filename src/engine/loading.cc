#include "engine/loading.h"

#include <algorithm>

#include "base/fail.h"
#include "engine/inputs.h"

namespace hr {

size_t Loading::index_of(const std::string& name) const {
  check_input_name(graph_, name);
  return std::ranges::find(graph_.inputs, name, &TensorSpec::name) - graph_.inputs.begin();
}

Loading::Loading(const GraphDef& graph, const LoadOptions& options)
    : graph_(graph), frozen_(graph.inputs.size()), arena_(options.arena) {
  for (const auto& [name, tensor] : options.frozen_inputs) {
    const TensorSpec& spec = graph.inputs[index_of(name)];
    if (spec.is_sequence || tensor.dtype() != spec.dtype || !is_aligned(tensor))
      fail<InputError>("frozen input ", quote(name), " is read in place, so it must be an aligned ",
                       describe(spec), ", but it is ", tensor.dtype());
    check_input_shape(spec, tensor.shape());
    frozen_[index_of(name)] = tensor;
    frozen_names_.push_back(name);
  }
  for (const std::string& name : options.host_inputs) {
    if (frozen_[host_inputs_.emplace_back(index_of(name))])
      fail<InputError>("input ", quote(name), " cannot be both frozen and a host input");
  }
  if (arena_) arena_->mutable_data();
}

std::vector<Datum> Loading::complete(std::vector<Datum> given) const {
  if (const size_t open = frozen_.size() - frozen_names_.size();
      !frozen_names_.empty() && given.size() != open) {
    fail<InputError>("with ", quote_all(frozen_names_), " frozen, the model takes ", count_of(open, "input"),
                     ", but got ", given.size());
  }
  for (size_t i = 0; i < frozen_.size(); ++i) {
    if (const Tensor* bound = frozen(i)) given.insert(given.begin() + static_cast<int64_t>(i), *bound);
  }
  conform_inputs(graph_, given);
  return given;
}

std::vector<Datum> Loading::complete(NamedData given) const {
  for (const std::string& name : frozen_names_) {
    if (!given.emplace(name, *frozen(index_of(name))).second)
      fail<InputError>("input ", quote(name),
                       " is frozen; write into its buffer, and leave it out of the call");
  }
  std::vector<Datum> inputs = in_declared_order(graph_, given);
  conform_inputs(graph_, inputs);
  return inputs;
}

void Loading::copy_host_inputs(std::vector<Datum>& inputs) const {
  for (const size_t i : host_inputs_) {
    if (auto* tensor = std::get_if<Tensor>(&inputs[i])) *tensor = tensor->clone();
    if (auto* sequence = std::get_if<std::vector<Tensor>>(&inputs[i]))
      std::ranges::transform(*sequence, sequence->begin(), &Tensor::clone);
  }
}

Loading::Lease::Lease(Loading& loading) : loading_(loading), turn_(loading.arena_turn_, std::defer_lock) {
  if (loading.arena_) turn_.lock();
  if (const std::lock_guard lock(loading.mutex_); !loading.idle_.empty()) {
    workspace_ = std::move(loading.idle_.back());
    loading.idle_.pop_back();
    bytes_before_ = workspace_->executor.arena_bytes();
    return;
  }
  workspace_ = std::make_unique<Workspace>();
  const size_t variables = loading.graph_.variables.size();
  workspace_->tensors.reserve(loading.graph_.inputs.size() + variables);
  workspace_->inputs.reserve(loading.graph_.inputs.size() + variables + 1);
  workspace_->outputs.reserve(loading.graph_.outputs.size() + variables);
  if (loading.arena_)
    workspace_->executor.use_arena(
        {static_cast<std::byte*>(loading.arena_->mutable_data()), loading.arena_->byte_size()});
}

Loading::Lease::~Lease() {
  loading_.arena_bytes_ += workspace_->executor.arena_bytes() - bytes_before_;
  const std::lock_guard lock(loading_.mutex_);
  loading_.idle_.push_back(std::move(workspace_));
}

}  // namespace hr
