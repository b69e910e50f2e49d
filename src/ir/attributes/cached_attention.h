// The attributes of attention over a key-value cache that is updated in place.
#pragma once

#include <cstddef>
#include <cstdint>

namespace hr::ir {

/// The tokens in a page of the cache.
inline constexpr int64_t kPageTokens = 64;

/// Causal attention for rows that each stand at some position of some sequence. It first writes each row's
/// key and value into the cache, which is the one operand that it changes. Nothing else may use that layer of
/// the cache. The lengths are data, so one plan serves them all. The operands are
///   queries, keys, values  [rows, any], of which the heads start at `first_columns`
///   cache                  [pages, layers, key heads, 2, kPageTokens * head size], of float32, or of uint16
///                          for the bits of float16. In a page, keys are [head size][token], and values
///                          [token][head size]
///   page table             int32 [sequences, any]: the pages that hold each sequence, in order
///   places                 int32 [rows, 2]: a sequence and a position. A row of a negative sequence gives 0
///   cosines, sines         [rows, pairs], if queries and keys are first rotated by them
/// The result is [rows, heads * head size].
struct CachedAttention {
  enum Operand : uint8_t { kQueries, kKeys, kValues, kCache, kPageTable, kPlaces, kCosines, kSines };

  int64_t heads, layer;
  int64_t first_columns[3];
  float scale;
  /// If not 0, the scaled product p becomes cap * tanh(p).
  float cap = 0;
  /// If not 0, a row sees at most this many keys, its own included.
  int64_t window = 0;
  /// A rotated pair is two neighbours, and not one feature from each half.
  bool rotates_neighbours = false;

  void fields(auto&& f) const {
    f("heads", heads);
    f("layer", layer);
    for (const int64_t column : first_columns) f("first_column", column);
    f("scale", scale);
    f("cap", cap);
    f("window", window);
    f("rotates_neighbours", rotates_neighbours);
  }
};

}  // namespace hr::ir
