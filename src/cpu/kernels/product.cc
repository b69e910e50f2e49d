// Matrix products and convolutions over packed weights. A convolution's rows are its pixels, and each row is
// read in place as one segment for each tap, so there is no im2col copy. Sizes of tiles, panels and blocks
// come from the kernel's row in the table.
#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "cpu/kernels/epilogue.h"
#include "cpu/kernels/family.h"
#include "cpu/kernels/geometry.h"

namespace hr::cpu {
namespace {

struct ProductParams {
  // The kernel's place in the table, and its tile, or a strip of that.
  int64_t kernel;
  TileShape tile;

  // A matrix is one of a batch, or one group of a convolution. The depth counts blocks.
  int64_t matrices, rows, segments, depth, columns;
  // In blocks.
  int64_t x_matrix_stride;
  int64_t x_row_bytes, x_start_bytes;
  // In elements.
  int64_t out_matrix_stride, out_row_stride, out_start, bias_matrix_stride;
  // A convolution that is not pointwise.
  bool is_windowed;
  uint8_t padding_value;
  Geometry geometry;

  // A task is one block of rows by one block of columns, of one matrix.
  int64_t row_blocks, column_blocks;
  // Each thread has a range of tasks, so the operand that the outer loop cuts is read only once.
  bool columns_are_outer;

  // The scratch holds its key, the table of rows, a pixel of padding, and sums to be rescaled.
  int64_t padding_offset, padding_bytes, sums_offset;

  int64_t row_tiles() const { return ceil_div(rows, tile.rows); }
  int64_t column_tiles() const { return ceil_div(columns, tile.columns); }
};

// The blocks in so many elements of the left factor.
int64_t blocks_in(int64_t elements, const KernelRequest& request, const PanelLayout& packing) {
  return elements * static_cast<int64_t>(size_of(request.input(0).dtype)) / packing.left_block_bytes;
}

ProductParams describe_matmul(const KernelRequest& request, const PanelLayout& packing) {
  const Shape& x = request.input(0).shape;
  const int64_t matrices = request.input(1).shape[0];
  const int64_t rows = product(x, 0, std::ssize(x) - 1) / matrices;
  const int64_t depth = blocks_in(x.back(), request, packing);
  const int64_t columns = request.node.type.shape.back();
  return {.matrices = matrices,
          .rows = rows,
          .segments = 1,
          .depth = depth,
          .columns = columns,
          .x_matrix_stride = rows * depth,
          .x_row_bytes = depth * packing.left_block_bytes,
          .out_matrix_stride = rows * columns,
          .out_row_stride = columns,
          .bias_matrix_stride = 0};
}

ProductParams describe_conv(const KernelRequest& request, const PanelLayout& packing) {
  const auto& conv = request.node.get<ir::Conv>();
  Geometry geometry(conv.window, request.input(0).shape);
  const int64_t result_channels = request.node.type.shape.back();
  const int64_t columns = conv.packed_columns / conv.groups;
  const bool reads_all = conv.input_channels.count == 0;
  const int64_t pixel_blocks = blocks_in(geometry.channels, request, packing);
  const int64_t read_blocks =
      reads_all ? pixel_blocks : blocks_in(conv.input_channels.count, request, packing);
  const int64_t group_blocks = read_blocks / conv.groups;
  // This is what makes few channels fast. Sorted weights are read in the segments that they were packed for.
  const bool may_merge = conv.groups == 1 && reads_all && conv.sorted_segments != geometry.taps();
  const int64_t merged_taps = may_merge ? geometry.merge_row_of_taps() : 1;
  HR_ASSERT(conv.sorted_segments == 0 || conv.sorted_segments == geometry.taps());
  const bool is_pointwise = std::ranges::all_of(geometry.axes, [](const Geometry::Axis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.before == 0 && axis.output == axis.input;
  });
  return {.matrices = conv.groups,
          .rows = request.node.type.size() / result_channels,
          .segments = geometry.taps(),
          .depth = group_blocks * merged_taps,
          .columns = columns,
          .x_matrix_stride = group_blocks,
          .x_row_bytes = pixel_blocks * packing.left_block_bytes,
          .x_start_bytes = blocks_in(conv.input_channels.first, request, packing) * packing.left_block_bytes,
          .out_matrix_stride = columns,
          .out_row_stride = result_channels,
          .out_start = conv.placement.first_channel,
          .bias_matrix_stride = columns,
          .is_windowed = !is_pointwise,
          .padding_value = conv.padding_value,
          .geometry = geometry};
}

// In a block of rows: enough to pay for bringing a panel to L1, and few enough that their sums stay there.
constexpr int64_t kMinBlockRows = 48;
constexpr int64_t kMaxBlockRows = 144;

void cut_for_the_cache(ProductParams& p, const PanelLayout& packing) {
  // Half of a small L2, for the input rows that every panel passes over.
  constexpr int64_t kRowBlockBytes = 192 << 10;
  // Neighbouring windows overlap, so a row brings in little more than its own pixel.
  const int64_t new_blocks_per_row = std::max<int64_t>(p.depth * std::min<int64_t>(p.segments, 2), 1);
  const int64_t rows_that_fit = kRowBlockBytes / (new_blocks_per_row * packing.left_block_bytes);
  const int64_t block_tiles = ceil_div(std::clamp(rows_that_fit, kMinBlockRows, kMaxBlockRows), p.tile.rows);
  p.row_blocks = ceil_div(p.row_tiles(), block_tiles);
  p.column_blocks = 1;
  p.columns_are_outer = p.columns * p.segments > p.rows;
}

// The multiplications of blocks for so many rows. It can exceed int64.
double work_of_rows(const ProductParams& p, int64_t rows) {
  return static_cast<double>(rows * p.columns) * static_cast<double>(p.segments * p.depth);
}

// About two microseconds of multiplications.
constexpr double kMinProductTaskWork = 100e3;

void cut_for_threads(ProductParams& p, int threads) {
  const double tasks =
      std::clamp(work_of_rows(p, p.matrices * p.rows) / kMinProductTaskWork, 1.0, 8.0 * threads);
  // For each matrix.
  const int64_t wanted = ceil_div(static_cast<int64_t>(tasks), p.matrices);
  const auto share_rows_evenly = [&] {
    p.row_blocks = std::min(p.row_tiles(), round_up(p.row_blocks, threads));
  };
  const auto cut_columns_for_the_rest = [&] {
    p.column_blocks = std::min(p.column_tiles(), ceil_div(wanted, p.row_blocks));
  };

  // With rows enough for each, threads keep to their own from step to step. Reading another core's results
  // costs more than both reading the weights, which are prefetched.
  const bool is_one_plain_matrix = p.segments == 1 && p.matrices == 1;
  const bool has_rows_for_all = p.rows >= threads * kMinRowsPerThread;
  if (p.columns_are_outer && is_one_plain_matrix && has_rows_for_all && wanted > 1) {
    p.columns_are_outer = false;
    share_rows_evenly();
    cut_columns_for_the_rest();
    return;
  }
  if (p.columns_are_outer) {
    const int64_t even_share = round_up(ceil_div(wanted, p.row_blocks), std::min<int64_t>(wanted, threads));
    p.column_blocks = std::min(p.column_tiles(), even_share);
  }
  if (p.row_blocks * p.column_blocks < wanted) {
    p.row_blocks =
        std::max(p.row_blocks, std::min(ceil_div(wanted, p.column_blocks), p.rows / (kMinBlockRows / 2)));
    cut_columns_for_the_rest();
  }
  if (p.matrices * p.column_blocks == 1 && p.row_blocks > 1) share_rows_evenly();
}

// Wide panels may be too few for the threads. Each task then takes a strip of one.
void cut_panels_into_strips(ProductParams& p, int threads) {
  const auto gains = [&] {
    const int64_t tasks = p.matrices * p.row_blocks * p.column_blocks;
    const double task_work = work_of_rows(p, p.matrices * p.rows) / static_cast<double>(tasks);
    return p.column_blocks == p.column_tiles() && 2 * tasks <= threads &&
           task_work >= 2 * kMinProductTaskWork;
  };
  while (p.tile.columns > kLineFloats && gains()) {
    p.tile.columns /= 2;
    p.column_blocks = p.column_tiles();
  }
}

// Interruptions come between tasks.
void cut_long_tasks(ProductParams& p) {
  // About a twentieth of a second of multiplications.
  constexpr double kMaxTaskWork = 2e9;
  const auto pieces = static_cast<int64_t>(work_of_rows(p, ceil_div(p.rows, p.row_blocks)) / kMaxTaskWork);
  p.column_blocks = std::clamp(pieces, p.column_blocks, p.column_tiles());
}

// Gives the size of the scratch.
int64_t lay_out_scratch(ProductParams& p, const PanelLayout& packing, const ir::Epilogue& epilogue) {
  const int64_t block_rows = ceil_div(p.row_tiles(), p.row_blocks) * p.tile.rows;
  p.padding_offset = ScratchKey::kBytes + block_rows * p.segments * kPointerBytes;
  p.padding_bytes = p.is_windowed ? p.matrices * p.depth * packing.left_block_bytes : 0;
  p.sums_offset = round_up(p.padding_offset + p.padding_bytes, kAlignment);
  return p.sums_offset + sums_bytes_for(epilogue, block_rows);
}

// Nothing unless the node is a product whose weights are packed.
std::optional<ir::ProductFormat> packed_format_of(const ir::Node& node) {
  const auto* matmul = node.attrs.get_if<ir::MatMul>();
  if (matmul != nullptr && matmul->packed_columns > 0) return matmul->format;
  const auto* conv = node.attrs.get_if<ir::Conv>();
  if (conv != nullptr && conv->packed_columns > 0) return conv->format;
  return std::nullopt;
}

std::optional<Kernel> compile_product(const KernelRequest& request) {
  const std::optional<ir::ProductFormat> format = packed_format_of(request.node);
  if (!format) return std::nullopt;
  const ProductLoops& products = request.simd.products;
  const ProductKernel* general = find_product_kernel(products, *format);
  HR_ASSERT(general != nullptr);
  const PanelLayout& packing = general->packing;

  ProductParams p = request.node.op == ir::Op::kMatMul ? describe_matmul(request, packing)
                                                       : describe_conv(request, packing);
  const ProductKernel* kernel = find_product_kernel(products, *format, p.rows);
  p.kernel = kernel - products.kernels.data();
  p.tile = kernel->tile;
  cut_for_the_cache(p, packing);
  if (request.threads > 1) cut_for_threads(p, request.threads);
  if (kernel->sort_panel == nullptr) cut_panels_into_strips(p, request.threads);
  cut_long_tasks(p);
  const ir::Epilogue& epilogue = *request.node.epilogue();
  const int64_t scratch_bytes = lay_out_scratch(p, packing, epilogue);
  const auto* conv = request.node.attrs.get_if<ir::Conv>();
  return kernel_with(p, scratch_bytes,
                     conv != nullptr ? conv->replaced_operand_bit() : residual_bit(epilogue));
}

// The part of the result that one task makes.
struct ProductTask {
  ProductTask(const ProductParams& p, int64_t task) {
    const int64_t blocks = p.row_blocks * p.column_blocks;
    // The groups of a convolution follow each other, because they share pixels and the table of them.
    matrix = p.is_windowed ? task % p.matrices : task / blocks;
    const int64_t block = p.is_windowed ? task / p.matrices : task % blocks;
    row_block = p.columns_are_outer ? block % p.row_blocks : block / p.column_blocks;
    const int64_t column_block = p.columns_are_outer ? block / p.row_blocks : block % p.column_blocks;

    const int64_t row_tiles = p.row_tiles();
    const int64_t column_tiles = p.column_tiles();
    const auto row_at = [&](int64_t i) { return row_tiles * i / p.row_blocks * p.tile.rows; };
    const auto column_at = [&](int64_t i) { return column_tiles * i / p.column_blocks * p.tile.columns; };
    first_row = row_at(row_block);
    rows = std::min(p.rows, row_at(row_block + 1)) - first_row;
    first_column = column_at(column_block);
    columns = std::min(p.columns, column_at(column_block + 1)) - first_column;
  }

  int64_t matrix, row_block;
  int64_t first_row, rows, first_column, columns;
};

const std::byte** row_table_in(std::byte* scratch) {
  return reinterpret_cast<const std::byte**>(scratch + ScratchKey::kBytes);
}

// Fills the table that ProductBlock::rows describes.
void list_rows(const ProductParams& p, const ProductTask& task, const std::byte* x, std::byte* scratch) {
  const std::byte** const table = row_table_in(scratch);
  if (!p.is_windowed) {
    for (int64_t row = 0; row < task.rows; ++row) table[row] = x + (task.first_row + row) * p.x_row_bytes;
    return;
  }
  std::memset(scratch + p.padding_offset, p.padding_value, p.padding_bytes);
  const PaddedImage<std::byte> image = {x, scratch + p.padding_offset, p.x_row_bytes};
  PixelCursor cursor(p.geometry, task.first_row);
  const std::byte** previous = nullptr;
  for (int64_t first = 0; first < task.rows; first += p.tile.rows) {
    const std::byte** const tile = table + first * p.segments;
    const int64_t rows = std::min(p.tile.rows, task.rows - first);
    for (int64_t row = 0; row < rows; ++row) {
      cursor.list_next_taps(image, previous, tile + row, p.tile.rows);
      cursor.advance();
      previous = tile + row;
    }
  }
}

void run_product_task(const KernelJob& job, const ProductTask& task, std::byte* scratch) {
  const auto& p = job.params<ProductParams>();
  const ProductKernel& kernel = job.simd.products.kernels[p.kernel];
  if (ScratchKey::get(scratch) != task.row_block) {
    list_rows(p, task, job.in<std::byte>(0) + p.x_start_bytes, scratch);
    ScratchKey::set(scratch, task.row_block);
  }

  const int64_t in_panel = task.first_column % kernel.packing.width;
  const int64_t panel_start =
      task.matrix * round_up(p.columns, kernel.packing.width) + task.first_column - in_panel;
  const int64_t weights_offset =
      panel_start * kernel.column_bytes(p.segments, p.depth) + in_panel * kernel.packing.right_block_bytes;
  const int64_t column = task.matrix * p.bias_matrix_stride + task.first_column;
  const int64_t offset =
      p.out_start + task.matrix * p.out_matrix_stride + task.first_row * p.out_row_stride + task.first_column;
  const ProductBlock block = {.rows = row_table_in(scratch),
                              .row_count = task.rows,
                              .segments = p.segments,
                              .depth = p.depth,
                              .depth_offset = task.matrix * p.x_matrix_stride,
                              .weights = job.in<std::byte>(1) + weights_offset,
                              .columns = task.columns,
                              .out = job.out<std::byte>() + offset * size_of(job.node.type.dtype),
                              .out_stride = p.out_row_stride};
  BoundEpilogue(job).multiply(kernel, block, column, offset, scratch + p.sums_offset);
}

void launch_product(const KernelJob& job) {
  const auto& p = job.params<ProductParams>();
  const auto* conv = job.node.attrs.get_if<ir::Conv>();
  if (conv != nullptr && conv->placement.has_image) job.start_from(conv->epilogue.residual_operand());
  ScratchKey::clear_all(job);
  job.for_each(p.matrices * p.row_blocks * p.column_blocks, [&](int64_t task, std::byte* scratch) {
    run_product_task(job, ProductTask(p, task), scratch);
  });
}

}  // namespace

const Family kProduct = {"product", compile_product, launch_product};

}  // namespace hr::cpu
