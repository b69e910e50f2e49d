#include "plan/weight_store.h"

#include <cstring>
#include <utility>

#include "base/file.h"
#include "base/memory.h"

namespace hr {

Tensor allocate_constant(const ir::Type& type) {
  const std::shared_ptr<std::byte> memory = allocate_pages(type.bytes());
  return Tensor::view(type.dtype, type.shape, memory.get(), memory);
}

static Tensor copy_from_file(const ir::Literal& weight) {
  Tensor copy = allocate_constant({weight.tensor.dtype(), weight.tensor.shape()});
  weight.file->check_unchanged();
  std::memcpy(const_cast<void*>(copy.data()), weight.tensor.data(), copy.byte_size());
  weight.file->check_unchanged();
  weight.file->release_pages(weight.tensor.data(), copy.byte_size());
  return copy;
}

std::optional<Tensor> WeightStore::find(const Digest& key, const ir::Type& type) {
  const auto found = entries_.find(key);
  const std::shared_ptr<const Tensor> held = found == entries_.end() ? nullptr : found->second.tensor.lock();
  if (held) return Tensor::view(type.dtype, type.shape, held->data(), held);
  std::optional<Tensor> backed = backing_ ? backing_(key, type) : std::nullopt;
  return backed ? std::optional(add(key, std::move(*backed))) : std::nullopt;
}

Tensor WeightStore::add(const Digest& key, Tensor tensor) {
  const auto held = std::make_shared<const Tensor>(std::move(tensor));
  Entry& entry = entries_[key];
  bytes_ -= entry.bytes;
  entry = {held, held->byte_size()};
  bytes_ += entry.bytes;
  return Tensor::view(held->dtype(), held->shape(), held->data(), held);
}

Tensor WeightStore::pin(const ir::Literal& weight) {
  const ir::Type type = {weight.tensor.dtype(), weight.tensor.shape()};
  if (std::optional<Tensor> known = find(weight.key, type)) {
    const bool is_new = pinned_keys_.insert(weight.key).second;
    if (is_new) pinned_.push_back({*known, weight.key});
    return *known;
  }
  Tensor in_memory = weight.file != nullptr ? copy_from_file(weight) : weight.tensor;
  pinned_keys_.insert(weight.key);
  pinned_.push_back({add(weight.key, std::move(in_memory)), weight.key});
  return pinned_.back().tensor;
}

void WeightStore::sweep() {
  std::erase_if(entries_, [](const auto& keyed) { return keyed.second.tensor.expired(); });
  bytes_ = 0;
  for (const auto& [key, entry] : entries_) bytes_ += entry.bytes;
}

}  // namespace hr
