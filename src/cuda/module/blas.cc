// cuBLAS takes matrices by columns, so it is asked for the transposed result: b' a'.
#include <cublasLt.h>

#include <memory>
#include <string>
#include <utility>

#include "cuda/module/libraries.h"
#include "cuda/module/stream.h"

namespace hr::cuda {

static void check(cublasStatus_t status, const char* call) {
  if (status != CUBLAS_STATUS_SUCCESS) fail_call(call, cublasLtGetStatusString(status));
}

namespace {

constexpr int kMaxAlgorithms = 12;
constexpr uint64_t kMaxWorkspaceBytes = 32 << 20;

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
  explicit Descriptors(const Gemm& gemm) {
    const cudaDataType factors = gemm.has_bf16_factors ? CUDA_R_16BF : CUDA_R_32F;
    a = gemm.is_a_transposed ? layout(factors, gemm.batch, gemm.depth, gemm.rows)
                             : layout(factors, gemm.batch, gemm.rows, gemm.depth);
    b = layout(factors, gemm.batch, gemm.depth, gemm.columns);
    result = layout(CUDA_R_32F, gemm.batch, gemm.rows, gemm.columns);
    HR_CHECK(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    if (gemm.is_a_transposed) set(CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_T);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, gemm.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT);
  }
  template <class T>
  void set(cublasLtMatmulDescAttributes_t name, T value) {
    HR_CHECK(cublasLtMatmulDescSetAttribute(&operation, name, &value, sizeof(value)));
  }

  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t a;
  cublasLtMatrixLayoutOpaque_t b;
  cublasLtMatrixLayoutOpaque_t result;
};

class BlasAlgorithm final : public Algorithm {
 public:
  BlasAlgorithm(int32_t number, Handle blas, const Descriptors& descriptors,
                const cublasLtMatmulHeuristicResult_t& found)
      : Algorithm(number, static_cast<int64_t>(found.workspaceSize)),
        blas_(std::move(blas)),
        descriptors_(descriptors),
        algorithm_(found.algo) {}

  void enqueue(Queue& queue, const Operands& operands) const override {
    const auto& stream = static_cast<StreamQueue&>(queue);
    const DeviceGuard guard(stream.gpu());
    Descriptors descriptors = descriptors_;
    if (operands.bias != nullptr) descriptors.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias);
    const float alpha = 1;
    const float beta = operands.residual != nullptr ? 1 : 0;
    const void* addend = operands.residual != nullptr ? operands.residual : operands.result;
    HR_CHECK(cublasLtMatmul(static_cast<cublasLtHandle_t>(blas_.get()), &descriptors.operation, &alpha,
                            operands.b, &descriptors.b, operands.a, &descriptors.a, &beta, addend,
                            &descriptors.result, operands.result, &descriptors.result, &algorithm_,
                            operands.workspace, workspace_bytes, stream.stream()));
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

Algorithms blas_algorithms(const Handle& blas, const Gemm& gemm, int32_t number) {
  Descriptors descriptors(gemm);
  cublasLtMatmulPreferenceOpaque_t preference;
  HR_CHECK(cublasLtMatmulPreferenceInit(&preference));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, uint64_t value) {
    HR_CHECK(cublasLtMatmulPreferenceSetAttribute(&preference, name, &value, sizeof(value)));
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspaceBytes);
  // The environment can ask cuBLAS for TF32 or for emulation, whatever the compute type says.
  if (!gemm.has_bf16_factors)
    prefer(CUBLASLT_MATMUL_PREF_IMPL_MASK, ~CUBLASLT_NUMERICAL_IMPL_FLAGS_TENSOR_OP_MASK);

  cublasLtMatmulHeuristicResult_t found[kMaxAlgorithms];
  int count = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      static_cast<cublasLtHandle_t>(blas.get()), &descriptors.operation, &descriptors.b, &descriptors.a,
      &descriptors.result, &descriptors.result, &preference, kMaxAlgorithms, found, &count);
  // It also calls some shapes with one row or column invalid.
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return {};
  check(status, "cublasLtMatmulAlgoGetHeuristic");
  Algorithms algorithms;
  for (int32_t i = 0; i < count; ++i) {
    if (found[i].state == CUBLAS_STATUS_SUCCESS && (number == Driver::kEveryAlgorithm || number == i))
      algorithms.push_back(std::make_shared<BlasAlgorithm>(i, blas, descriptors, found[i]));
  }
  return algorithms;
}

}  // namespace hr::cuda
