#pragma once

#include <atomic>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "cache/entry_file.h"
#include "cache/fingerprint.h"
#include "cache/index.h"
#include "cache/location.h"

namespace hr::cache {

/// Set in a worker. A model then maps the weights that it has just stored, so that the workers hold one copy.
inline std::atomic<bool> is_shared_by_workers = false;

/// One model's view of the cache. Trouble with the disk is a miss or a warning, never an error.
/// Not thread-safe.
class ModelCache {
 public:
  /// Reads all the weights. `graph` must outlive it, and `model` names it for people.
  ModelCache(Location location, const GraphDef& graph, const std::string& model, std::string_view target,
             int threads);

  const Fingerprint& fingerprint() const { return fingerprint_; }
  /// Whether the model has an entry, for any shapes.
  bool knows_model() const;

  /// `stage` is the digest of the stage's place and inputs, and `shapes` says the same for people.
  std::optional<CompiledStage> find(const Digest& stage, const std::string& shapes, WeightStore& store);
  void save(const Digest& stage, const std::string& shapes, const CompiledStage& compiled,
            const WeightStore& store);
  std::optional<Tensor> find_weight(const Digest& key, const ir::Type& type);

 private:
  /// One call of `find`.
  struct Search {
    const Digest& stage;
    const std::string& shapes;
    WeightStore& store;
    /// Why the first entry that matched could not be used.
    std::string problem = {};
  };

  Digest content_of(const Digest& stage) const;
  std::string name_of_weight(const Digest& key) const;
  /// The key, the node and the shapes, for the log.
  std::string describe(const Search& search) const;

  std::optional<CompiledStage> find_under(const std::string& key, Search& search);
  CompiledStage read_entry(const Record& record, const Digest& content, WeightStore& store) const;
  const std::vector<std::string>& recent_keys();
  /// What differs from the model that `record` was made for.
  std::vector<std::string> differences_from(const Record& record) const;
  std::string explain_miss() const;

  bool has_same_weights() const;
  void write(Record record, const Encoded& entry);
  std::string new_file_name(const Index& index);
  /// Adds the names of what it makes to `written`, and gives their size.
  int64_t write_files(const Writer& writer, const Record& record, const Encoded& entry,
                      std::vector<std::string>& written);
  bool has_weight_file(const ir::Literal& weight);
  void keep_within_limits(const Writer& writer, const Index& index, const Encoded& entry, int64_t new_bytes);
  int64_t size_target() const;

  const Location location_;
  const GraphDef& graph_;
  const int threads_;
  const Fingerprint fingerprint_;
  /// What all of this model's records have in common.
  const Record common_;
  /// The text of its .rdcpkt files.
  const std::string variables_;
  const int64_t limit_;

  /// Weights whose files were checked or written by this process.
  std::unordered_set<Digest, Digest::Hash> verified_weights_;
  bool is_writable_ = true;

  std::vector<std::string> keys_;
  size_t searches_until_listing_ = 0;
  /// The names of all earlier times were taken when it last looked.
  std::time_t next_name_time_ = 0;
};

}  // namespace hr::cache
