// Convolutions through cuDNN's graph interface.
#include <cudnn_graph.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "cuda/module/libraries.h"
#include "cuda/module/stream.h"

namespace hr::cuda {

static void check(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 400> details = {};
  cudnnGetLastErrorString(details.data(), details.size());
  fail_call(call, std::string(cudnnGetErrorString(status)) + ": " + details.data());
}

namespace {

constexpr size_t kMaxAlgorithms = 10;
constexpr int64_t kMaxWorkspaceBytes = 256 << 20;
// Of the two operands and the result.
constexpr std::array<int64_t, 3> kTensorIds = {1, 2, 3};

int current_gpu() {
  int gpu = 0;
  HR_CHECK(cudaGetDevice(&gpu));
  return gpu;
}

// For one thread at a time. Handles are reused instead of destroyed, which would synchronise the whole
// GPU and so spoil another thread's capture.
Handle borrow_handle(int gpu) {
  static auto& mutex = *new std::mutex;  // Both outlive threads at exit.
  static auto& idle = *new std::map<int, std::vector<cudnnHandle_t>>;
  const std::lock_guard lock(mutex);
  cudnnHandle_t handle = nullptr;
  if (idle[gpu].empty()) {
    HR_CHECK(cudnnCreate(&handle));
  } else {
    handle = idle[gpu].back();
    idle[gpu].pop_back();
    // Its last stream is gone.
    HR_CHECK(cudnnSetStream(handle, nullptr));
  }
  return {handle, [gpu](cudnnHandle_t done) {
            const std::lock_guard idle_lock(mutex);
            idle[gpu].push_back(done);
          }};
}

class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    HR_CHECK(cudnnBackendCreateDescriptor(type, &made));
    handle_ = {made, [gpu = current_gpu()](void* done) {
                 release_on_gpu(gpu, [&] { HR_CHECK(cudnnBackendDestroyDescriptor(done)); });
               }};
  }
  cudnnBackendDescriptor_t get() const { return handle_.get(); }

  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const void* values,
                  int64_t count) {
    HR_CHECK(cudnnBackendSetAttribute(get(), name, type, count, values));
    return *this;
  }
  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return set(name, type, &value, 1);
  }
  Descriptor& set(cudnnBackendAttributeName_t name, std::span<const int64_t> numbers) {
    return set(name, CUDNN_TYPE_INT64, numbers.data(), std::ssize(numbers));
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& part) {
    parts_.push_back(part);
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, part.get());
  }

  Descriptor finish() {
    HR_CHECK(cudnnBackendFinalize(get()));
    return *this;
  }
  /// An engine has many reasons to refuse, and others may not.
  bool try_to_finish() { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }
  /// Gives the number of values.
  int64_t read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, void* values,
               int64_t room) const {
    int64_t count = 0;
    HR_CHECK(cudnnBackendGetAttribute(get(), name, type, room, &count, values));
    return count;
  }

 private:
  // Kept alive, since cuDNN does not promise to copy them.
  std::vector<Descriptor> parts_;
  Handle handle_;
};

// cuDNN lists the channels second, wherever they are in memory.
Descriptor tensor(Shape shape, int64_t id) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size() - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  for (Shape* list : {&shape, &strides}) std::rotate(list->begin() + 1, list->end() - 1, list->end());
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, int64_t{32})
      .finish();
}

Descriptor forward(const Convolution& c, const Descriptor& window) {
  return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, tensor(c.x, kTensorIds[0]))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, tensor(c.weights, kTensorIds[1]))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, tensor(c.result, kTensorIds[2]))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
      .finish();
}

Descriptor backward_to_weights(const Convolution& c, const Descriptor& window) {
  return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, tensor(c.x, kTensorIds[0]))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, tensor(c.result, kTensorIds[1]))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, tensor(c.weights, kTensorIds[2]))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, window)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, CUDNN_TYPE_FLOAT, 0.0F)
      .finish();
}

Descriptor graph_of(const Handle& dnn, const Convolution& c) {
  const Descriptor window =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, static_cast<int64_t>(c.strides.size()))
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, c.padding)
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, c.padding)
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, c.dilations)
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, c.strides)
          .finish();
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS,
           c.is_weight_gradient ? backward_to_weights(c, window) : forward(c, window))
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, dnn.get())
      .finish();
}

void add_configurations(const Descriptor& graph, cudnnBackendHeurMode_t mode, std::vector<Descriptor>& list) {
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (!heuristic.try_to_finish()) return;
  std::vector<cudnnBackendDescriptor_t> slots(
      heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0));
  if (slots.empty()) return;
  const int64_t before = std::ssize(list);
  for (cudnnBackendDescriptor_t& slot : slots) {
    list.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    slot = list.back().get();
  }
  const int64_t count = heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                       slots.data(), std::ssize(slots));
  list.erase(list.begin() + before + std::min(count, std::ssize(slots)), list.end());
}

// Fourier's and Winograd's methods are refused because they spread a NaN or a huge value outside its window.
bool is_acceptable(const Descriptor& configuration, bool may_round) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t slot = engine.get();
  configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, &slot, 1);
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes;
  const int64_t count =
      engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.data(), notes.size());
  return std::none_of(notes.begin(), notes.begin() + count, [&](cudnnBackendNumericalNote_t note) {
    const bool rounds = note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE ||
                        note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
                        note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION;
    return (rounds && !may_round) || note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           note == CUDNN_NUMERICAL_NOTE_FFT || note == CUDNN_NUMERICAL_NOTE_WINOGRAD;
  });
}

class DnnAlgorithm final : public Algorithm {
 public:
  DnnAlgorithm(int32_t number, int64_t workspace_bytes, Descriptor graph, Descriptor plan)
      : Algorithm(number, workspace_bytes), graph_(std::move(graph)), plan_(std::move(plan)) {}

  void enqueue(Queue& queue, const Operands& operands) const override {
    auto& stream = static_cast<StreamQueue&>(queue);
    const DeviceGuard guard(stream.gpu());
    if (!stream.dnn) stream.dnn = borrow_handle(stream.gpu());
    auto* const dnn = static_cast<cudnnHandle_t>(stream.dnn.get());
    HR_CHECK(cudnnSetStream(dnn, stream.stream()));
    const std::array<void*, 3> pointers = {operands.a, operands.b, operands.result};
    const Descriptor pack =
        Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
            .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers.data(), 3)
            .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, kTensorIds)
            .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, operands.workspace)
            .finish();
    // Not every engine lets threads share a plan.
    const std::lock_guard lock(mutex_);
    HR_CHECK(cudnnBackendExecute(dnn, plan_.get(), pack.get()));
  }

 private:
  Descriptor graph_;
  Descriptor plan_;
  mutable std::mutex mutex_;
};

}  // namespace

std::string dnn_version() { return std::to_string(cudnnGetVersion()); }

Algorithms dnn_algorithms(int gpu, const Convolution& convolution, int32_t number) {
  const Handle dnn = borrow_handle(gpu);
  const Descriptor graph = graph_of(dnn, convolution);
  std::vector<Descriptor> configurations;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK})
    add_configurations(graph, mode, configurations);
  Algorithms algorithms;
  for (int32_t i = 0; i < std::ssize(configurations) && algorithms.size() < kMaxAlgorithms; ++i) {
    if (number != Driver::kEveryAlgorithm && number != i) continue;
    if (!is_acceptable(configurations[i], convolution.may_round)) continue;
    Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, dnn.get())
        .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configurations[i]);
    if (!plan.try_to_finish()) continue;
    int64_t bytes = 0;
    plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &bytes, 1);
    if (bytes <= kMaxWorkspaceBytes)
      algorithms.push_back(std::make_shared<DnnAlgorithm>(i, bytes, graph, plan));
  }
  return algorithms;
}

}  // namespace hr::cuda
