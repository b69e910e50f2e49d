// Listing a cache, and keeping it small. Nothing here touches a file that the cache did not write.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "cache/index.h"

namespace hr::cache {

/// How a .rdcpkt file begins.
inline constexpr std::string_view kVariablesMark = R"({"headrace_variables":)";
/// What an entry counts for in its index, towards the size limit.
inline constexpr int64_t kRecordBytes = 1024;
/// The plans that one key or node keeps. It bounds the index, and what an endless run of new shapes can take.
inline constexpr size_t kPlansKept = 256;
/// So many more may gather, so that one eviction serves many new plans.
inline constexpr size_t kSparePlans = 40;

/// HEADRACE_CACHE_LIMIT, or 8 GiB.
int64_t size_limit();

struct Listed {
  std::string key;
  Record record;
  /// Of its own files, without the weights that it shares.
  int64_t bytes = 0;
  std::chrono::system_clock::time_point used;
  /// The weight files that it needs, or nothing if it is damaged or lacks one. Only a thorough survey looks.
  std::optional<std::vector<std::string>> weights;
};

struct Survey {
  /// The most recently used first.
  std::vector<Listed> entries;
  /// The size of each weight file.
  std::map<std::string, int64_t> weights;
  /// The size of each file that no look-up can reach, such as those that a killed process left unlisted.
  std::map<std::string, int64_t> strays;
  std::vector<Path> folders;
  int64_t bytes = 0;
};

/// A thorough survey also reads every entry.
Survey survey(const Path& folder, bool is_thorough = true);

/// Removes what is damaged or unneeded, and then the least recently used until `limit` is met. With
/// `key`, it removes all of that key's entries first.
void prune(const Writer& writer, int64_t limit, const std::optional<std::string>& key = {});
/// Prunes only if the cache is over `limit`.
void trim(const Writer& writer, int64_t limit);
/// Removes the least recently used plans of one key or node, down to `kPlansKept`. `needed_weights` are files
/// that an entry which stays is known to need. While the evicted plans need no others, no survey is taken.
void evict_old_plans(const Writer& writer, const std::string& key, const std::string& node,
                     const std::set<std::string>& needed_weights, int64_t limit);

}  // namespace hr::cache
