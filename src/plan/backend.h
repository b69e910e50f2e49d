// What the planner asks of a back end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/thread_pool.h"
#include "ir/reference.h"

namespace hr {

/// A back end's choice for one node. It is plain data, and means something only to that back end.
struct Kernel {
  uint16_t id = 0;
  std::vector<std::byte> params;
  /// Working memory for each thread.
  int64_t scratch_bytes = 0;
  /// A bit for each operand whose memory may also be the result's.
  uint32_t may_overwrite = 0;
};

struct Threads {
  ThreadPool& pool;
  int count;
};

struct Launch {
  const ir::Node& node;
  std::span<const ir::Operand> inputs;
  void* output;
  /// `scratch_bytes` for each thread.
  std::byte* scratch;
  Threads threads;
};

class Backend {
 public:
  virtual ~Backend() = default;

  /// Such as "avx2".
  virtual std::string_view target() const = 0;
  /// The back end's own rewrites, such as packing, which come after the standard passes.
  /// `are_shapes_final` if the model can have no others, so that a packing may be chosen by them.
  virtual ir::Program prepare(ir::Program program, bool are_shapes_final) const = 0;
  virtual Kernel compile(const ir::Program& program, const ir::Node& node, int threads) const = 0;
  /// Throws InputError if the data is bad, such as an index out of range.
  virtual void launch(const Kernel& kernel, const Launch& launch) const = 0;
  virtual std::string_view name_of(const Kernel& kernel) const = 0;
};

}  // namespace hr
