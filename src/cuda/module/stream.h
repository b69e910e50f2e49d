#pragma once

#include <vector>

#include "cuda/driver.h"
#include "cuda/module/context.h"

namespace hr::cuda {

class StreamQueue final : public Queue {
 public:
  explicit StreamQueue(int gpu);
  ~StreamQueue() override;

  void launch(const Handle& function, const KernelCall& call) override;
  void copy(void* to, const void* from, size_t bytes) override;
  void clear(void* memory, size_t bytes) override;
  void follow_default_stream() override;
  void wait() override;
  Handle capture(const std::function<void()>& enqueue) override;
  void replay(const Handle& graph) override;
  void record_event() override;
  std::vector<int64_t> take_event_times() override;

  int gpu() const { return gpu_; }
  cudaStream_t stream() const { return stream_; }
  /// cuDNN's handle for this stream, once a convolution has needed one.
  Handle dnn;

 private:
  const int gpu_;
  cudaStream_t stream_ = nullptr;
  cudaEvent_t default_stream_event_ = nullptr;
  std::vector<cudaEvent_t> events_;
  size_t events_used_ = 0;
  std::vector<std::byte> arguments_;
};

}  // namespace hr::cuda
