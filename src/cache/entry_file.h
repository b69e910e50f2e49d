// The format of an .om file: a mark, a checksum, the names of its weight files, and one compiled stage.
// Only the build that wrote a stage reads it, so the stage's layout is simply that of its structs.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cache/compiled_stage.h"
#include "plan/weight_store.h"

namespace hr::cache {

inline constexpr std::string_view kEntryMark = "headrace plan 1\n";

struct Entry {
  CompiledStage stage;
  /// Source weights that plans for other shapes may be made from, after the model's file has changed.
  std::vector<ir::Literal> pinned;
};

struct Encoded {
  std::string bytes;
  /// The constants that it expects to find in files.
  std::vector<ir::Literal> weights;
};

using WeightName = std::function<std::string(const Digest& key)>;
/// Constants of fewer bytes than `smallest_file` stay inside the entry.
Encoded encode(Entry entry, const Digest& content, int64_t smallest_file, const WeightName& name_of);

/// Takes constants from `store`, and adds the others to it. Throws Error, saying what is wrong.
Entry decode(std::string_view bytes, const Digest& content, WeightStore& store);

/// Nothing if the entry is damaged.
std::optional<std::vector<std::string>> weight_names_in(std::string_view bytes);

}  // namespace hr::cache
