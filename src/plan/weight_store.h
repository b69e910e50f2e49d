#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "ir/attributes.h"

namespace hr {

/// The constants of one model's plans, found by the digest of how they were made. An entry lasts as
/// long as a plan holds it. Not thread-safe.
class WeightStore {
 public:
  /// Where to look for what the store lacks.
  using Backing = std::function<std::optional<Tensor>(const Digest& key, const ir::Type& type)>;
  explicit WeightStore(Backing backing = {}) : backing_(std::move(backing)) {}

  std::optional<Tensor> find(const Digest& key, const ir::Type& type);
  /// Gives the tensor to hold in place of `tensor`.
  Tensor add(const Digest& key, Tensor tensor);
  /// A source weight, copied out of its file if it is mapped, and kept for the life of the store.
  Tensor pin(const ir::Literal& weight);
  const std::vector<ir::Literal>& pinned() const { return pinned_; }

  /// Keeps `made` for the life of the store, if it is the first thing made from `weight`, and says so. A
  /// branch that goes untaken for long then still finds its weights packed.
  bool retain(const Digest& weight, const Tensor& made) { return retained_.try_emplace(weight, made).second; }
  /// Forgets the entries that no plan holds any longer.
  void sweep();
  /// Of all entries, including those that a sweep would forget.
  size_t bytes() const { return bytes_; }

 private:
  struct Entry {
    std::weak_ptr<const Tensor> tensor;
    size_t bytes = 0;
  };

  std::unordered_map<Digest, Entry, Digest::Hash> entries_;
  size_t bytes_ = 0;
  std::vector<ir::Literal> pinned_;
  std::unordered_set<Digest, Digest::Hash> pinned_keys_;
  Backing backing_;
  std::unordered_map<Digest, Tensor, Digest::Hash> retained_;
};

/// Uninitialised memory for a constant that runs will read. It is read-only to all but its maker.
Tensor allocate_constant(const ir::Type& type);

}  // namespace hr
