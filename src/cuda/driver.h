// All that the back end asks of CUDA. A module supplies it, so that the library itself needs no CUDA.
// Everything here throws Error, and may be called from any thread.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/trace_events.h"
#include "headrace/tensor.h"

namespace hr::cuda {

/// Something that only the driver can look into.
using Handle = std::shared_ptr<void>;

/// A generated kernel takes one struct: its pointers, and then its numbers.
struct KernelCall {
  uint32_t blocks;
  uint32_t threads;
  std::span<void* const> pointers;
  std::span<const int32_t> numbers;
};

/// One stream's work, for one thread at a time. Calls return before the work is done.
class Queue {
 public:
  virtual ~Queue() = default;

  virtual void launch(const Handle& function, const KernelCall& call) = 0;
  /// Either side may be on the host.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  virtual void clear(void* memory, size_t bytes) = 0;
  /// Later work waits for what the process has put on CUDA's default stream.
  virtual void follow_default_stream() = 0;
  virtual void wait() = 0;

  /// Records what `enqueue` launches as a graph, instead of running it.
  virtual Handle capture(const std::function<void()>& enqueue) = 0;
  virtual void replay(const Handle& graph) = 0;

  /// Records an event, which notes when the work so far ends.
  virtual void record_event() = 0;
  /// After `wait`: the nanoseconds from the first event to each. It drops the events.
  virtual std::vector<int64_t> take_event_times() = 0;
};

/// result = a b + bias + residual in float32, on a batch of row-major matrices. It has no ReLU, because
/// cuBLAS does not promise that its own passes a NaN on.
struct Gemm {
  int64_t batch = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  /// Otherwise they are float32.
  bool has_bf16_factors = false;
  bool bias = false;
  bool residual = false;
  /// Whether a is stored as [depth, rows].
  bool is_a_transposed = false;
  auto operator<=>(const Gemm&) const = default;
};

/// A float32 convolution over two or three axes. All three tensors are channels-last, and the weights
/// have the filters first.
struct Convolution {
  Shape x;
  Shape weights;
  Shape result;
  Shape strides;
  Shape dilations;
  Shape padding;
  /// Whether tensor cores may round the factors.
  bool may_round = false;
  /// It goes backward, from x and the gradient of the result to that of the weights.
  bool is_weight_gradient = false;
  auto operator<=>(const Convolution&) const = default;
};

using Problem = std::variant<Gemm, Convolution>;

/// One of the ways in which cuBLAS or cuDNN can solve a Problem.
class Algorithm {
 public:
  struct Operands {
    void* a = nullptr;
    void* b = nullptr;
    void* bias = nullptr;
    void* residual = nullptr;
    void* result = nullptr;
    void* workspace = nullptr;
  };
  Algorithm(int32_t number, int64_t workspace_bytes) : number(number), workspace_bytes(workspace_bytes) {}
  virtual ~Algorithm() = default;
  virtual void enqueue(Queue& queue, const Operands& operands) const = 0;

  /// Its place in the library's list, which is the same wherever `Driver::target` is.
  const int32_t number;
  const int64_t workspace_bytes;
};
using Algorithms = std::vector<std::shared_ptr<const Algorithm>>;

/// One GPU. It is never destroyed.
class Driver {
 public:
  static constexpr int32_t kEveryAlgorithm = -1;

  /// The GPU's model and the libraries' versions.
  virtual std::string target() const = 0;
  /// From its clocks, in float32.
  virtual trace::Peak peak() const = 0;

  /// Freeing the memory waits for no Queue, only for CUDA's default stream.
  virtual Handle allocate(size_t bytes) = 0;
  /// Host memory that kernels can write.
  virtual Handle allocate_mapped(size_t bytes) = 0;
  virtual std::unique_ptr<Queue> make_queue() = 0;

  /// Calls `action` with this GPU as the thread's current one.
  virtual void while_current(const std::function<void()>& action) = 0;

  /// From source text to what `load` takes.
  virtual std::string compile(const std::string& source) = 0;
  virtual Handle load(const std::string& binary, const std::string& name) = 0;
  /// The most promising first, or only the one with this number.
  virtual Algorithms algorithms(const Problem& problem, int32_t number) = 0;

 protected:
  ~Driver() = default;
};

/// What the module exports as `hr_cuda_module`.
struct Module {
  static constexpr int kVersion = 3;
  int version;
  /// Above 0, or else it throws what is missing.
  int (*count_gpus)();
  Driver* (*open)(int index);
  /// Logged when a GPU is opened, unless it is null.
  const char* caution = nullptr;
};

}  // namespace hr::cuda
