#include "base/hash.h"

#include <fmt/format.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/thread_pool.h"

#include <random>

namespace hr {

Digest Hasher::finish() {
  const XXH128_hash_t hash = XXH3_128bits(bytes_.data(), bytes_.size());
  bytes_.clear();
  return {hash.low64, hash.high64};
}

std::string to_hex(const Digest& digest) { return fmt::format("{:016x}{:016x}", digest.high, digest.low); }

std::vector<Digest> digests_of(std::span<const std::string_view> blocks, int threads) {
  constexpr size_t kPiece = 256 << 10;
  std::vector<std::string_view> pieces;
  for (const std::string_view block : blocks) {
    for (size_t at = 0; at < block.size(); at += kPiece) pieces.push_back(block.substr(at, kPiece));
  }
  std::vector<XXH128_hash_t> hashes(pieces.size());
  ThreadPool::shared().for_each(std::ssize(pieces), threads, [&](int64_t i, int) {
    hashes[i] = XXH3_128bits(pieces[i].data(), pieces[i].size());
  });

  std::vector<Digest> digests;
  Hasher hasher;
  const XXH128_hash_t* next = hashes.data();
  for (const std::string_view block : blocks) {
    const size_t count = (block.size() + kPiece - 1) / kPiece;
    hasher.add_bytes(next, count * sizeof(*next));
    digests.push_back(hasher.finish());
    next += count;
  }
  return digests;
}

Digest digest_of(std::string_view block, int threads) { return digests_of({&block, 1}, threads)[0]; }

size_t TextHash::operator()(std::string_view text) const {
  static const uint64_t kSeed = std::random_device()();
  return XXH3_64bits_withSeed(text.data(), text.size(), kSeed);
}

}  // namespace hr
