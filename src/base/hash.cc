#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace hr {

Digest Hasher::finish() {
  const XXH128_hash_t hash = XXH3_128bits(bytes_.data(), bytes_.size());
  bytes_.clear();
  return {hash.low64, hash.high64};
}

}  // namespace hr
