// What the recorder holds: events, and descriptions of what they are about.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "headrace/tensor.h"

namespace hr::trace {

/// Nanoseconds on the steady clock.
using Time = int64_t;
/// Names a Description: the recording's number in the high half, and the description's, from 1, in the low.
/// 0 is none.
using Subject = uint64_t;

/// Events are plain numbers, so that recording one is cheap. The comment beside each kind says what its
/// fields hold, as "subject; index; a, b, c", with "-" for one that is not used.
enum class Kind : uint8_t {
  kCall,         // a model's name, if any
  kRun,          // a model's name
  kCompile,      // shapes; -; the model's subject
  kCacheLookup,  // shapes; -; the model's subject, whether it hit
  kLaunch,       // -; the stream; the task
  kStreamTask,   // the same, and when it was launched
  kKernel,       // a plan; the step; whether this is the plan's first run
  kShare,        // another thread's part of a kernel: a plan; the step; the kernel's start
  kCounters,     // a plan; the step; cycles, cache requests, cache misses. It starts when its kernel does
  kNodeCall,     // a flow; the node; the id, the size of the batch, the time spent copying or -1
  kMember,       // the same call, for each further member of a batch: a flow; the node; the id
  kBlocked,      // a generator's wait for room: a flow; the node
  kQueueWait,    // a flow; the queue; the id, the depth after it came, the depth after it left
  kFeed,         // a flow; -; the id, whether an event loop submits it
  kFetch,        // a flow; -; the id, or 0 if there was no result
  kSource,       // a map's call of its source: a flow
  kRange,        // the user's name
  kTransfer,     // to or from a worker: a flow; the node; the first id, the messages, the bytes
  kAllReduce,    // -; the bucket; -, the ranks, the bytes
  kRequest,      // a server's request, from its first byte to its answer: a flow; -; the id, the status
  kCoding,       // decoding such a request, or encoding its answer: a flow; -; the id
};

struct Event {
  Kind kind;
  int32_t index = 0;
  /// A literal.
  const char* name = "";
  Subject subject = 0;
  int64_t a = 0;
  int64_t b = 0;
  int64_t c = 0;
  Time start = 0;
  Time end = 0;

  Time duration() const { return end - start; }
};

/// What a processor can do at best.
struct Peak {
  double flops_per_second, bytes_per_second;
};

struct StepInfo {
  struct Operand {
    DType dtype;
    Shape shape;
    const char* format;
    bool is_weight;
    int64_t bytes;
  };
  /// Of the source nodes behind it.
  std::vector<std::string> names;
  std::string type, kernel;
  /// Both are empty for an operator that runs between plans.
  std::vector<Operand> inputs, outputs;
  bool is_product = false;
  int64_t flops = 0;
  int64_t bytes = 0;
  int64_t scratch_bytes = 0;
  /// Of the device that it runs on, unless that is the CPU.
  std::optional<Peak> device_peak = {};
  enum Phase : uint8_t { kForward, kBackward, kUpdate };
  Phase phase = kForward;
};

struct PlanInfo {
  Subject model;
  int threads;
  bool has_fixed_shapes;
  std::vector<StepInfo> steps;
};

struct FlowInfo {
  static constexpr int kCaller = -1;
  struct Node {
    std::string name, task;
    int replicas;
    bool is_function, is_model, batches, is_placed;
  };
  struct Queue {
    std::string name;
    int writer, reader;
    int64_t capacity;
  };
  std::vector<Node> nodes;
  std::vector<Queue> queues;
};

using Description = std::variant<std::string, PlanInfo, FlowInfo>;

/// One thread's events, in the order in which they ended.
struct Lane {
  int thread;
  std::string name;
  std::vector<Event> events;
};

struct Recording {
  Time start = 0;
  /// It ends early if it became full.
  Time end = 0;
  std::vector<Lane> lanes;
  std::vector<Description> descriptions;
  int64_t lost = 0;
  int cores_touched = 0;
  /// Its events went to another process, which writes the profile.
  bool was_forwarded = false;

  static uint32_t number_of(Subject subject) { return static_cast<uint32_t>(subject); }
  template <class T>
  const T& about(Subject subject) const {
    return std::get<T>(descriptions[number_of(subject) - 1]);
  }
};

}  // namespace hr::trace
