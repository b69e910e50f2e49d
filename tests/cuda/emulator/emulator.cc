#include "cuda/emulator/emulator.h"

#include <atomic>
#include <chrono>
#include <cstring>
#include <utility>

#include "base/memory.h"
#include "headrace/error.h"

namespace hr::cuda {
namespace {

// No address with this bit can be read.
constexpr uintptr_t kDeviceBit = uintptr_t{1} << 52;
constexpr size_t kMemoryBytes = size_t{1} << 30;

void* without_device_bit(const void* address) {
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) & ~kDeviceBit);
}

using Works = std::vector<std::function<void()>>;

class HostQueue final : public DeferringQueue {
 public:
  void defer(std::function<void()> work) override { pending_.push_back(std::move(work)); }

  void launch(const Handle& function, const KernelCall& call) override {
    std::vector<void*> arguments(call.pointers.size() + call.numbers.size());
    for (size_t i = 0; i < call.pointers.size(); ++i) {
      void* const pointer = call.pointers[i];
      arguments[i] = pointer == nullptr || is_mapped(pointer) ? pointer : host_address(pointer);
    }
    std::memcpy(&arguments[call.pointers.size()], call.numbers.data(), call.numbers.size_bytes());
    defer([=] { run_on_host(function, call.blocks, call.threads, arguments.data()); });
  }

  void copy(void* to, const void* from, size_t bytes) override {
    defer([=] { std::memcpy(without_device_bit(to), without_device_bit(from), bytes); });
  }
  void clear(void* memory, size_t bytes) override {
    defer([=] { std::memset(host_address(memory), 0, bytes); });
  }
  void follow_default_stream() override {}
  void wait() override {
    for (const std::function<void()>& work : std::exchange(pending_, {})) work();
  }

  Handle capture(const std::function<void()>& enqueue) override {
    Works earlier = std::exchange(pending_, {});
    enqueue();
    return std::make_shared<Works>(std::exchange(pending_, std::move(earlier)));
  }
  void replay(const Handle& graph) override {
    for (const std::function<void()>& work : *static_cast<Works*>(graph.get())) defer(work);
  }

  void record_event() override {
    defer([this] { events_.push_back(std::chrono::steady_clock::now().time_since_epoch().count()); });
  }
  std::vector<int64_t> take_event_times() override {
    for (size_t i = events_.size(); i-- > 0;) events_[i] -= events_[0];
    return std::exchange(events_, {});
  }

  /// Mapped memory starts at an odd multiple of this, which tells it from a tensor on the host.
  static constexpr uintptr_t kMappedSkew = 8;
  static bool is_mapped(void* pointer) { return reinterpret_cast<uintptr_t>(pointer) % 16 == kMappedSkew; }

 private:
  Works pending_;
  std::vector<int64_t> events_;
};

thread_local int current_gpu = 0;

class Emulator final : public Driver {
 public:
  explicit Emulator(int index) : index_(index) {}

  std::string target() const override { return "emulated GPU"; }
  trace::Peak peak() const override { return {1e10, 1e10}; }

  // It starts full of NaNs, so that reading what was never written shows.
  Handle allocate(size_t bytes) override {
    if (used_ + bytes > kMemoryBytes) throw Error("the GPU is out of memory");
    used_ += bytes;
    void* memory = std::memset(operator new (bytes, std::align_val_t{kDeviceAlignment}), 0xFF, bytes);
    return {static_cast<char*>(memory) + kDeviceBit, [this, memory, bytes](void*) {
              operator delete (memory, std::align_val_t{kDeviceAlignment});
              used_ -= bytes;
            }};
  }
  Handle allocate_mapped(size_t bytes) override {
    const std::shared_ptr<char[]> memory(new char[bytes + HostQueue::kMappedSkew]);
    return {memory, memory.get() + HostQueue::kMappedSkew};
  }
  std::unique_ptr<Queue> make_queue() override { return std::make_unique<HostQueue>(); }
  void while_current(const std::function<void()>& action) override {
    const int before = std::exchange(current_gpu, index_);
    action();
    current_gpu = before;
  }

  std::string compile(const std::string& source) override { return compile_for_host(source); }
  Handle load(const std::string& binary, const std::string&) override { return load_on_host(binary); }
  Algorithms algorithms(const Problem& problem, int32_t number) override {
    return plain_algorithms(problem, number);
  }

 private:
  const int index_;
  std::atomic<size_t> used_ = 0;
};

}  // namespace

void* host_address(const void* device_address) {
  if (without_device_bit(device_address) == device_address)
    throw Error("the GPU was given an address on the host");
  return without_device_bit(device_address);
}

}  // namespace hr::cuda

extern "C" HR_API const hr::cuda::Module hr_cuda_module = {
    hr::cuda::Module::kVersion, [] { return 2; },
    [](int index) -> hr::cuda::Driver* { return new hr::cuda::Emulator(index); }};

/// Stands for cudaGetDevice.
extern "C" HR_API int emulated_current_gpu() { return hr::cuda::current_gpu; }
