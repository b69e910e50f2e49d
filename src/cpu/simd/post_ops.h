// What products and convolutions do to their sums before they store them.
#pragma once

#include <cstdint>

#include "ir/attributes.h"
#include "ir/op.h"

namespace hr::cpu {

/// The floats in a cache line.
inline constexpr int64_t kLineFloats = 16;

/// An ir::Epilogue with its operands: result = activation(clamp(sum + bias + residual)). The bias and the
/// residual have the type of the sums, and either may be null. Integer sums take only a bias.
struct PostOps {
  const void* bias = nullptr;
  /// It is laid out like the result, and may be the result.
  const void* residual = nullptr;
  ir::Bounds bounds = {};
  /// kCast means none.
  ir::Op activation = ir::Op::kCast;

  bool has_activation() const { return activation != ir::Op::kCast; }
};

/// A block of an integer product's sums, which `epilogue->rescale` turns into floats or bytes.
struct RescaleBlock {
  const ir::Epilogue* epilogue;
  const int32_t* sums;
  int64_t rows, columns, sums_stride;
  /// One of each for each column. They are floats, or int32 multipliers and shifts if the rescale is in fixed
  /// point.
  const void* scales;
  const void* shifts;
  /// May be null. It is laid out like the result, and may be the result.
  const void* residual;
  bool is_residual_signed;
  void* out;
  int64_t out_stride;
};

}  // namespace hr::cpu
