// Listing a cache, and keeping it small. Nothing here touches a file that the cache did not write.
#pragma once

#include <chrono>
#include <map>

#include "cache/index.h"

namespace hr::cache {

inline constexpr std::string_view kVariablesMark = R"({"headrace_variables":)";

/// HEADRACE_CACHE_LIMIT, or 8 GiB.
int64_t size_limit();

struct Listed {
  std::string key;
  Record record;
  /// Of its own files, without the weights that it shares.
  int64_t bytes = 0;
  std::chrono::system_clock::time_point used;
  /// Nothing if the entry is damaged or lacks one. Filled only by a thorough survey.
  std::optional<std::vector<std::string>> weights;
};

struct Survey {
  /// The most recently used first.
  std::vector<Listed> entries;
  /// The sizes of the weight files, and of what a killed process left out of the indexes.
  std::map<std::string, int64_t> weights, strays;
  std::vector<Path> folders;
  int64_t bytes = 0;
};

Survey survey(const Path& folder, bool is_thorough = true);

/// Removes what is damaged or unneeded, and then the least recently used until `limit` is met. With
/// `key`, it removes all of that key's entries first.
void prune(const Writer& writer, int64_t limit, const std::optional<std::string>& key = {});
/// Prunes only if the cache is over `limit`, or a model has too many plans.
void trim(const Writer& writer, int64_t limit);

}  // namespace hr::cache
