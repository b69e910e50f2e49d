// Transposes, slices, broadcasts and packing, which all copy from a strided view. The source may be
// misaligned.
#include <algorithm>
#include <cstring>

#include "cpu/kernels/family.h"
#include "cpu/kernels/strided_layout.h"

namespace hr::cpu {
namespace {

using ir::Op;

// The grid is a copy, so that no store can change it.
template <int64_t kSize>
void copy_elements(const std::byte* source, const Grid grid, std::byte* target) {
  for (int64_t row = 0; row < grid.rows; ++row) {
    const std::byte* from = source + row * grid.source_row_stride * kSize;
    std::byte* to = target + row * grid.target_row_stride * kSize;
    if (grid.source_column_stride == 1) {
      std::memcpy(to, from, grid.columns * kSize);
    } else if (grid.source_column_stride == 0) {
      std::byte value[kSize];
      std::memcpy(value, from, kSize);
      for (int64_t column = 0; column < grid.columns; ++column)
        std::memcpy(to + column * kSize, value, kSize);
    } else {
      for (int64_t column = 0; column < grid.columns; ++column)
        std::memcpy(to + column * kSize, from + column * grid.source_column_stride * kSize, kSize);
    }
  }
}

// A few rows become the columns of a dense result, as when an image's planes become its pixels, or when
// channels are shuffled.
template <int64_t kSize, int64_t kColumns>
void interleave(const std::byte* __restrict source, const Grid grid, std::byte* __restrict target) {
  for (int64_t row = 0; row < grid.rows; ++row) {
    for (int64_t column = 0; column < kColumns; ++column) {
      std::memcpy(target + (row * kColumns + column) * kSize,
                  source + (column * grid.source_column_stride + row) * kSize, kSize);
    }
  }
}

// Offsets are in elements.
void copy_grid(const KernelJob& job, int64_t source_offset, const Grid& grid, int64_t target_offset) {
  const auto size = static_cast<int64_t>(size_of(job.node.type.dtype));
  const std::byte* source = job.in<std::byte>(0) + source_offset * size;
  std::byte* target = job.out<std::byte>() + target_offset * size;
  const bool is_transpose = grid.source_row_stride == 1 && grid.source_column_stride > 1;
  if (is_transpose && grid.target_row_stride == grid.columns) {
    if (size == 1 && grid.columns == 2) return interleave<1, 2>(source, grid, target);
    if (size == 1 && grid.columns == 4) return interleave<1, 4>(source, grid, target);
    if (size == 4 && grid.columns == 2) return interleave<4, 2>(source, grid, target);
    if (size == 4 && grid.columns == 3) return interleave<4, 3>(source, grid, target);
  }
  if (size == 4 && is_transpose) return job.simd.arrays.transpose(source, grid, target);
  switch (size) {
    case 1: return copy_elements<1>(source, grid, target);
    case 2: return copy_elements<2>(source, grid, target);
    case 4: return copy_elements<4>(source, grid, target);
    default: return copy_elements<8>(source, grid, target);
  }
}

// The result is many grids. Their columns are its last axis, and their rows the axis along which the
// source moves least, so that both sides are read and written in whole cache lines.
struct CopyParams {
  int64_t source_offset;
  Grid grid;
  // From a grid's number to its start.
  StridedLayout source, target;
};

CopyParams cut_into_grids(const StridedLayout& view, int64_t source_offset) {
  Shape sizes(view.sizes, view.sizes + view.rank);
  Strides source(view.strides, view.strides + view.rank);
  if (view.rank == 1) {
    sizes.insert(sizes.begin(), 1);
    source.insert(source.begin(), 0);
  }
  const Strides target = dense_strides(sizes);
  const int64_t column_axis = std::ssize(sizes) - 1;
  const int64_t adjacent_axis = std::ranges::find(source, 1) - source.begin();
  const int64_t row_axis = adjacent_axis < column_axis ? adjacent_axis : column_axis - 1;
  const Grid grid = {.rows = sizes[row_axis],
                     .columns = sizes[column_axis],
                     .source_row_stride = source[row_axis],
                     .source_column_stride = source[column_axis],
                     .target_row_stride = target[row_axis]};
  sizes[row_axis] = 1;
  sizes[column_axis] = 1;
  return {source_offset, grid, StridedLayout(sizes, source), StridedLayout(sizes, target)};
}

std::optional<Kernel> compile_copy(const KernelRequest& request) {
  const Op op = request.node.op;
  const bool reads_a_view =
      op == Op::kTranspose || op == Op::kSlice || op == Op::kBroadcast || op == Op::kReshape;
  if (!reads_a_view) return std::nullopt;
  const auto [offset, strides] = strided_view_of(request.program, request.node);
  return kernel_with(cut_into_grids(StridedLayout(request.node.type.shape, strides), offset));
}

// A large grid is cut into pieces, so that threads can share it.
void launch_copy(const KernelJob& job) {
  const auto& p = job.params<CopyParams>();
  constexpr int64_t kPieceElements = 4096;
  const int64_t piece_columns = std::min(kPieceElements, p.grid.columns);
  const int64_t piece_rows =
      std::min(round_up(ceil_div(kPieceElements, p.grid.columns), kLineFloats), p.grid.rows);
  const int64_t pieces_across = ceil_div(p.grid.columns, piece_columns);
  const int64_t pieces = ceil_div(p.grid.rows, piece_rows) * pieces_across;
  job.for_ranges(
      p.source.size() * pieces, piece_rows * piece_columns, [&](int64_t begin, int64_t end, std::byte*) {
        for (int64_t i = begin; i < end; ++i) {
          const int64_t grid = i / pieces;
          const int64_t row = i % pieces / pieces_across * piece_rows;
          const int64_t column = i % pieces_across * piece_columns;
          Grid piece = p.grid;
          piece.rows = std::min(piece_rows, p.grid.rows - row);
          piece.columns = std::min(piece_columns, p.grid.columns - column);
          const int64_t source = p.source_offset + p.source.offset_of(grid) + row * piece.source_row_stride +
                                 column * piece.source_column_stride;
          const int64_t target = p.target.offset_of(grid) + row * piece.target_row_stride + column;
          copy_grid(job, source, piece, target);
        }
      });
}

// How the source is read. `columns` is that of one group.
struct PackParams {
  StridedLayout batch, depth;
  int64_t columns, column_stride;
};

std::optional<Kernel> compile_pack(const KernelRequest& request) {
  if (request.node.op != Op::kPack) return std::nullopt;
  const auto& packing = request.node.get<ir::Packing>();
  const Shape shape = permute(request.input(0).shape, packing.order);
  const Strides strides = permute(dense_strides(request.input(0).shape), packing.order);
  return kernel_with(
      PackParams{.batch = StridedLayout(shape, strides, 0, packing.batch_rank),
                 .depth = StridedLayout(shape, strides, packing.batch_rank, std::ssize(shape) - 1),
                 .columns = shape.back() / packing.groups,
                 .column_stride = strides.back()});
}

// Panels are numbered through all matrices.
void pack_panel(const KernelJob& job, int64_t panel) {
  const auto& p = job.params<PackParams>();
  const auto& packing = job.node.get<ir::Packing>();
  const int64_t panels_per_matrix = job.node.type.shape[1];
  const int64_t rows = job.node.type.shape[2];
  const int64_t depth = p.depth.size();
  const int64_t matrix = panel / panels_per_matrix;
  const int64_t column = panel % panels_per_matrix * packing.width;
  const Grid grid = {.rows = p.depth.run(),
                     .columns = std::min(packing.width, p.columns - column),
                     .source_row_stride = p.depth.run_stride(),
                     .source_column_stride = p.column_stride,
                     .target_row_stride = packing.width};
  const size_t panel_bytes = rows * packing.width * size_of(job.node.type.dtype);
  std::byte* const start = job.out<std::byte>() + panel * panel_bytes;
  if (grid.columns < packing.width) std::memset(start, 0, panel_bytes);
  const int64_t source_column = matrix % packing.groups * p.columns + column;
  const int64_t source = p.batch.offset_of(matrix / packing.groups) + source_column * p.column_stride;
  // Sorting adds rows, and wants the plain ones at the end.
  const int64_t first_row = (panel + 1) * rows - depth;
  for (int64_t k = 0; k < depth; k += grid.rows)
    copy_grid(job, source + p.depth.offset_of(k), grid, (first_row + k) * packing.width);
  if (packing.sorted_segments == 0) return;
  const ProductKernel* kernel = find_product_kernel(job.simd.products, ir::ProductFormat::kSortedBytes);
  kernel->sort_panel(start, packing.sorted_segments, depth / packing.sorted_segments);
}

void launch_pack(const KernelJob& job) {
  const Shape& shape = job.node.type.shape;
  const int64_t panels = shape[0] * shape[1];
  const int64_t panel_cost = shape[2] * shape[3];
  job.for_ranges(panels, panel_cost, [&](int64_t begin, int64_t end, std::byte*) {
    for (int64_t panel = begin; panel < end; ++panel) pack_panel(job, panel);
  });
}

}  // namespace

const Family kCopy = {"copy", compile_copy, launch_copy};
const Family kPack = {"pack", compile_pack, launch_pack};

}  // namespace hr::cpu
