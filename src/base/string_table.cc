#include "base/string_table.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "base/fail.h"
#include "base/interrupt.h"
#include "base/memory.h"
#include "base/tensor_access.h"

namespace hr {

std::string_view StringTable::operator[](int64_t id) const {
  if (id < 0 || id >= size()) fail<ModelError>("an operator that needs numbers has made a string");
  if (id >= first_id_) return by_id_[id - first_id_];
  return base_ != nullptr ? (*base_)[id] : "";
}

std::optional<int64_t> StringTable::find(std::string_view text) const {
  if (text.empty()) return kEmpty;
  if (base_ != nullptr) {
    if (const std::optional<int64_t> id = base_->find(text)) return id;
  }
  const auto found = ids_.find(text);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

int64_t StringTable::add(std::string_view text) {
  poll_after(16 + std::ssize(text) / 8);
  if (const std::optional<int64_t> known = find(text)) return *known;
  const int64_t id = size();
  const std::string& copy = texts_.emplace_front(text);
  by_id_.emplace_back(copy);
  ids_.emplace(copy, id);
  return id;
}

Tensor StringTable::encode(const Tensor& tensor) {
  if (tensor.dtype() != DType::kString) return tensor;
  Tensor ids = Tensor::empty(DType::kStringId, tensor.shape());
  std::ranges::transform(tensor.values<std::string>(), static_cast<int64_t*>(ids.mutable_data()),
                         [&](const std::string& text) { return add(text); });
  return ids;
}

Tensor StringTable::decode(const Tensor& tensor) const {
  if (tensor.dtype() != DType::kStringId) return tensor;
  const std::span<const int64_t> ids = string_ids_in(tensor);
  // One long string may be repeated any number of times.
  size_t bytes = 0;
  for (const int64_t id : ids) bytes += (*this)[id].size();
  expect_room(bytes);
  Tensor strings = Tensor::empty(DType::kString, tensor.shape());
  std::ranges::transform(ids, strings.mutable_values<std::string>().begin(),
                         [&](int64_t id) { return (*this)[id]; });
  return strings;
}

void StringTable::encode_in(Datum& datum) {
  for (Tensor& tensor : tensors_in(datum)) {
    if (tensor.dtype() == DType::kString) tensor = encode(tensor);
  }
}

void StringTable::decode_in(Datum& datum) const {
  for (Tensor& tensor : tensors_in(datum)) {
    if (tensor.dtype() == DType::kStringId) tensor = decode(tensor);
  }
}

std::span<const int64_t> string_ids_in(const Tensor& tensor) {
  if (tensor.dtype() != DType::kStringId) fail<ModelError>("it needs strings, but got ", tensor.dtype());
  return {static_cast<const int64_t*>(tensor.data()), static_cast<size_t>(tensor.size())};
}

Tensor tensor_of_string_ids(std::span<const int64_t> ids, Shape shape) {
  Tensor tensor = Tensor::empty(DType::kStringId, std::move(shape));
  HR_ASSERT(tensor.size() == std::ssize(ids));
  std::ranges::copy(ids, static_cast<int64_t*>(tensor.mutable_data()));
  return tensor;
}

}  // namespace hr
