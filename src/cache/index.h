// KEY.idx: the list of one key's entries, and the names of their files.
#pragma once

#include <ctime>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "cache/folder.h"

namespace hr::cache {

/// What an index says about one entry.
struct Record {
  /// Relative to the cache's folder.
  std::string file;
  bool has_variables = false;

  // For people: the pipeline's node, if any, the model's file and the input shapes.
  std::string node;
  std::string model;
  std::string shapes;

  /// The digest by which the entry is found. It covers the shapes and all the fields below, which are kept
  /// so that a miss can be explained.
  std::string content;
  std::string graph;
  std::string weights;
  std::string build;
  std::string target;
  std::string threads;

  std::string variables_file() const { return Path(file).replace_extension(".rdcpkt"); }
};

bool is_valid_key(std::string_view key);
/// Throws InputError unless it is valid.
void check_key(const std::string& key);
/// A valid key that reads like `text`.
std::string key_like(std::string_view text);

/// `KEY_<time>.om`, or for a node `KEY/NODE/NODE_<time>.om`.
std::string entry_name(const std::string& key, const std::string& node, std::time_t time);
/// Whether the cache could have given an entry this name.
bool is_entry_name(const std::string& name);

struct KeyListing {
  /// The stems of the folder's index files, whoever wrote them, in order.
  std::vector<std::string> keys;
  /// How many names were read to find them.
  size_t files = 0;
};
KeyListing list_keys(const Path& folder);

/// One key's index, as it was when this was made.
///
/// The file is JSON with one record on each line. So a look-up parses only the lines that match, a new record
/// is appended, and a line that is damaged or half written costs only its own entry. Lines that Headrace did
/// not write are ignored.
class Index {
 public:
  /// A missing file is an empty index.
  Index(const Path& folder, std::string key);

  std::string file_name() const { return key_ + ".idx"; }
  std::vector<Record> records() const;
  /// Those whose line contains `text`, such as a digest.
  std::vector<Record> records_with(std::string_view text) const;
  /// Those that name one of these entry files.
  std::vector<Record> records_of(const std::set<std::string>& files) const;
  bool contains(std::string_view text) const { return !lines_with(text).empty(); }
  /// The entry files of one node, or with an empty name those of no node. It parses nothing.
  std::vector<std::string> files_of(const std::string& node) const;
  bool has_more_entries_than(size_t count, const std::string& node) const;
  /// Whether it lists only this key's entries, but not one on each line, so that no look-up can find them.
  bool has_own_records_in_another_layout() const;

  // These change the file and not this object, which must have been made while `writer` was held.

  /// No other record may name its file.
  void add(const Writer& writer, const Record& record) const;
  /// Rewrites the index with `record` in place of any that names its file, and without damaged lines.
  void replace(const Writer& writer, const Record& record) const;
  /// Drops the records of these entry files, and the index itself if none is left.
  void erase(const Writer& writer, const std::set<std::string>& files) const;

 private:
  std::vector<std::string_view> lines() const;
  std::vector<std::string_view> lines_with(std::string_view text) const;
  std::vector<Record> parse(const std::vector<std::string_view>& lines) const;
  bool is_own_entry(const std::string& file) const;
  void rewrite(const Writer& writer, const std::vector<std::string_view>& lines) const;

  const std::string key_;
  const std::string text_;
};

}  // namespace hr::cache
