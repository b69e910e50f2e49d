#include "plan/weight_store.h"

#include <cstring>

#include <algorithm>
#include <utility>
#include "base/file.h"
#include "base/memory.h"

namespace hr {

Tensor allocate_constant(const ir::Type& type) {
  const std::shared_ptr<std::byte> memory = allocate_pages(type.bytes());
  return Tensor::view(type.dtype, type.shape, memory.get(), memory);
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
  bytes_ += held->byte_size() - std::exchange(entries_[key], {held, held->byte_size()}).bytes;
  return Tensor::view(held->dtype(), held->shape(), held->data(), held);
}

Tensor WeightStore::pin(const ir::Literal& weight) {
  const ir::Type type = {weight.tensor.dtype(), weight.tensor.shape()};
  if (std::optional<Tensor> known = find(weight.key, type)) {
    if (pinned_keys_.insert(weight.key).second) pinned_.push_back({*known, weight.key});
    return *known;
  }
  Tensor own = weight.tensor;
  if (weight.file != nullptr) {
    own = allocate_constant(type);
    weight.file->check_unchanged();
    std::memcpy(const_cast<void*>(own.data()), weight.tensor.data(), own.byte_size());
    weight.file->check_unchanged();
    weight.file->release_pages(weight.tensor.data(), own.byte_size());
  }
  pinned_keys_.insert(weight.key);
  pinned_.push_back({add(weight.key, std::move(own)), weight.key});
  return pinned_.back().tensor;
}

void WeightStore::sweep() {
  std::erase_if(entries_, [&](const auto& entry) {
    return entry.second.tensor.expired() && (bytes_ -= entry.second.bytes, true);
  });
}

}  // namespace hr
