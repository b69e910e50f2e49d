// Calls the inner loops of a product or a depthwise convolution, and finishes their sums.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "cpu/kernels/family.h"

namespace hr::cpu {

/// The working memory that BoundEpilogue needs, for blocks of at most `rows` rows. It is 0 without a Rescale.
int64_t sums_bytes_for(const ir::Epilogue& epilogue, int64_t rows);

/// An epilogue with its operands. A Rescale is applied to a few rows and columns at a time, while their sums
/// are in L1. Each `offset` is in elements, into the residual, which is laid out like the whole result.
class BoundEpilogue {
 public:
  /// For a product that is part of the job's node, with its weights at this operand.
  BoundEpilogue(const KernelJob& job, const ir::Epilogue& epilogue, size_t weights_operand)
      : job_(job), epilogue_(epilogue), operands_(job.inputs.subspan(weights_operand - 1)) {}
  explicit BoundEpilogue(const KernelJob& job) : BoundEpilogue(job, *job.node.epilogue(), 1) {}

  /// What the inner loops do themselves, for a block that starts at this column.
  PostOps post_ops(int64_t column, int64_t offset) const;

  /// In both of these, `out` is the place of the finished result.
  void multiply(const ProductKernel& kernel, ProductBlock block, int64_t column, int64_t offset,
                std::byte* sums) const;
  void filter(DepthwiseRow row, int64_t offset, std::byte* sums) const;

 private:
  const std::byte* element(size_t operand, int64_t index) const;
  int64_t result_size() const { return epilogue_.rescale.to == DType::kFloat32 ? kFloatBytes : 1; }
  RescaleBlock rescale_at(int64_t column, int64_t offset) const;
  void look_up(void* out, int64_t rows, int64_t stride, int64_t columns) const;

  const KernelJob& job_;
  const ir::Epilogue& epilogue_;
  /// Numbered as the epilogue numbers them.
  std::span<const ir::Operand> operands_;
};

}  // namespace hr::cpu
