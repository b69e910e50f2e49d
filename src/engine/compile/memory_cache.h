#pragma once

#include <map>
#include <span>
#include <utility>
#include <vector>

#include "base/fork.h"
#include "base/hash.h"
#include "engine/compile/stage_lru.h"
#include "engine/datum_ref.h"

namespace hr {

/// Names one compiled stage of a model.
struct StageKey {
  /// The block, and the place in it where the stage begins.
  std::pair<int32_t, int32_t> start;
  /// Of that, and of all that the stage takes from its inputs.
  Digest digest;
};

/// A model's compiled stages that are in memory. Any thread may use it, and a look-up allocates nothing.
class MemoryCache {
 public:
  struct Lookup {
    StageKey key;
    /// Null on a miss.
    StagePointer stage;
  };

  /// `Input` is Datum or DatumRef.
  template <class Input>
  Lookup find(const lower::Entry& entry, std::span<const Input> inputs);
  StagePointer find(const StageKey& key);
  /// Says whether others were evicted.
  bool add(const StageKey& key, StagePointer stage);

  /// The stages that begin the model, the most recently used first.
  std::vector<StagePointer> first_stages();
  void clear();

 private:
  ForkSafeMutex mutex_;
  /// A member, so that its buffer is reused.
  Hasher hasher_;
  /// One for each start, so that a loop with ever new shapes cannot push out the stages around it.
  std::map<std::pair<int32_t, int32_t>, StageLru> lrus_;
};

}  // namespace hr
