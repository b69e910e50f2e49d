// Lowering is partial evaluation with the real shapes. Where a shape depends on data that only a run
// can supply, the stage ends, and the next one is lowered once that data is there.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "lower/source.h"

namespace hr::lower {

/// Where a stage begins.
struct Entry {
  struct Input {
    int32_t value;
    /// Its contents, and not only its type, are compiled into the stage.
    bool by_value;
  };
  int32_t first_node = 0;
  std::vector<Input> inputs;
};

/// How a stage leads to the next one.
struct Exit {
  Entry next;
  /// For each of the next stage's inputs: its place among this stage's inputs and then its outputs.
  std::vector<size_t> sources;
};

struct Stage {
  ir::Program program;
  /// Absent from the last stage, whose outputs are the model's.
  std::optional<Exit> exit;
};

Entry first_entry(const Source& source);

/// Only the types of `inputs` are read, unless `entry` says otherwise.
Stage lower_stage(const Source& source, const Entry& entry, std::span<const Tensor> inputs);

}  // namespace hr::lower
