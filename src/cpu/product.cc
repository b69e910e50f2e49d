// Matrix products and convolutions over packed weights. A convolution's rows are its pixels, and each
// row is read in place as one segment per tap, so there is no im2col copy.
#include <utility>

#include "cpu/geometry.h"

namespace hr::cpu {
namespace {

// Half of a small L2, for the input rows that every panel passes over.
constexpr int64_t kRowBlockFloats = (192 << 10) / sizeof(float);
// Enough to pay for bringing a panel to L1, and few enough that their sums stay there.
constexpr int64_t kFewestRows = 8 * kTileRows, kMostRows = 24 * kTileRows;
// About two microseconds of multiplications.
constexpr double kSmallestTask = 100e3;
// About a twentieth of a second of them. Interruptions come between tasks.
constexpr double kLargestTask = 2e9;

struct Params {
  // A matrix is one of a batch, or one group of a convolution.
  int64_t matrices, rows, segments, depth, columns;
  int64_t x_matrix_stride, x_row_stride, out_matrix_stride, out_row_stride, bias_matrix_stride;
  bool is_windowed;
  Geometry geometry;
  int64_t row_blocks, column_blocks;
  // Threads take tasks from opposite ends, so the operand cut by the outer loop is not read twice.
  bool columns_are_outer;
};

Params matmul_params(const Request& request) {
  const Shape& a = request.input(0).shape;
  const int64_t matrices = request.input(1).shape[0], rows = product(a, 0, std::ssize(a) - 1) / matrices;
  const int64_t depth = a.back(), columns = request.node.type.shape.back();
  return {matrices, rows, 1, depth, columns, rows * depth, depth, rows * columns, columns, 0};
}

Params conv_params(const Request& request) {
  const auto& conv = request.node.get<ir::Conv>();
  Geometry geometry(conv.window, request.input(0).shape);
  const int64_t filters = request.node.type.shape.back(), columns = filters / conv.groups,
                channels = geometry.channels / conv.groups;
  // This is what makes few channels fast.
  const int64_t depth = channels * (conv.groups == 1 ? geometry.merge_row_of_taps() : 1);
  const bool is_pointwise = std::ranges::all_of(geometry.axes, [](const Geometry::Axis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.before == 0 && axis.output == axis.input;
  });
  return {conv.groups,       request.node.type.size() / filters,
          geometry.taps(),   depth,
          columns,           channels,
          geometry.channels, columns,
          filters,           columns,
          !is_pointwise,     geometry};
}

void choose_blocks(Params& p, int64_t panel_width, int threads) {
  // Neighbouring windows overlap, so a row brings in little more than its own pixel.
  const int64_t row_floats = std::max<int64_t>(p.depth * std::min<int64_t>(p.segments, 2), 1);
  const int64_t block_rows = std::clamp(kRowBlockFloats / row_floats, kFewestRows, kMostRows);
  const int64_t tiles = ceil_div(p.rows, kTileRows), panels = ceil_div(p.columns, panel_width);
  p.row_blocks = ceil_div(tiles, ceil_div(block_rows, kTileRows));
  p.column_blocks = 1;
  p.columns_are_outer = p.columns * p.segments > p.rows;
  if (threads == 1) return;
  const double work =
      static_cast<double>(p.matrices * p.rows * p.columns) * static_cast<double>(p.segments * p.depth);
  const int64_t wanted =
      ceil_div(static_cast<int64_t>(std::clamp(work / kSmallestTask, 1.0, 8.0 * threads)), p.matrices);
  // With rows enough for each, threads keep to their own from step to step. Reading another core's results
  // costs more than both reading the weights, which are prefetched.
  if (p.columns_are_outer && p.segments == 1 && p.matrices == 1 && wanted > 1 &&
      p.rows >= threads * kFewestRows) {
    p.columns_are_outer = false;
    p.row_blocks = std::min(tiles, round_up(p.row_blocks, threads));
    p.column_blocks = std::min(panels, ceil_div(wanted, p.row_blocks));
    return;
  }
  if (p.columns_are_outer)
    p.column_blocks =
        std::min(panels, round_up(ceil_div(wanted, p.row_blocks), std::min<int64_t>(wanted, threads)));
  if (p.row_blocks * p.column_blocks < wanted) {
    p.row_blocks = std::max(p.row_blocks, std::min(ceil_div(wanted, p.column_blocks), tiles / 4));
    p.column_blocks = std::min(panels, ceil_div(wanted, p.row_blocks));
  }
  if (p.matrices * p.column_blocks == 1 && p.row_blocks > 1)
    p.row_blocks = std::min(tiles, round_up(p.row_blocks, threads));
}

void split_long_tasks(Params& p, int64_t panel_width) {
  const double work = static_cast<double>(ceil_div(p.rows, p.row_blocks) * p.columns) *
                      static_cast<double>(p.segments * p.depth);
  const int64_t panels = ceil_div(p.columns, panel_width);
  p.column_blocks = std::clamp(static_cast<int64_t>(work / kLargestTask), p.column_blocks, panels);
}

int64_t table_entries(const Params& p) {
  return ceil_div(ceil_div(p.rows, kTileRows), p.row_blocks) * p.segments * kTileRows;
}

int64_t padding_floats(const Params& p) { return p.is_windowed ? p.matrices * p.depth : 0; }

int64_t sums_offset(const Params& p) {
  return round_up(
      kAlignment + table_entries(p) * int64_t{sizeof(float*)} + padding_floats(p) * int64_t{sizeof(float)},
      kAlignment);
}

std::optional<Kernel> compile(const Request& request) {
  const bool is_matmul =
      request.node.op == ir::Op::kMatMul && request.node.get<ir::MatMul>().packed_columns > 0;
  const bool is_conv = request.node.op == ir::Op::kConv && request.node.get<ir::Conv>().packed_columns > 0;
  if (!is_matmul && !is_conv) return std::nullopt;
  Params p = is_matmul ? matmul_params(request) : conv_params(request);
  choose_blocks(p, request.simd.panel_width, request.threads);
  split_long_tasks(p, request.simd.panel_width);
  const int64_t sums =
      request.node.epilogue()->rescale ? table_entries(p) / p.segments * request.simd.panel_width : 0;
  const int64_t scratch = sums_offset(p) + sums * int64_t{sizeof(int32_t)};
  return kernel_with(p, scratch, residual_bit(*request.node.epilogue()));
}

void list_rows(const Params& p, const float* x, int64_t first, int64_t count, const float** table) {
  if (!p.is_windowed) {
    for (int64_t row = 0; row < count; ++row) table[row] = x + (first + row) * p.x_row_stride;
    return;
  }
  auto* zeros = reinterpret_cast<float*>(table + table_entries(p));
  std::fill_n(zeros, padding_floats(p), 0.0F);
  PixelCursor cursor(p.geometry, first);
  const float** before = nullptr;
  for (int64_t row = 0; row < count; ++row, cursor.advance()) {
    const float** const entry = table + row / kTileRows * p.segments * kTileRows + row % kTileRows;
    cursor.list_next_taps(x, zeros, std::exchange(before, entry), entry, kTileRows);
  }
}

// `block` is as it would be without the rescaling. It starts at this column and this offset into the result.
void multiply_and_rescale(const Job& job, void (*multiply)(const ProductBlock&), ProductBlock block,
                          int64_t column, int64_t offset, std::byte* sums) {
  const ir::Epilogue& epilogue = *job.node.epilogue();
  const size_t scale = epilogue.scale_operand(), size = size_of(job.node.type.dtype);
  const RescaledBlock rescaled = {
      .sums_stride = job.simd.panel_width,
      .scale = job.in(scale) + column,
      .shift = job.in(scale + 1) + column,
      .residual = epilogue.residual ? job.in<std::byte>(scale + 2) + offset * size : nullptr,
      .is_residual_signed = job.inputs.back().type->dtype == DType::kInt8,
      .out = job.out<std::byte>() + offset * size,
      .out_stride = std::exchange(block.out_stride, job.simd.panel_width)};
  block.out = reinterpret_cast<float*>(sums);
  block.finish = {epilogue.bias ? job.in(2) + column : nullptr, nullptr, {}, ir::Op::kCast};
  block.epilogue = &epilogue, block.rescaled = &rescaled;
  multiply(block);
}

void launch(const Job& job) {
  const auto& p = job.params<Params>();
  const int64_t width = job.simd.panel_width, blocks = p.row_blocks * p.column_blocks;
  const int64_t tiles = ceil_div(p.rows, kTileRows), panels = ceil_div(p.columns, width);
  const auto multiply = job.simd.product_of(job.node.op == ir::Op::kConv ? job.node.get<ir::Conv>().words
                                                                         : job.node.get<ir::MatMul>().words);
  job.clear_held();
  job.for_each_forward(p.matrices * blocks, [&](int64_t task, std::byte* scratch) {
    // The groups of a convolution follow each other, because they share pixels and the table of them.
    const int64_t matrix = p.is_windowed ? task % p.matrices : task / blocks,
                  block = p.is_windowed ? task / p.matrices : task % blocks;
    const int64_t i = p.columns_are_outer ? block % p.row_blocks : block / p.column_blocks;
    const int64_t j = p.columns_are_outer ? block / p.row_blocks : block % p.column_blocks;
    const int64_t row = tiles * i / p.row_blocks * kTileRows,
                  row_end = std::min(p.rows, tiles * (i + 1) / p.row_blocks * kTileRows);
    const int64_t column = panels * j / p.column_blocks * width,
                  column_end = std::min(p.columns, panels * (j + 1) / p.column_blocks * width);
    const int64_t offset = matrix * p.out_matrix_stride + row * p.out_row_stride + column;
    auto* table = reinterpret_cast<const float**>(scratch + kAlignment);
    if (std::exchange(Job::held_in(scratch), i) != i) list_rows(p, job.in(0), row, row_end - row, table);
    const int64_t first_column = matrix * p.bias_matrix_stride + column;
    ProductBlock whole = {table,
                          row_end - row,
                          p.segments,
                          p.depth,
                          job.in(1) + (matrix * panels * width + column) * p.segments * p.depth,
                          column_end - column,
                          nullptr,
                          p.out_row_stride,
                          {},
                          matrix * p.x_matrix_stride};
    if (job.node.epilogue()->rescale)
      return multiply_and_rescale(job, multiply, whole, first_column, offset, scratch + sums_offset(p));
    whole.out = job.out() + offset, whole.finish = finish_at(job, first_column, offset);
    multiply(whole);
  });
}

}  // namespace

const Family kProduct = {"product", compile, launch};

}  // namespace hr::cpu
