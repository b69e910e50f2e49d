#include "cpu/kernels/epilogue.h"

#include <algorithm>

#include "base/fail.h"

namespace hr::cpu {
namespace {

// Rows of bytes are then read and written in whole cache lines. Every kernel's tile divides both.
constexpr int64_t kRescaledColumns = 64;
constexpr int64_t kRescaledRows = 48;

}  // namespace

int64_t sums_bytes_for(const ir::Epilogue& epilogue, int64_t rows) {
  return epilogue.rescale ? std::max(rows, kRescaledRows) * kRescaledColumns * int64_t{sizeof(int32_t)} : 0;
}

const std::byte* BoundEpilogue::element(size_t operand, int64_t index) const {
  return bytes_of(operands_[operand].data) + index * size_of(operands_[operand].type->dtype);
}

PostOps BoundEpilogue::post_ops(int64_t column, int64_t offset) const {
  const std::byte* const bias = epilogue_.bias ? element(2, column) : nullptr;
  if (epilogue_.rescale) return {.bias = bias};
  return {.bias = bias,
          .residual = epilogue_.residual ? element(epilogue_.residual_operand(), offset) : nullptr,
          .bounds = epilogue_.bounds,
          .activation = epilogue_.activation};
}

RescaleBlock BoundEpilogue::rescale_at(int64_t column, int64_t offset) const {
  RescaleBlock block = {.epilogue = &epilogue_,
                        .scales = element(epilogue_.scale_operand(), column),
                        .shifts = element(epilogue_.scale_operand() + 1, column)};
  if (epilogue_.residual) {
    block.residual = element(epilogue_.residual_operand(), offset);
    block.is_residual_signed = operands_[epilogue_.residual_operand()].type->dtype == DType::kInt8;
  }
  return block;
}

void BoundEpilogue::look_up(void* out, int64_t rows, int64_t stride, int64_t columns) const {
  if (!epilogue_.rescale.has_table) return;
  const auto* const table = static_cast<const uint8_t*>(operands_[epilogue_.table_operand()].data);
  auto* const bytes = static_cast<uint8_t*>(out);
  job_.simd.arrays.look_up(table, bytes, rows, stride, columns, bytes);
}

void BoundEpilogue::multiply(const ProductKernel& kernel, ProductBlock block, int64_t column, int64_t offset,
                             std::byte* sums) const {
  if (!epilogue_.rescale) {
    block.post_ops = post_ops(column, offset);
    kernel.multiply(block);
    return;
  }
  HR_ASSERT(kRescaledColumns % kernel.tile.columns == 0 && kRescaledRows % kernel.tile.rows == 0);
  // Weights that do not fit in L1 with the sums must pass over all the rows before the next ones are read.
  constexpr int64_t kMaxResidentWeights = 16 << 10;
  const int64_t column_bytes = kernel.column_bytes(block.segments, block.depth);
  const bool are_weights_small =
      column_bytes * std::min(block.columns, kRescaledColumns) <= kMaxResidentWeights;
  const int64_t rows_at_once = are_weights_small ? kRescaledRows : block.row_count;

  ProductBlock part = block;
  part.out = sums;
  part.out_stride = kRescaledColumns;
  for (int64_t first = 0; first < block.columns; first += kRescaledColumns) {
    part.weights = block.weights + first * column_bytes;
    part.columns = std::min(kRescaledColumns, block.columns - first);
    part.post_ops = post_ops(column + first, /*offset=*/0);
    for (int64_t row = 0; row < block.row_count; row += rows_at_once) {
      part.rows = block.rows + row * block.segments;
      part.row_count = std::min(rows_at_once, block.row_count - row);
      const int64_t at = row * block.out_stride + first;
      RescaleBlock rescale = rescale_at(column + first, offset + at);
      rescale.sums = reinterpret_cast<const int32_t*>(sums);
      rescale.rows = part.row_count;
      rescale.columns = part.columns;
      rescale.sums_stride = kRescaledColumns;
      rescale.out = static_cast<std::byte*>(block.out) + at * result_size();
      rescale.out_stride = block.out_stride;
      kernel.multiply(part);
      job_.simd.arrays.rescale(rescale);
    }
  }
  look_up(block.out, block.row_count, block.out_stride, block.columns);
}

void BoundEpilogue::filter(DepthwiseRow row, int64_t offset, std::byte* sums) const {
  if (!epilogue_.rescale) {
    row.post_ops = post_ops(row.first_channel, offset);
    job_.simd.windows.depthwise(row);
    return;
  }
  // Narrow pixels go in longer runs, and short rows with more channels.
  constexpr int64_t kSums = kRescaledRows * kRescaledColumns;
  const int64_t run_for_channels =
      kSums / std::min(row.channels, kRescaledColumns) / kDepthwisePixels * kDepthwisePixels;
  const int64_t run = std::min(
      row.width, round_up(ceil_div(row.width, ceil_div(row.width, run_for_channels)), kDepthwisePixels));
  const int64_t channels_at_once = std::max(kSums / run / kRescaledColumns, int64_t{1}) * kRescaledColumns;

  DepthwiseRow part = row;
  part.out = sums;
  for (int64_t pixel = 0; pixel < row.width; pixel += run) {
    part.pixels = row.pixels + pixel * row.stride;
    part.width = std::min(run, row.width - pixel);
    for (int64_t first = 0; first < row.channels; first += channels_at_once) {
      part.first_channel = row.first_channel + first;
      part.channels = std::min(channels_at_once, row.channels - first);
      part.out_stride = part.channels;
      part.post_ops = post_ops(part.first_channel, /*offset=*/0);
      job_.simd.windows.depthwise(part);
      const int64_t at = pixel * row.out_stride + first;
      RescaleBlock rescale = rescale_at(part.first_channel, offset + at);
      rescale.sums = reinterpret_cast<const int32_t*>(sums);
      rescale.rows = part.width;
      rescale.columns = part.channels;
      rescale.sums_stride = part.channels;
      rescale.out = static_cast<std::byte*>(row.out) + at * result_size();
      rescale.out_stride = row.out_stride;
      job_.simd.arrays.rescale(rescale);
    }
  }
  look_up(row.out, row.width, row.out_stride, row.channels);
}

}  // namespace hr::cpu
