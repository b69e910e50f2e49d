#include "compat/acl/memory.h"

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "base/memory.h"
#include "compat/acl/streams.h"
#include "compat/common/status.h"
#include "engine/task_queue.h"

namespace hr::compat {
namespace {

struct Block {
  std::shared_ptr<std::byte> memory;
  size_t size;
  BlockKind kind;
};

struct BlockTable {
  std::mutex mutex;
  /// By address.
  std::map<const void*, Block> blocks;
};

BlockTable& block_table() {
  static auto& table = *new BlockTable;  // Outlives threads at exit.
  return table;
}

std::shared_ptr<std::byte> remove_block(void* address, BlockKind kind) {
  BlockTable& table = block_table();
  const std::lock_guard lock(table.mutex);
  const auto found = table.blocks.find(address);
  if (found == table.blocks.end() || found->second.kind != kind)
    fail<InputError>("the address did not come from ",
                     kind == BlockKind::kHost ? "aclrtMallocHost" : "aclrtMalloc", ", or has been freed");
  return table.blocks.extract(found).mapped().memory;
}

}  // namespace

void* allocate_block(size_t size, BlockKind kind) {
  if (size == 0) fail<InputError>("the size is 0");
  std::shared_ptr<std::byte> memory;
  try {
    memory = allocate(size);
  } catch (const Error& error) {
    fail_with_status(ACL_ERROR_BAD_ALLOC, error.what());
  }
  BlockTable& table = block_table();
  const std::lock_guard lock(table.mutex);
  table.blocks[memory.get()] = {memory, size, kind};
  return memory.get();
}

void free_block(void* address, BlockKind kind) {
  const std::shared_ptr<std::byte> memory = remove_block(address, kind);
  for (const Stream& stream : live_streams()) {
    if (TaskQueue::of(stream).is_idle()) continue;
    if (TaskQueue::is_on_a_stream() || !is_used_by_this_thread(stream)) {
      // A stream's own work cannot wait for the streams, and threads with a stream each should not hold each
      // other up. So the stream keeps the memory alive instead.
      stream.enqueue([memory] {});
    } else {
      stream.record().synchronize();
    }
  }
}

size_t bytes_left_at(const void* address) {
  BlockTable& table = block_table();
  const std::lock_guard lock(table.mutex);
  const auto next = table.blocks.upper_bound(address);
  if (next == table.blocks.begin()) return SIZE_MAX;
  const Block& block = std::prev(next)->second;
  const size_t offset =
      reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(block.memory.get());
  return offset < block.size ? block.size - offset : SIZE_MAX;
}

}  // namespace hr::compat
