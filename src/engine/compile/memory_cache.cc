#include "engine/compile/memory_cache.h"

#include <mutex>

namespace hr {

// A plan depends on the type and the shape of each tensor, and on the contents of those that are compiled in.
static void add_to_key(Hasher& hasher, const lower::Entry::Input& declared, DatumRef input) {
  const Tensor* tensor = input.tensor();
  if (tensor == nullptr) {
    hasher.add(~declared.value);
    hasher.add(input.sequence() != nullptr);
    return;
  }
  hasher.add(declared.value);
  hasher.add(declared.by_value);
  hasher.add(tensor->dtype());
  hasher.add(tensor->shape());
  if (declared.by_value) hasher.add_bytes(tensor->data(), tensor->byte_size());
}

template <class Input>
MemoryCache::Lookup MemoryCache::find(const lower::Entry& entry, std::span<const Input> inputs) {
  const std::lock_guard lock(mutex_);
  hasher_.add(entry.block);
  hasher_.add(entry.place);
  for (size_t i = 0; i < inputs.size(); ++i) add_to_key(hasher_, entry.inputs[i], DatumRef(inputs[i]));
  const StageKey key = {{entry.block, entry.place}, hasher_.finish()};
  return {key, lrus_[key.start].find(key.digest)};
}

template MemoryCache::Lookup MemoryCache::find(const lower::Entry&, std::span<const Datum>);
template MemoryCache::Lookup MemoryCache::find(const lower::Entry&, std::span<const DatumRef>);

StagePointer MemoryCache::find(const StageKey& key) {
  const std::lock_guard lock(mutex_);
  return lrus_[key.start].find(key.digest);
}

bool MemoryCache::add(const StageKey& key, StagePointer stage) {
  const std::lock_guard lock(mutex_);
  return lrus_[key.start].add(key.digest, std::move(stage));
}

std::vector<StagePointer> MemoryCache::first_stages() {
  const std::lock_guard lock(mutex_);
  return lrus_[{0, 0}].stages();
}

void MemoryCache::clear() {
  const std::lock_guard lock(mutex_);
  lrus_.clear();
}

}  // namespace hr
