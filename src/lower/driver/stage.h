// Lowering is partial evaluation with the real shapes. A stage ends where a shape or a branch depends on
// data that only a run can supply, or at an operator that runs on the host. The next one is lowered once
// that data is there.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "lower/driver/source.h"

namespace hr::lower {

/// Where a stage begins.
struct Entry {
  struct Input {
    /// A value of the Source.
    int32_t value;
    /// Its contents, and not only its type, are compiled into the stage.
    bool by_value;
  };

  int32_t block = 0;
  /// The position of its first node among the block's nodes.
  int32_t place = 0;
  std::vector<Input> inputs;
};

/// What follows a stage's program. Values are numbered: the stage's inputs, the program's outputs, and
/// then the results of the host operator.
struct Exit {
  static constexpr int32_t kNothing = -1;

  /// The source node to run on the host, if any.
  int32_t host = Source::kNone;
  std::vector<int32_t> operands;
  /// The next stage's inputs, or else the block's outputs.
  std::vector<int32_t> carried;
  std::optional<Entry> next;
};

struct Stage {
  /// An input that is not a tensor appears in it as an empty tensor, which nothing reads.
  ir::Program program;
  Exit exit;
};

Entry first_entry(const Source& source, int32_t block = 0);
/// Only the types of `inputs` are read, apart from those that `entry` takes by value.
Stage lower_stage(const Source& source, const Entry& entry, std::span<const Datum> inputs,
                  Mode mode = Mode::kRun);

}  // namespace hr::lower
