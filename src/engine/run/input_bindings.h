#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/graph_def.h"
#include "headrace/model.h"

namespace hr {

/// What `Model::load` says about a model's inputs, which are numbered as the graph declares them.
class InputBindings {
 public:
  /// Throws InputError if `options` do not fit `graph`, which must outlive it.
  InputBindings(const GraphDef& graph, const LoadOptions& options);

  const GraphDef& graph() const { return graph_; }
  /// Null unless the input is frozen.
  const Tensor* frozen(size_t input) const { return frozen_[input] ? &*frozen_[input] : nullptr; }
  const std::vector<std::string>& frozen_names() const { return frozen_names_; }
  /// Whether `run_async` always copies it.
  bool is_host_input(size_t input) const { return is_host_input_[input]; }

 private:
  size_t index_of(const std::string& name) const;
  void freeze(const std::string& name, const Tensor& tensor);

  const GraphDef& graph_;
  std::vector<std::optional<Tensor>> frozen_;
  std::vector<std::string> frozen_names_;
  std::vector<bool> is_host_input_;
};

}  // namespace hr
