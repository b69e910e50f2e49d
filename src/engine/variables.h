#pragma once

#include <mutex>
#include <shared_mutex>

#include "base/fork.h"
#include "graph/graph_def.h"
#include "headrace/variable.h"
#include "ir/attributes.h"

namespace hr {

struct VariableState {
  const ir::Type type;
  Tensor value;
  /// A run writes here and swaps if it succeeds.
  Tensor spare;
  std::shared_mutex mutex;
  /// Held while waiting for `mutex`, so that a stream of readers cannot keep a writer out.
  std::mutex turnstile;
  AtFork at_fork{{.in_child = [this] { std::construct_at(&mutex), std::construct_at(&turnstile); }}};

  void lock(bool writes);
  void unlock(bool writes);
};

/// A model's variables, in the order of its graph's.
class Variables {
 public:
  /// Throws InputError if one of `given` is not the graph's, or does not fit.
  Variables(const GraphDef& graph, const NamedVariables& given);

  const NamedVariables& named() const { return named_; }
  std::span<VariableState* const> all() const { return all_; }
  std::span<VariableState* const> assigned() const { return assigned_; }

  /// For the length of a run.
  void lock() const;
  void unlock() const;
  /// Takes a new value for each that is assigned. Throws ModelError, and changes none, if one does not fit.
  void assign(std::span<Datum> values) const;

 private:
  NamedVariables named_;
  std::vector<VariableState*> all_, assigned_;
  std::vector<std::string> assigned_names_;
  /// By address, so that models which share some cannot deadlock. The flag says whether it is assigned.
  std::map<VariableState*, bool> locks_;
};

}  // namespace hr
