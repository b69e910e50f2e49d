#include "cuda/module/stream.h"

#include <cstring>
#include <utility>

namespace hr::cuda {

// A stream that blocks on the default one could not be captured while other code uses that.
StreamQueue::StreamQueue(int gpu) : gpu_(gpu) {
  const OnGpu on(gpu_);
  HR_CHECK(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
}

StreamQueue::~StreamQueue() {
  releasing(gpu_, [&] {
    for (cudaEvent_t event : marks_) HR_CHECK(cudaEventDestroy(event));
    if (handover_ != nullptr) HR_CHECK(cudaEventDestroy(handover_));
    HR_CHECK(cudaStreamDestroy(stream_));
  });
}

void StreamQueue::launch(const Handle& function, const Call& call) {
  const OnGpu on(gpu_);
  // With room for the struct's padding, which CUDA copies too.
  arguments_.resize(call.pointers.size_bytes() + call.numbers.size_bytes() + sizeof(void*));
  std::memcpy(arguments_.data(), call.pointers.data(), call.pointers.size_bytes());
  std::memcpy(&arguments_[call.pointers.size_bytes()], call.numbers.data(), call.numbers.size_bytes());
  void* arguments = arguments_.data();
  HR_CHECK(
      cudaLaunchKernel(function.get(), {call.blocks, 1, 1}, {call.threads, 1, 1}, &arguments, 0, stream_));
}

void StreamQueue::copy(void* to, const void* from, size_t bytes) {
  const OnGpu on(gpu_);
  HR_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
}

void StreamQueue::clear(void* memory, size_t bytes) {
  const OnGpu on(gpu_);
  HR_CHECK(cudaMemsetAsync(memory, 0, bytes, stream_));
}

void StreamQueue::follow_default_stream() {
  const OnGpu on(gpu_);
  if (handover_ == nullptr) HR_CHECK(cudaEventCreateWithFlags(&handover_, cudaEventDisableTiming));
  HR_CHECK(cudaEventRecord(handover_, cudaStreamLegacy));
  HR_CHECK(cudaStreamWaitEvent(stream_, handover_, 0));
}

void StreamQueue::wait() {
  const OnGpu on(gpu_);
  HR_CHECK(cudaStreamSynchronize(stream_));
}

Handle StreamQueue::capture(const std::function<void()>& enqueue) {
  const OnGpu on(gpu_);
  HR_CHECK(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed));
  const auto end = [&] {
    cudaGraph_t graph = nullptr;
    HR_CHECK(cudaStreamEndCapture(stream_, &graph));
    return std::shared_ptr<CUgraph_st>(
        graph, [&](cudaGraph_t done) { releasing(gpu_, [&] { HR_CHECK(cudaGraphDestroy(done)); }); });
  };
  try {
    enqueue();
  } catch (...) {
    // Ending a spoiled capture fails too, for the reason that is already on its way.
    try {
      end();
    } catch (const Error&) {
    }
    throw;
  }
  cudaGraphExec_t executable = nullptr;
  HR_CHECK(cudaGraphInstantiate(&executable, end().get(), 0));
  return {executable, [gpu = gpu_](cudaGraphExec_t done) {
            releasing(gpu, [&] { HR_CHECK(cudaGraphExecDestroy(done)); });
          }};
}

void StreamQueue::replay(const Handle& graph) {
  const OnGpu on(gpu_);
  HR_CHECK(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph.get()), stream_));
}

void StreamQueue::mark() {
  const OnGpu on(gpu_);
  if (marks_used_ == marks_.size()) {
    cudaEvent_t event = nullptr;
    HR_CHECK(cudaEventCreate(&event));
    marks_.push_back(event);
  }
  HR_CHECK(cudaEventRecord(marks_[marks_used_], stream_));
  ++marks_used_;
}

std::vector<int64_t> StreamQueue::take_marks() {
  const OnGpu on(gpu_);
  std::vector<int64_t> times(std::exchange(marks_used_, 0));
  // From each to the next, because a float of milliseconds has too few digits for a long run.
  for (size_t i = 1; i < times.size(); ++i) {
    float milliseconds = 0;
    HR_CHECK(cudaEventElapsedTime(&milliseconds, marks_[i - 1], marks_[i]));
    times[i] = times[i - 1] + static_cast<int64_t>(milliseconds * 1e6);
  }
  return times;
}

}  // namespace hr::cuda
