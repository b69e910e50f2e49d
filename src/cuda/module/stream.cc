#include "cuda/module/stream.h"

#include <cstring>

namespace hr::cuda {

// A stream that blocks on the default one could not be captured while other code uses that.
StreamQueue::StreamQueue(int gpu) : gpu_(gpu) {
  const DeviceGuard guard(gpu_);
  HR_CHECK(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
}

StreamQueue::~StreamQueue() {
  release_on_gpu(gpu_, [&] {
    for (cudaEvent_t event : events_) HR_CHECK(cudaEventDestroy(event));
    if (default_stream_event_ != nullptr) HR_CHECK(cudaEventDestroy(default_stream_event_));
    HR_CHECK(cudaStreamDestroy(stream_));
  });
}

void StreamQueue::launch(const Handle& function, const KernelCall& call) {
  const DeviceGuard guard(gpu_);
  // With room for the struct's padding, which CUDA copies too.
  arguments_.resize(call.pointers.size_bytes() + call.numbers.size_bytes() + sizeof(void*));
  std::memcpy(arguments_.data(), call.pointers.data(), call.pointers.size_bytes());
  std::memcpy(&arguments_[call.pointers.size_bytes()], call.numbers.data(), call.numbers.size_bytes());
  void* arguments = arguments_.data();
  HR_CHECK(
      cudaLaunchKernel(function.get(), {call.blocks, 1, 1}, {call.threads, 1, 1}, &arguments, 0, stream_));
}

void StreamQueue::copy(void* to, const void* from, size_t bytes) {
  const DeviceGuard guard(gpu_);
  HR_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
}

void StreamQueue::clear(void* memory, size_t bytes) {
  const DeviceGuard guard(gpu_);
  HR_CHECK(cudaMemsetAsync(memory, 0, bytes, stream_));
}

void StreamQueue::follow_default_stream() {
  const DeviceGuard guard(gpu_);
  if (default_stream_event_ == nullptr)
    HR_CHECK(cudaEventCreateWithFlags(&default_stream_event_, cudaEventDisableTiming));
  HR_CHECK(cudaEventRecord(default_stream_event_, cudaStreamLegacy));
  HR_CHECK(cudaStreamWaitEvent(stream_, default_stream_event_, 0));
}

void StreamQueue::wait() {
  const DeviceGuard guard(gpu_);
  HR_CHECK(cudaStreamSynchronize(stream_));
}

Handle StreamQueue::capture(const std::function<void()>& enqueue) {
  const DeviceGuard guard(gpu_);
  HR_CHECK(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed));
  const auto end_capture = [&] {
    cudaGraph_t graph = nullptr;
    HR_CHECK(cudaStreamEndCapture(stream_, &graph));
    return std::shared_ptr<CUgraph_st>(
        graph, [&](cudaGraph_t done) { release_on_gpu(gpu_, [&] { HR_CHECK(cudaGraphDestroy(done)); }); });
  };
  try {
    enqueue();
  } catch (...) {
    // Ending a spoiled capture fails too, for the reason that is already on its way.
    try {
      end_capture();
    } catch (const Error&) {
    }
    throw;
  }
  cudaGraphExec_t executable = nullptr;
  HR_CHECK(cudaGraphInstantiate(&executable, end_capture().get(), 0));
  return {executable, [gpu = gpu_](cudaGraphExec_t done) {
            release_on_gpu(gpu, [&] { HR_CHECK(cudaGraphExecDestroy(done)); });
          }};
}

void StreamQueue::replay(const Handle& graph) {
  const DeviceGuard guard(gpu_);
  HR_CHECK(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph.get()), stream_));
}

void StreamQueue::record_event() {
  const DeviceGuard guard(gpu_);
  if (events_used_ == events_.size()) {
    cudaEvent_t event = nullptr;
    HR_CHECK(cudaEventCreate(&event));
    events_.push_back(event);
  }
  HR_CHECK(cudaEventRecord(events_[events_used_], stream_));
  ++events_used_;
}

std::vector<int64_t> StreamQueue::take_event_times() {
  const DeviceGuard guard(gpu_);
  std::vector<int64_t> times(events_used_);
  events_used_ = 0;
  // From each to the next, because a float of milliseconds has too few digits for a long run.
  for (size_t i = 1; i < times.size(); ++i) {
    float milliseconds = 0;
    HR_CHECK(cudaEventElapsedTime(&milliseconds, events_[i - 1], events_[i]));
    times[i] = times[i - 1] + static_cast<int64_t>(milliseconds * 1e6);
  }
  return times;
}

}  // namespace hr::cuda
