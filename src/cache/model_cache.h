#pragma once

#include <atomic>
#include <unordered_set>

#include "cache/entry_file.h"
#include "cache/fingerprint.h"
#include "cache/index.h"

namespace hr::cache {

/// Where a model's entries go. Its names play no part in what is found.
struct Location {
  /// Empty if the cache is off.
  Path folder;
  std::string key;
  /// The model's name in its pipeline, if any.
  std::string node;
  /// Smaller constants stay inside their entry.
  int64_t smallest_weight_file = 32 << 10;
  /// Whether the user chose the key, and so expects entries under it.
  bool is_key_chosen = false;
};

/// Set in a worker. A model then maps the weights that it has just stored, so that the workers hold one copy.
inline std::atomic<bool> is_shared_by_workers = false;

/// From options, or else from HEADRACE_CACHE_DIR and `name`. Throws InputError on a bad key or limit.
Location locate(const Path& folder, const std::optional<std::string>& key, std::string_view name);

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
  Digest content_of(const Digest& stage) const;
  std::string name_of_weight(const Digest& key) const;
  /// What differs from the model that `record` was made for.
  std::vector<std::string> differences_from(const Record& record) const;
  std::string explain_miss() const;
  bool has_same_weights() const;
  void write(Record record, const Encoded& entry);
  void write_weights(const Writer& writer, const std::vector<ir::Literal>& weights,
                     std::vector<std::string>& written);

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
  std::unordered_set<Digest, Digest::Hash> sound_;
  bool is_writable_ = true;
  /// Written since the size was last checked, as a share of what may be.
  double unchecked_ = 1;
};

}  // namespace hr::cache
