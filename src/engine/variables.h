#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <string>
#include <vector>

#include "base/fork.h"
#include "graph/graph_def.h"
#include "headrace/variable.h"
#include "ir/attributes.h"

namespace hr {

/// A lock for many readers or one writer, in which a stream of readers cannot keep a writer out.
class FairSharedMutex {
 public:
  void lock();
  void unlock() { mutex_.unlock(); }
  void lock_shared();
  void unlock_shared() { mutex_.unlock_shared(); }

 private:
  void reset();

  std::shared_mutex mutex_;
  /// Held while waiting for `mutex_`.
  std::mutex turnstile_;
  AtFork at_fork_{{.in_child = [this] { reset(); }}};
};

/// What stands behind a Variable.
struct VariableState {
  explicit VariableState(const Tensor& initial);

  const ir::Type type;
  Tensor value;
  /// A run that must not allocate writes the new value here, and swaps the two if it succeeds.
  Tensor spare;
  FairSharedMutex mutex;
};

/// A model's variables, in the order of its graph's.
class Variables {
 public:
  /// Throws InputError if one of `given` is not the graph's, or does not fit.
  Variables(const GraphDef& graph, const NamedVariables& given);

  const NamedVariables& named() const { return named_; }
  std::span<VariableState* const> all() const { return all_; }
  /// Those that each run gives a new value.
  std::span<VariableState* const> assigned() const { return assigned_; }

  /// For the length of a run. The three below need it.
  void lock() const;
  void unlock() const;

  /// Takes a new value for each that is assigned. Throws ModelError, and changes none, if one does not fit.
  void assign(std::span<Datum> values) const;
  void allocate_spares() const;
  void swap_with_spares() const;

 private:
  void add(const VariableDef& declared);

  NamedVariables named_;
  std::vector<VariableState*> all_;
  std::vector<VariableState*> assigned_;
  std::vector<std::string> assigned_names_;
  /// Whether each is assigned. They are locked by address, so that models which share some cannot deadlock.
  std::map<VariableState*, bool> lock_order_;
};

}  // namespace hr
