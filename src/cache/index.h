// KEY.idx: the list of one key's entries, and the names of their files.
#pragma once

#include <vector>

#include "cache/folder.h"

namespace hr::cache {

struct Record {
  /// Relative to the cache's folder.
  std::string file;
  bool has_variables = false;
  /// For people: the pipeline's node, if any, the model's file and the input shapes.
  std::string node, model, shapes;
  /// `content` is the digest of `shapes` and of the five after it, which tell why another record missed.
  std::string content, graph, weights, build, target, threads;

  std::string variables_file() const { return Path(file).replace_extension(".rdcpkt"); }
};

bool is_valid_key(std::string_view key);
/// Throws InputError unless it is valid.
void check_key(const std::string& key);
/// A valid key that reads like `text`.
std::string key_like(std::string_view text);

/// Whether the cache could have given an entry this name.
bool is_entry_name(const std::string& name);
/// `KEY_<time>.om`, or for a node `KEY/NODE/NODE_<time>.om`. No file has this name yet.
std::string new_entry_name(const Path& folder, const std::string& key, const std::string& node,
                           const std::vector<Record>& records);

/// The stems of the folder's index files, whoever wrote them.
std::vector<std::string> keys_in(const Path& folder);
/// Leaves out whatever Headrace did not write. Gives nothing if the text lacks `wanted`.
std::vector<Record> read_index(const Path& folder, const std::string& key, std::string_view wanted = {});
/// Removes the index if there are no records.
void write_index(const Writer& writer, const std::string& key, const std::vector<Record>& records);

}  // namespace hr::cache
