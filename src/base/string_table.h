// Inside a run each string is a number, its id, and equal strings have equal ids. So the kernels that copy,
// pick and compare integers serve strings too.
#pragma once

#include <cstdint>
#include <forward_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/hash.h"
#include "headrace/tensor.h"

namespace hr {

/// A model has one for the strings in its weights and attributes, and each run has one on top of that.
class StringTable {
 public:
  /// That of the empty string, so that padding with zeros pads with it.
  static constexpr int64_t kEmpty = 0;

  StringTable() = default;
  /// It starts with the ids of `base`, which must outlive it and not change.
  explicit StringTable(const StringTable* base) : base_(base), first_id_(base->size()) {}
  StringTable(const StringTable&) = delete;
  StringTable& operator=(const StringTable&) = delete;

  /// All ids are below this.
  int64_t size() const { return first_id_ + std::ssize(by_id_); }
  /// The text stays where it is while the table lives. Throws ModelError if there is no such id.
  std::string_view operator[](int64_t id) const;
  std::optional<int64_t> find(std::string_view text) const;
  /// The id of `text`, which is copied if it is new.
  int64_t add(std::string_view text);

  /// From kString to kStringId, and back. A tensor of any other type stays as it is.
  Tensor encode(const Tensor& tensor);
  Tensor decode(const Tensor& tensor) const;
  /// The same in place, for a tensor or for those of a sequence. A Map always holds real strings.
  void encode_in(Datum& datum);
  void decode_in(Datum& datum) const;

 private:
  const StringTable* base_ = nullptr;
  int64_t first_id_ = kEmpty + 1;
  std::forward_list<std::string> texts_;
  std::vector<std::string_view> by_id_;
  std::unordered_map<std::string_view, int64_t, TextHash> ids_;
};

/// The elements of a kStringId tensor. Throws ModelError for any other.
std::span<const int64_t> string_ids_in(const Tensor& tensor);
Tensor tensor_of_string_ids(std::span<const int64_t> ids, Shape shape);

}  // namespace hr
