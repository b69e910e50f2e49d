// A graph in a session, from AddGraph to RemoveGraph.
#pragma once

#include <mutex>
#include <vector>

#include "headrace/tensor.h"
#include "headrace/variable.h"

namespace hr::compat {

/// The variables that the graphs of a session share, by name.
struct SessionVariables {
  std::mutex mutex;
  NamedVariables named;
};

/// A ModelGraph or a DataFlowGraph.
class AddedGraph {
 public:
  virtual ~AddedGraph() = default;
  /// `given` is empty, or has the type and shape of each input.
  virtual void compile(const std::vector<TensorSpec>& given) = 0;
  /// Compiles it, and loads it unless it is loaded already.
  virtual void build(const std::vector<TensorSpec>& given) = 0;
  /// Waits while it works off the messages that it was fed. What nobody has fetched is thrown away.
  virtual void finish() = 0;
  /// Ends its work, and waits for that.
  virtual void close() = 0;
};

}  // namespace hr::compat
