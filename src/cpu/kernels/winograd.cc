// Runs a 3x3 convolution by Winograd's method. A task transforms a block of tiles, and then, for each panel
// of filters, multiplies at every point and transforms back. So the weights are read once, in order, and the
// products never leave the cache.
//
// The method mixes all the pixels of a tile. A tile that holds a NaN or an outlier is therefore summed
// directly, or that value would spoil results outside its window.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "base/interrupt.h"
#include "cpu/kernels/epilogue.h"
#include "cpu/kernels/family.h"
#include "cpu/kernels/geometry.h"
#include "plan/winograd_weights.h"

namespace hr::cpu {
namespace {

constexpr int64_t kFilterTaps = 9;
// Of a tile of 4 x 4 results.
constexpr int64_t kMaxPoints = 36;

// Each tile of the image is one row of the products.
struct WinogradParams {
  // It has a window for each tile.
  Geometry tiles;
  int64_t tile_count, blocks, column_blocks, max_block_rows;
  // The filters that are made together: a panel, or part of one if there are too few for the threads.
  int64_t strip_width;
  // In floats, from one point's matrix to the next.
  int64_t input_stride, product_stride;
};

// The extra line keeps the points of one tile in different sets of the cache.
int64_t skewed(int64_t floats) { return round_up(floats, 2 * kLineFloats) + kLineFloats; }

void cut_into_blocks(WinogradParams& p, int64_t filters, int threads) {
  // The transformed tiles of a block, which every panel passes over.
  constexpr int64_t kBlockFloats = (256 << 10) / kFloatBytes;
  const int64_t rows_that_fit = kBlockFloats / (p.tiles.taps() * p.tiles.channels);
  // A group is as many rows as the product kernel takes at once.
  const int64_t groups = ceil_div(p.tile_count, kTileRows);
  p.blocks = ceil_div(groups, std::clamp<int64_t>(rows_that_fit / kTileRows, 4, 8));
  if (p.blocks > 1) p.blocks = std::min(groups, round_up(p.blocks, threads));
  // A small image with few filters would leave many threads idle.
  const auto leaves_many_idle = [&] {
    const int64_t pieces = groups * ceil_div(filters, p.strip_width);
    return 4 * pieces < 3 * round_up(pieces, threads);
  };
  while (p.strip_width > kLineFloats && leaves_many_idle()) p.strip_width /= 2;
  const int64_t strips = ceil_div(filters, p.strip_width);
  p.blocks = std::clamp(threads / strips, p.blocks, groups);
  p.column_blocks = threads == 1 ? 1 : std::min(strips, ceil_div(int64_t{8} * threads, p.blocks));
  p.max_block_rows = ceil_div(groups, p.blocks) * kTileRows;
}

std::optional<Kernel> compile_winograd(const KernelRequest& request) {
  if (request.node.op != ir::Op::kConv || request.node.get<ir::Conv>().tile == 0) return std::nullopt;
  const auto& conv = request.node.get<ir::Conv>();
  const int64_t panel_width = request.simd.float_product.packing.width;
  WinogradParams p = {.tiles = Geometry(conv.window, request.input(0).shape),
                      .tile_count = request.node.type.shape[0],
                      .strip_width = panel_width};
  for (Geometry::Axis& axis : std::span(p.tiles.axes).last(2)) {
    axis.taps = conv.tile + 2;
    axis.stride = conv.tile;
    axis.output = ceil_div(axis.output, conv.tile);
    p.tile_count *= axis.output;
  }
  cut_into_blocks(p, conv.packed_columns, request.threads);
  p.input_stride = skewed(p.max_block_rows * p.tiles.channels);
  p.product_stride = skewed(p.max_block_rows * panel_width);

  // WinogradBlock lays these out.
  const int64_t points = p.tiles.taps();
  const int64_t pixel_floats = round_up(p.tiles.channels, kLineFloats);
  const int64_t floats =
      points * (p.input_stride + p.product_stride) + pixel_floats + pixel_floats * kFilterTaps * panel_width;
  const int64_t bytes_per_row = points * kPointerBytes + int64_t{sizeof(bool)};
  const int64_t scratch_bytes = ScratchKey::kBytes + floats * kFloatBytes + p.max_block_rows * bytes_per_row;
  return kernel_with(p, scratch_bytes, conv.replaced_operand_bit());
}

// A pixel's energy is the sum of its squares. A window's leaves out its largest pixel, whose weights may be
// zero, unless it has no other.
float window_energy(const float* energies, int64_t stride) {
  float largest = 0;
  float rest = 0;
  for (int64_t tap = 0; tap < kFilterTaps; ++tap) {
    const float energy = energies[tap / 3 * stride + tap % 3];
    rest += std::min(energy, largest);
    largest = std::max(energy, largest);
  }
  return rest > 0 ? rest : largest;
}

// One block of tiles, in a thread's scratch.
class WinogradBlock {
 public:
  WinogradBlock(const KernelJob& job, int64_t index, std::byte* scratch)
      : job_(job),
        p_(job.params<WinogradParams>()),
        loops_(job.simd.windows),
        tile_size_(job.node.get<ir::Conv>().tile),
        points_(p_.tiles.taps()),
        channels_(p_.tiles.channels),
        filters_(job.node.get<ir::Conv>().packed_columns),
        panel_width_(job.simd.float_product.packing.width),
        first_tile_(start_of(index)),
        rows_(start_of(index + 1) - first_tile_),
        inputs_(reinterpret_cast<float*>(scratch + ScratchKey::kBytes)),
        products_(inputs_ + points_ * p_.input_stride),
        zeros_(products_ + points_ * p_.product_stride),
        plain_weights_(zeros_ + round_up(channels_, kLineFloats)),
        row_table_(reinterpret_cast<const std::byte**>(plain_weights_ + round_up(channels_, kLineFloats) *
                                                                            kFilterTaps * panel_width_)),
        is_direct_(reinterpret_cast<bool*>(row_table_ + points_ * p_.max_block_rows)) {}

  void transform_input() const {
    std::fill_n(zeros_, channels_, 0.0F);
    PixelCursor cursor(p_.tiles, first_tile_);
    for (int64_t row = 0; row < rows_; ++row) {
      const float* pixels[kMaxPoints];
      cursor.list_taps(image(), pixels);
      float* const points = inputs_ + row * channels_;
      loops_.winograd_input(tile_size_, pixels, channels_, points, p_.input_stride);
      is_direct_[row] = !is_surely_even(pixels, points) && !is_even(pixels, cursor);
      cursor.advance();
    }
    for (int64_t point = 0; point < points_; ++point) {
      const float* const matrix = inputs_ + point * p_.input_stride;
      for (int64_t row = 0; row < rows_; ++row)
        row_table_[point * p_.max_block_rows + row] = bytes_of(matrix + row * channels_);
    }
  }

  // Makes the block's results for the strip of filters that starts at `column`.
  void run_strip(int64_t column) const {
    poll_after(rows_ * channels_);
    multiply_at_each_point(column);
    if (std::find(is_direct_, is_direct_ + rows_, true) != is_direct_ + rows_) restore_plain_weights(column);
    PixelCursor cursor(p_.tiles, first_tile_);
    for (int64_t row = 0; row < rows_; ++row) {
      if (is_direct_[row]) {
        sum_directly(cursor, column);
      } else {
        transform_output(cursor, row, column);
      }
      cursor.advance();
    }
  }

 private:
  int64_t start_of(int64_t block) const {
    return std::min(p_.tile_count, ceil_div(p_.tile_count, kTileRows) * block / p_.blocks * kTileRows);
  }
  PaddedImage<float> image() const { return {job_.in(0), zeros_, channels_}; }
  int64_t columns_from(int64_t column) const { return std::min(p_.strip_width, filters_ - column); }
  // The panel that holds this column, as [point][channel][panel width].
  const float* transformed_weights(int64_t column) const {
    return job_.in(1) + (column - column % panel_width_) * points_ * channels_;
  }

  // The results of a tile that lie inside the image.
  int64_t result_rows(const PixelCursor& tile) const {
    return std::min(tile_size_, job_.node.type.shape[1] - tile.y() * tile_size_);
  }
  int64_t result_columns(const PixelCursor& tile) const {
    return std::min(tile_size_, job_.node.type.shape[2] - tile.x() * tile_size_);
  }
  int64_t result_pixel_stride() const { return job_.node.type.shape[3]; }
  int64_t result_row_stride() const { return job_.node.type.shape[2] * result_pixel_stride(); }
  // Of the tile's first result.
  int64_t result_offset(const PixelCursor& tile, int64_t column) const {
    const int64_t row = tile.image() * job_.node.type.shape[1] + tile.y() * tile_size_;
    const int64_t channel = job_.node.get<ir::Conv>().placement.first_channel + column;
    return row * result_row_stride() + tile.x() * tile_size_ * result_pixel_stride() + channel;
  }

  void multiply_at_each_point(int64_t column) const {
    ProductBlock block = {
        .row_count = rows_, .depth = channels_, .columns = columns_from(column), .out_stride = panel_width_};
    const float* const weights = transformed_weights(column) + column % panel_width_;
    for (int64_t point = 0; point < points_; ++point) {
      block.rows = row_table_ + point * p_.max_block_rows;
      block.weights = bytes_of(weights + point * channels_ * panel_width_);
      block.out = products_ + point * p_.product_stride;
      job_.simd.float_product.multiply(block);
    }
  }

  void transform_output(const PixelCursor& tile, int64_t row, int64_t column) const {
    const int64_t offset = result_offset(tile, column);
    loops_.winograd_output(tile_size_, {.points = products_ + row * panel_width_,
                                        .point_stride = p_.product_stride,
                                        .channels = columns_from(column),
                                        .rows = result_rows(tile),
                                        .columns = result_columns(tile),
                                        .out = job_.out() + offset,
                                        .row_stride = result_row_stride(),
                                        .column_stride = result_pixel_stride(),
                                        .post_ops = BoundEpilogue(job_).post_ops(column, offset)});
  }

  // A tile is even if no window's energy is far below that of the whole tile.
  bool is_even(const float* const* pixels, const PixelCursor& tile) const {
    const int64_t side = tile_size_ + 2;
    float energies[kMaxPoints];
    loops_.sums_of_squares(pixels, points_, channels_, energies);
    const float threshold = std::reduce(energies, energies + points_) / kMaxUnevenTile;
    if (!std::isfinite(threshold)) return false;
    for (int64_t y = 0; y < result_rows(tile); ++y) {
      for (int64_t x = 0; x < result_columns(tile); ++x) {
        if (window_energy(energies + y * side + x, side) < threshold) return false;
      }
    }
    return true;
  }

  // Settles nearly every tile at a fraction of that cost. Each pixel is part of one of the four points in the
  // corners, with a factor of at least 1, and each window holds one of the four pixels in the middle.
  bool is_surely_even(const float* const* pixels, const float* points) const {
    const int64_t side = tile_size_ + 2;
    const int64_t middle = tile_size_ / 2 * (side + 1);
    const auto point = [&](int64_t i) { return points + i * p_.input_stride; };
    const float* const samples[] = {
        point(0),       point(side - 1),    point(points_ - side), point(points_ - 1),
        pixels[middle], pixels[middle + 1], pixels[middle + side], pixels[middle + side + 1]};
    float energies[std::size(samples)];
    loops_.sums_of_squares(samples, std::ssize(samples), channels_, energies);
    const float threshold = std::reduce(std::begin(energies), std::end(energies)) / kMaxUnevenTile;
    return std::isfinite(threshold) && std::ranges::min(std::span(energies).last(4)) >= threshold;
  }

  // Makes a panel's plain weights from the transformed ones, which saves keeping both. It takes a few passes
  // over the panel, and only a block with an uneven tile needs it.
  void restore_plain_weights(int64_t column) const {
    const int64_t tap_floats = channels_ * panel_width_;
    std::fill_n(plain_weights_, kFilterTaps * tap_floats, 0.0F);
    for (const WinogradTerm& down : winograd_inverse(tile_size_)) {
      for (const WinogradTerm& across : winograd_inverse(tile_size_)) {
        const int64_t point = down.point * (tile_size_ + 2) + across.point;
        const float* const source = transformed_weights(column) + point * tap_floats;
        float* const tap = plain_weights_ + (down.tap * 3 + across.tap) * tap_floats;
        const float factor = down.factor * across.factor;
        loops_.weighted_sum(&source, &factor, 1, tap_floats, /*accumulates=*/true, tap);
      }
    }
    // A weight of zero must be exact again, or an outlier would show through it.
    constexpr float kRoundingError = 0x1p-20F;
    loops_.zero_tiny_taps(plain_weights_, tap_floats, kRoundingError);
  }

  // Each row of the tile's results is one tile of an ordinary convolution.
  void sum_directly(const PixelCursor& tile, int64_t column) const {
    const float* pixels[kMaxPoints];
    tile.list_taps(image(), pixels);
    const int64_t count = result_columns(tile);
    for (int64_t y = 0; y < result_rows(tile); ++y) {
      const std::byte* windows[kFilterTaps * kTileRows] = {};
      for (int64_t tap = 0; tap < kFilterTaps; ++tap) {
        const float* const* under_tap = pixels + (y + tap / 3) * (tile_size_ + 2) + tap % 3;
        for (int64_t x = 0; x < count; ++x) windows[tap * kTileRows + x] = bytes_of(under_tap[x]);
      }
      const int64_t offset = result_offset(tile, column) + y * result_row_stride();
      job_.simd.float_product.multiply({.rows = windows,
                                        .row_count = count,
                                        .segments = kFilterTaps,
                                        .depth = channels_,
                                        .weights = bytes_of(plain_weights_ + column % panel_width_),
                                        .columns = columns_from(column),
                                        .out = job_.out() + offset,
                                        .out_stride = result_pixel_stride(),
                                        .post_ops = BoundEpilogue(job_).post_ops(column, offset)});
    }
  }

  const KernelJob& job_;
  const WinogradParams& p_;
  const WindowLoops& loops_;
  const int64_t tile_size_, points_, channels_, filters_, panel_width_, first_tile_, rows_;
  // [point][row][channel]
  float* const inputs_;
  // [point][row][panel width]
  float* const products_;
  float* const zeros_;
  // [tap][channel][panel width]
  float* const plain_weights_;
  // [point][row]
  const std::byte** const row_table_;
  bool* const is_direct_;
};

void launch_winograd(const KernelJob& job) {
  const auto& p = job.params<WinogradParams>();
  const auto& conv = job.node.get<ir::Conv>();
  const int64_t strips = ceil_div(conv.packed_columns, p.strip_width);
  if (conv.placement.has_image) job.start_from(conv.epilogue.residual_operand());
  ScratchKey::clear_all(job);
  job.for_each(p.blocks * p.column_blocks, [&](int64_t task, std::byte* scratch) {
    const int64_t index = task / p.column_blocks;
    const WinogradBlock block(job, index, scratch);
    if (ScratchKey::get(scratch) != index) {
      block.transform_input();
      ScratchKey::set(scratch, index);
    }
    const int64_t column_block = task % p.column_blocks;
    const int64_t end = strips * (column_block + 1) / p.column_blocks;
    for (int64_t strip = strips * column_block / p.column_blocks; strip < end; ++strip)
      block.run_strip(strip * p.strip_width);
  });
}

}  // namespace

const Family kWinograd = {"winograd", compile_winograd, launch_winograd};

}  // namespace hr::cpu
