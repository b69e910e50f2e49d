// cuBLAS takes matrices by columns, so it is asked for the transposed result: b' a'.
#include <cublasLt.h>

#include "cuda/module/libraries.h"
#include "cuda/module/stream.h"

namespace hr::cuda {

static void check(cublasStatus_t status, const char* call) {
  if (status != CUBLAS_STATUS_SUCCESS) fail_call(call, cublasLtGetStatusString(status));
}

namespace {

constexpr int kMostRoutines = 12;
constexpr uint64_t kMostWorkspaceBytes = 32 << 20;

cublasLtMatrixLayoutOpaque_t layout(cudaDataType type, int64_t batch, int64_t rows, int64_t columns) {
  cublasLtMatrixLayoutOpaque_t made;
  HR_CHECK(cublasLtMatrixLayoutInit(&made, type, columns, rows, columns));
  const auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
    HR_CHECK(cublasLtMatrixLayoutSetAttribute(&made, name, &value, sizeof(value)));
  };
  if (batch > 1) {
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batch));
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, rows * columns);
  }
  return made;
}

// Plain data, so each call can set its own bias in a copy.
struct Descriptors {
  explicit Descriptors(const Product& p) {
    const cudaDataType factors = p.factors == DType::kFloat32 ? CUDA_R_32F : CUDA_R_16BF;
    a = p.is_a_transposed ? layout(factors, p.batch, p.depth, p.rows)
                          : layout(factors, p.batch, p.rows, p.depth);
    b = layout(factors, p.batch, p.depth, p.columns);
    result = layout(CUDA_R_32F, p.batch, p.rows, p.columns);
    HR_CHECK(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    if (p.is_a_transposed) set(CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_T);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, p.bias
                                           ? (p.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS)
                                           : (p.relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT));
  }
  template <class T>
  void set(cublasLtMatmulDescAttributes_t name, T value) {
    HR_CHECK(cublasLtMatmulDescSetAttribute(&operation, name, &value, sizeof(value)));
  }

  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t a, b, result;
};

class BlasRoutine final : public Routine {
 public:
  BlasRoutine(int32_t number, Handle blas, const Descriptors& descriptors,
              const cublasLtMatmulHeuristicResult_t& found)
      : Routine(number, static_cast<int64_t>(found.workspaceSize)),
        blas_(std::move(blas)),
        descriptors_(descriptors),
        algorithm_(found.algo) {}

  void enqueue(Queue& queue, const Operands& in) const override {
    const auto& stream = static_cast<StreamQueue&>(queue);
    const OnGpu on(stream.gpu());
    Descriptors d = descriptors_;
    if (in.bias != nullptr) d.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, in.bias);
    const float alpha = 1, beta = in.residual != nullptr ? 1 : 0;
    HR_CHECK(cublasLtMatmul(static_cast<cublasLtHandle_t>(blas_.get()), &d.operation, &alpha, in.b, &d.b,
                            in.a, &d.a, &beta, in.residual != nullptr ? in.residual : in.result, &d.result,
                            in.result, &d.result, &algorithm_, in.workspace, workspace_bytes,
                            stream.stream()));
  }

 private:
  Handle blas_;
  Descriptors descriptors_;
  cublasLtMatmulAlgo_t algorithm_;
};

}  // namespace

Handle open_blas() {
  cublasLtHandle_t handle = nullptr;
  HR_CHECK(cublasLtCreate(&handle));
  return {handle, [](cublasLtHandle_t) {}};
}

std::string blas_version() { return std::to_string(cublasLtGetVersion()); }

Routines blas_routines(const Handle& blas, const Product& product, int32_t number) {
  Descriptors d(product);
  cublasLtMatmulPreferenceOpaque_t preference;
  HR_CHECK(cublasLtMatmulPreferenceInit(&preference));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, uint64_t value) {
    HR_CHECK(cublasLtMatmulPreferenceSetAttribute(&preference, name, &value, sizeof(value)));
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspaceBytes);
  // The environment can ask cuBLAS for TF32 or for emulation, whatever the compute type says.
  if (product.factors == DType::kFloat32)
    prefer(CUBLASLT_MATMUL_PREF_IMPL_MASK, ~CUBLASLT_NUMERICAL_IMPL_FLAGS_TENSOR_OP_MASK);

  cublasLtMatmulHeuristicResult_t found[kMostRoutines];
  int count = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(static_cast<cublasLtHandle_t>(blas.get()), &d.operation, &d.b, &d.a,
                                     &d.result, &d.result, &preference, kMostRoutines, found, &count);
  // It also calls some shapes with one row or column invalid.
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return {};
  check(status, "cublasLtMatmulAlgoGetHeuristic");
  Routines routines;
  for (int32_t i = 0; i < count; ++i) {
    if (found[i].state == CUBLAS_STATUS_SUCCESS && (number == Driver::kEveryRoutine || number == i))
      routines.push_back(std::make_shared<BlasRoutine>(i, blas, d, found[i]));
  }
  return routines;
}

}  // namespace hr::cuda
