#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "headrace/model.h"

namespace hr {

/// What compiling has done for a model. Any thread may read it while another compiles.
struct CompileCounters {
  std::atomic<int64_t> compiles = 0;
  std::atomic<int64_t> cache_hits = 0;
  std::atomic<size_t> weight_bytes = 0;
  /// What the last probe of the compile cache found.
  std::atomic<bool> is_known_to_cache = false;

  ModelStats stats() const {
    return {.compiles = compiles, .cache_hits = cache_hits, .weight_bytes = weight_bytes};
  }
  /// Whether the compile cache has had every plan so far.
  bool are_all_hits() const { return compiles == 0 && (cache_hits > 0 || is_known_to_cache); }
};

}  // namespace hr
