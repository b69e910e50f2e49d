// The compile config of a GraphPp or a FlowGraphPp: a JSON file with options and descriptions of inputs.
#pragma once

#include <optional>
#include <vector>

#include "compat/common/options.h"
#include "compat/graphs/translate.h"

namespace hr::compat {

struct GraphConfig {
  struct Input {
    std::optional<DType> dtype;
    /// If so, an absent `shape` is an unknown rank.
    bool has_shape = false;
    std::optional<std::vector<Dim>> shape;
  };

  /// Its build options, on top of the inherited ones.
  OptionSet options;
  /// None, or one for each input of the graph.
  std::vector<Input> inputs = {};

  void apply_to(DeclaredInputs& declared) const;
};

/// A process point without one gets the inherited options. Throws FileError or InputError, naming the file.
GraphConfig read_graph_config(const ProcessPointState& point, const OptionSet& inherited);

}  // namespace hr::compat
