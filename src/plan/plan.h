#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plan/backend.h"

namespace hr {

class DeviceRunner;

/// Where a value lives during a run.
struct Place {
  enum Kind : uint8_t { kInput, kConstant, kOutput, kArena, kDeviceArena };
  Kind kind = kArena;
  /// The input's, constant node's or output's index, or an offset into an arena.
  int64_t at = 0;
};

struct Step {
  ir::Value value;
  Kernel kernel;
  /// Before it starts, all that was put on the device's queue must have ended.
  bool waits_for_device = false;
};

/// Chains of steps that do not depend on each other. They run at the same time, each on one thread.
struct Wave {
  /// The index of the first step of each chain, and then the end of the last chain.
  std::vector<int32_t> borders;
};

/// Which step runs when.
struct Ordering {
  enum Kind : uint8_t { kLinear, kDataflow, kParallel };
  Kind executor = kLinear;
  /// The time of a step on one thread, or on the device. It is estimated where this is absent or gives
  /// nothing.
  std::function<std::optional<double>(const ir::Program&, const Step&)> microseconds_of = {};
};

struct ArenaLayout {
  int64_t scratch_offset = 0;
  /// The whole arena, with the scratch memory at its end.
  int64_t bytes = 0;
};

/// What loading a plan on a device took long to make or find out, so that the compile cache keeps it too.
struct DeviceCode {
  std::vector<std::string> binaries;
  std::vector<int32_t> algorithms;
};

/// A plan's code and constants on a device, in this process.
class DevicePlan {
 public:
  virtual ~DevicePlan() = default;
  virtual std::unique_ptr<DeviceRunner> make_runner() const = 0;
  /// With what the device's libraries need to work in.
  virtual int64_t arena_bytes() const = 0;
};

/// How to run one program. It is immutable, so any number of runs can share it.
struct Plan {
  ir::Program program;
  /// For each node.
  std::vector<Place> places;
  /// Reshapes have no step: they share their operand's place.
  std::vector<Step> steps;
  /// In order. Any other step runs alone, and has all the threads.
  std::vector<Wave> waves;
  int32_t threads = 1;
  ArenaLayout arena;
  ArenaLayout device_arena;
  /// The largest number of operands that a step has.
  size_t most_operands = 0;
  DeviceCode device_code;
  /// Null without a device.
  std::shared_ptr<const DevicePlan> loaded;

  /// On the host and on the device.
  int64_t arena_bytes() const { return arena.bytes + (loaded ? loaded->arena_bytes() : 0); }
};

/// `program` must have no dead nodes, and no constants in mapped files.
Plan make_plan(ir::Program program, const Backend& backend, int threads, const Ordering& ordering = {});

std::string to_text(const Plan& plan, const Backend& backend);

}  // namespace hr
