// What the planner asks of a back end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/device_memory.h"
#include "base/thread_pool.h"
#include "ir/reference.h"

namespace hr {

struct Plan;

/// Describes the source node that an IR node's `origin` stands for.
using Labels = std::function<std::string(int32_t origin)>;
using NodeFilter = std::function<bool(const ir::Program& program, const ir::Node& node)>;
inline bool every_node(const ir::Program&, const ir::Node&) { return true; }

/// A back end's choice for one node. It is plain data, and means something only to that back end.
struct Kernel {
  uint16_t id = 0;
  std::vector<std::byte> params;
  /// Working memory for each thread, or for the device.
  int64_t scratch_bytes = 0;
  /// A bit for each operand whose memory may also be the result's.
  uint32_t may_overwrite = 0;
  /// Whether its result is on the device. Unless it is a transfer, its operands and its work are there too.
  bool on_device = false;
};

/// For `Kernel::may_overwrite`: a product may write over its residual.
inline uint32_t residual_bit(const ir::Epilogue& epilogue) {
  return epilogue.residual ? 1U << epilogue.residual_operand() : 0;
}

struct Threads {
  ThreadPool& pool;
  int count;
};

/// What a kernel is called with.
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

  /// What its plans are made for, such as "avx2".
  virtual std::string_view target() const = 0;
  /// The back end's own rewrites, such as packing, which come after the standard passes.
  /// `are_shapes_final` says that the model can have no other shapes, so a packing may be chosen for these.
  /// Only the nodes that `is_own` accepts are rewritten.
  virtual ir::Program prepare(ir::Program program, bool are_shapes_final, const NodeFilter& is_own) const = 0;
  virtual Kernel compile(const ir::Program& program, const ir::Node& node, int threads) const = 0;
  /// Throws InputError if the data is bad, such as an index out of range.
  virtual void launch(const Kernel& kernel, const Launch& launch) const = 0;
  virtual std::string_view name_of(const Kernel& kernel) const = 0;

  // The rest matters to a back end with a device.

  /// The target without the user's placement.
  virtual std::string_view hardware() const { return target(); }
  /// What runs the steps that the device does not, and folds constants.
  virtual const Backend& host() const { return *this; }
  virtual DeviceMemory* device() const { return nullptr; }
  virtual std::optional<trace::Peak> device_peak() const { return std::nullopt; }
  /// Adds the transfers to a folded program.
  virtual ir::Program place(ir::Program program) const { return program; }
  /// Sets `plan.loaded`. It is called once in each process, and not by two threads at once.
  virtual void load(Plan&, const Labels&) const {}
  /// The only side that can take the node or that the user allows, if there is only one.
  virtual ir::Side forced_side(const ir::Program&, const ir::Node&) const { return ir::Side::kHost; }
  /// Empty if the node runs on the device, or if there is none.
  virtual std::string_view why_on_host(const ir::Program&, const ir::Node&) const { return ""; }
};

}  // namespace hr
