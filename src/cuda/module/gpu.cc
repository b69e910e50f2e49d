// The module's entry, and a GPU's memory and code.
#include <algorithm>
#include <memory>
#include <mutex>
#include <string>

#include "cuda/module/compiler.h"
#include "cuda/module/libraries.h"
#include "cuda/module/stream.h"

namespace hr::cuda {
namespace {

// Freed memory up to this much is kept for the next outputs, since asking the driver takes long.
constexpr uint64_t kKeptBytes = 256 << 20;

std::string mebibytes(size_t bytes) { return std::to_string(((bytes - 1) >> 20) + 1) + " MiB"; }

class Gpu final : public Driver {
 public:
  explicit Gpu(int index) : index_(index), allocations_(index) {
    const DeviceGuard guard(index_);
    HR_CHECK(cudaGetDeviceProperties(&properties_, index_));
    architecture_ = architecture_for(capability());
    // Virtual GPUs and some others have no pools.
    if (attribute(cudaDevAttrMemoryPoolsSupported) == 0) return;
    cudaMemPoolProps pool = {};
    pool.allocType = cudaMemAllocationTypePinned;
    pool.location = {cudaMemLocationTypeDevice, index_};
    HR_CHECK(cudaMemPoolCreate(&pool_, &pool));
    uint64_t kept = kKeptBytes;
    HR_CHECK(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept));
  }

  std::string target() const override {
    return std::string(properties_.name) + " (NVRTC " + compiler_version() + ", cuBLAS " + blas_version() +
           ", cuDNN " + dnn_version() + ")";
  }

  trace::Peak peak() const override {
    // Clocks are in kHz. A lane multiplies and adds in each cycle, and memory moves data twice in one.
    const int lanes = capability() <= 80 ? 64 : 128;
    const double flops = 2e3 * attribute(cudaDevAttrClockRate) * properties_.multiProcessorCount * lanes;
    const double bytes_per_second =
        2e3 * attribute(cudaDevAttrMemoryClockRate) * properties_.memoryBusWidth / 8;
    return {flops, bytes_per_second};
  }

  Handle allocate(size_t bytes) override {
    const DeviceGuard guard(index_);
    bytes = std::max<size_t>(bytes, 1);
    void* memory = nullptr;
    const cudaError_t status = pool_ != nullptr
                                   ? cudaMallocFromPoolAsync(&memory, bytes, pool_, allocations_.stream())
                                   : cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) fail_out_of_memory(bytes);
    check(status, "cudaMalloc");
    if (pool_ == nullptr)
      return {memory, [this](void* done) { release_on_gpu(index_, [&] { HR_CHECK(cudaFree(done)); }); }};
    // On the default stream, because a framework that shares the memory may still be reading it there.
    Handle owner(memory, [this](void* done) {
      release_on_gpu(index_, [&] { HR_CHECK(cudaFreeAsync(done, cudaStreamLegacy)); });
    });
    allocations_.wait();
    return owner;
  }

  Handle allocate_mapped(size_t bytes) override {
    const DeviceGuard guard(index_);
    void* memory = nullptr;
    HR_CHECK(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped));
    return {memory, [this](void* done) { release_on_gpu(index_, [&] { HR_CHECK(cudaFreeHost(done)); }); }};
  }

  std::unique_ptr<Queue> make_queue() override { return std::make_unique<StreamQueue>(index_); }

  void while_current(const std::function<void()>& action) override {
    const DeviceGuard guard(index_);
    action();
  }

  std::string compile(const std::string& source) override { return compile_for(architecture_, source); }

  Handle load(const std::string& binary, const std::string& name) override {
    const DeviceGuard guard(index_);
    cudaLibrary_t library = nullptr;
    HR_CHECK(cudaLibraryLoadData(&library, binary.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    Handle owner(library, [this](cudaLibrary_t done) {
      release_on_gpu(index_, [&] { HR_CHECK(cudaLibraryUnload(done)); });
    });
    cudaKernel_t kernel = nullptr;
    HR_CHECK(cudaLibraryGetKernel(&kernel, library, name.c_str()));
    return {owner, kernel};
  }

  Algorithms algorithms(const Problem& problem, int32_t number) override {
    const DeviceGuard guard(index_);
    const std::lock_guard lock(mutex_);
    if (const auto* gemm = std::get_if<Gemm>(&problem)) {
      if (!blas_) blas_ = open_blas();
      return blas_algorithms(blas_, *gemm, number);
    }
    return dnn_algorithms(index_, std::get<Convolution>(problem), number);
  }

 private:
  int capability() const { return 10 * properties_.major + properties_.minor; }

  int attribute(cudaDeviceAttr name) const {
    int value = 0;
    HR_CHECK(cudaDeviceGetAttribute(&value, name, index_));
    return value;
  }

  [[noreturn]] void fail_out_of_memory(size_t bytes) const {
    cudaGetLastError();
    if (pool_ != nullptr) HR_CHECK(cudaMemPoolTrimTo(pool_, 0));
    size_t free = 0;
    size_t total = 0;
    HR_CHECK(cudaMemGetInfo(&free, &total));
    throw Error("the GPU is out of memory: " + mebibytes(bytes) + " are needed, and " + mebibytes(free + 1) +
                " of " + mebibytes(total) + " are free; use smaller inputs, or unload other models");
  }

  const int index_;
  cudaDeviceProp properties_ = {};
  std::string architecture_;
  /// Null if the GPU has none.
  cudaMemPool_t pool_ = nullptr;
  StreamQueue allocations_;
  std::mutex mutex_;
  Handle blas_;
};

int count_gpus() {
  int driver = 0;
  int count = 0;
  HR_CHECK(cudaDriverGetVersion(&driver));
  if (driver == 0)
    throw Error("NVIDIA's driver is missing; install it, or start the container with its GPUs");
  if (driver / 1000 < CUDART_VERSION / 1000)
    throw Error("NVIDIA's driver is for CUDA " + std::to_string(driver / 1000) +
                "; update it to one for CUDA " + std::to_string(CUDART_VERSION / 1000));
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorNoDevice)
    throw Error("NVIDIA's driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  check(status, "cudaGetDeviceCount");
  return count;
}

}  // namespace
}  // namespace hr::cuda

extern "C" HR_API const hr::cuda::Module hr_cuda_module = {
    hr::cuda::Module::kVersion, hr::cuda::count_gpus,
    [](int index) -> hr::cuda::Driver* { return new hr::cuda::Gpu(index); },
    "the CUDA back end is untested on hardware; run `make test-gpu` before you rely on it"};
