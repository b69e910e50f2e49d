// Transposes, slices, broadcasts and packing: copies from a strided view. The source may be misaligned.
#include "cpu/family.h"
#include "cpu/walk.h"

namespace hr::cpu {
namespace {

using ir::Op;

template <size_t kSize>
void copy_elements(const std::byte* source, const Grid grid, std::byte* target) {
  for (int64_t row = 0; row < grid.rows; ++row) {
    const std::byte* from = source + row * grid.source_row_stride * int64_t{kSize};
    std::byte* to = target + row * grid.target_row_stride * kSize;
    if (grid.source_column_stride == 1) {
      std::memcpy(to, from, grid.columns * kSize);
    } else if (grid.source_column_stride == 0) {
      std::byte value[kSize];
      std::memcpy(value, from, kSize);
      for (int64_t column = 0; column < grid.columns; ++column)
        std::memcpy(to + column * kSize, value, kSize);
    } else {
      for (int64_t column = 0; column < grid.columns; ++column) {
        std::memcpy(to + column * kSize, from + column * grid.source_column_stride * int64_t{kSize}, kSize);
      }
    }
  }
}

// Offsets are in elements.
void copy_grid(const Job& job, int64_t from, const Grid& grid, int64_t to) {
  const auto size = static_cast<int64_t>(size_of(job.node.type.dtype));
  const std::byte* source = job.in<std::byte>(0) + from * size;
  std::byte* target = job.out<std::byte>() + to * size;
  if (size == 4 && grid.source_row_stride == 1 && grid.source_column_stride > 1)
    return job.simd.transpose(source, grid, target);
  (size == 1   ? copy_elements<1>
   : size == 2 ? copy_elements<2>
   : size == 4 ? copy_elements<4>
               : copy_elements<8>)(source, grid, target);
}

// The result is many grids. Their columns are its last axis, and their rows the axis along which the
// source moves least, so that both sides are read and written in whole cache lines.
struct CopyParams {
  int64_t offset;
  Grid grid;
  Walk source, target;
};

CopyParams copy_params(const Walk& view, int64_t offset) {
  Shape sizes(view.sizes, view.sizes + view.rank);
  Strides from(view.strides, view.strides + view.rank);
  if (view.rank == 1) sizes.insert(sizes.begin(), 1), from.insert(from.begin(), 0);
  const Strides to = dense_strides(sizes);
  const int64_t last = std::ssize(sizes) - 1, unit = std::ranges::find(from, 1) - from.begin(),
                row = unit < last ? unit : last - 1;
  const Grid grid = {sizes[row], sizes[last], from[row], from[last], to[row]};
  sizes[row] = sizes[last] = 1;
  return {offset, grid, Walk(sizes, from), Walk(sizes, to)};
}

std::optional<Kernel> compile_copy(const Request& request) {
  const ir::Node& node = request.node;
  if (node.op != Op::kTranspose && node.op != Op::kSlice && node.op != Op::kBroadcast &&
      node.op != Op::kReshape)
    return std::nullopt;
  const auto [offset, strides] = reading_of(request.program, node);
  return kernel_with(copy_params(Walk(node.type.shape, strides), offset));
}

void launch_copy(const Job& job) {
  const auto& p = job.params<CopyParams>();
  constexpr int64_t kPiece = 4096;
  const int64_t band_rows = round_up(ceil_div(kPiece, p.grid.columns), 16),
                bands = ceil_div(p.grid.rows, band_rows);
  const int64_t strips = ceil_div(p.grid.columns, kPiece), pieces = bands * strips;
  const int64_t cost = std::min(band_rows, p.grid.rows) * std::min(kPiece, p.grid.columns);
  job.for_ranges(p.source.size() * pieces, cost, [&](int64_t begin, int64_t end, std::byte*) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t outer = i / pieces, row = i % pieces / strips * band_rows, column = i % strips * kPiece;
      Grid piece = p.grid;
      piece.rows = std::min(band_rows, p.grid.rows - row);
      piece.columns = std::min(kPiece, p.grid.columns - column);
      copy_grid(job,
                p.offset + p.source.offset_of(outer) + row * piece.source_row_stride +
                    column * piece.source_column_stride,
                piece, p.target.offset_of(outer) + row * piece.target_row_stride + column);
    }
  });
}

struct PackParams {
  Walk batch, depth;
  int64_t columns, column_stride;
};

std::optional<Kernel> compile_pack(const Request& request) {
  if (request.node.op != Op::kPack) return std::nullopt;
  const auto& packing = request.node.get<ir::Packing>();
  const Shape shape = permute(request.input(0).shape, packing.order);
  const Strides strides = permute(dense_strides(request.input(0).shape), packing.order);
  return kernel_with(PackParams{Walk(shape, strides, 0, packing.batch_rank),
                                Walk(shape, strides, packing.batch_rank, std::ssize(shape) - 1),
                                shape.back() / packing.groups, strides.back()});
}

void launch_pack(const Job& job) {
  const auto& p = job.params<PackParams>();
  const Shape& shape = job.node.type.shape;
  const int64_t groups = job.node.get<ir::Packing>().groups, panels = shape[1], depth = shape[2],
                width = shape[3];
  const size_t panel_bytes = depth * width * size_of(job.node.type.dtype);
  job.for_ranges(shape[0] * panels, depth * width, [&](int64_t begin, int64_t end, std::byte*) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t matrix = i / panels, column = i % panels * width,
                    columns = std::min(width, p.columns - column);
      const int64_t first =
          p.batch.offset_of(matrix / groups) + (matrix % groups * p.columns + column) * p.column_stride;
      if (columns < width) std::memset(job.out<std::byte>() + i * panel_bytes, 0, panel_bytes);
      for (int64_t k = 0; k < depth; k += p.depth.run()) {
        copy_grid(job, first + p.depth.offset_of(k),
                  {p.depth.run(), columns, p.depth.run_stride(), p.column_stride, width},
                  (i * depth + k) * width);
      }
    }
  });
}

}  // namespace

const Family kCopy = {"copy", compile_copy, launch_copy};
const Family kPack = {"pack", compile_pack, launch_pack};

}  // namespace hr::cpu
