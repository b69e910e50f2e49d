// A task transforms a block of tiles, and then for each panel of filters multiplies at every point and
// transforms back. So the weights are read once, in order, and the products never leave the cache.
// A tile that holds a NaN or an outlier is summed directly, or that would spoil results outside its window.
#include "cpu/winograd.h"

#include <cmath>
#include <numeric>

#include "base/interrupt.h"
#include "cpu/geometry.h"
#include "plan/winograd_weights.h"

namespace hr::cpu {
namespace {

// The transformed tiles of a block, which every panel passes over.
constexpr int64_t kBlockFloats = (256 << 10) / sizeof(float);
constexpr int64_t kFewestTiles = 4 * kTileRows, kMostTiles = 8 * kTileRows;
// Keeps the points of one tile in different sets of the cache.
constexpr int64_t kSkew = 16;
constexpr int64_t kTaps = 9, kMostPoints = 36;

struct Params {
  // With a window for each tile.
  Geometry tiles;
  int64_t count, blocks, column_blocks;
  int64_t most_rows, input_stride, product_stride;
};

std::optional<Kernel> compile(const Request& request) {
  if (request.node.op != ir::Op::kConv || request.node.get<ir::Conv>().tile == 0) return std::nullopt;
  const auto& conv = request.node.get<ir::Conv>();
  const int64_t side = conv.tile + 2, points = side * side, width = request.simd.panel_width;
  Params p = {Geometry(conv.window, request.input(0).shape), request.node.type.shape[0]};
  for (Geometry::Axis& axis : std::span(p.tiles.axes).last(2)) {
    axis.taps = side, axis.stride = conv.tile, axis.output = ceil_div(axis.output, conv.tile);
    p.count *= axis.output;
  }

  const int64_t groups = ceil_div(p.count, kTileRows), panels = ceil_div(conv.packed_columns, width);
  p.blocks = ceil_div(
      groups, std::clamp(kBlockFloats / (points * p.tiles.channels), kFewestTiles, kMostTiles) / kTileRows);
  if (p.blocks > 1) p.blocks = std::min(groups, round_up(p.blocks, request.threads));
  p.column_blocks =
      request.threads == 1 ? 1 : std::min(panels, ceil_div(int64_t{8} * request.threads, p.blocks));
  p.most_rows = ceil_div(groups, p.blocks) * kTileRows;
  p.input_stride = round_up(p.most_rows * p.tiles.channels, 32) + kSkew;
  p.product_stride = round_up(p.most_rows * width, 32) + kSkew;
  const int64_t floats =
      points * (p.input_stride + p.product_stride) + round_up(p.tiles.channels, 16) * (1 + kTaps * width);
  const int64_t bytes_per_tile = points * int64_t{sizeof(float*)} + int64_t{sizeof(bool)};
  return kernel_with(p, kAlignment + floats * int64_t{sizeof(float)} + p.most_rows * bytes_per_tile,
                     residual_bit(conv.epilogue));
}

// Without its largest pixel, whose weights may be zero, unless it has no other.
float window_energy(const float* energies, int64_t stride) {
  float largest = 0, rest = 0;
  for (int64_t tap = 0; tap < kTaps; ++tap) {
    const float energy = energies[tap / 3 * stride + tap % 3];
    rest += std::min(energy, largest);
    largest = std::max(energy, largest);
  }
  return rest > 0 ? rest : largest;
}

class Block {
 public:
  Block(const Job& job, int64_t index, std::byte* scratch)
      : job_(job),
        p_(job.params<Params>()),
        tile_(job.node.get<ir::Conv>().tile),
        points_(p_.tiles.taps()),
        first_(start_of(index)),
        rows_(start_of(index + 1) - first_),
        inputs_(reinterpret_cast<float*>(scratch + kAlignment)),
        products_(inputs_ + points_ * p_.input_stride),
        zeros_(products_ + points_ * p_.product_stride),
        taps_(zeros_ + round_up(p_.tiles.channels, 16)),
        table_(reinterpret_cast<const float**>(taps_ + round_up(p_.tiles.channels, 16) * kTaps *
                                                           job.simd.panel_width)),
        is_direct_(reinterpret_cast<bool*>(table_ + points_ * p_.most_rows)) {}

  void transform_input() const {
    const int64_t channels = p_.tiles.channels;
    std::fill_n(zeros_, channels, 0.0F);
    PixelCursor cursor(p_.tiles, first_);
    for (int64_t row = 0; row < rows_; ++row, cursor.advance()) {
      const float* pixels[kMostPoints];
      cursor.list_taps(job_.in(0), zeros_, pixels, 1);
      job_.simd.winograd_input(tile_, pixels, channels, inputs_ + row * channels, p_.input_stride);
      is_direct_[row] = !is_plainly_even(pixels, inputs_ + row * channels) && !is_even(pixels, cursor);
    }
    for (int64_t point = 0; point < points_; ++point) {
      for (int64_t row = 0; row < rows_; ++row)
        table_[point * p_.most_rows + row] = inputs_ + point * p_.input_stride + row * channels;
    }
  }

  void finish_panel(int64_t column) const {
    const Shape& shape = job_.node.type.shape;
    const int64_t channels = p_.tiles.channels, width = job_.simd.panel_width,
                  columns = std::min(width, shape[3] - column);
    poll_after(rows_ * channels);
    const auto multiply = job_.simd.product_of(ir::Words::kFloats);
    for (int64_t point = 0; point < points_; ++point) {
      multiply({table_ + point * p_.most_rows,
                rows_,
                1,
                channels,
                job_.in(1) + (column * points_ + point * width) * channels,
                columns,
                products_ + point * p_.product_stride,
                width,
                {nullptr, nullptr, {}, ir::Op::kCast}});
    }
    if (std::find(is_direct_, is_direct_ + rows_, true) != is_direct_ + rows_) restore_taps(column);
    PixelCursor cursor(p_.tiles, first_);
    for (int64_t row = 0; row < rows_; ++row, cursor.advance()) {
      const int64_t y = cursor.at(1) * tile_, x = cursor.at(2) * tile_,
                    offset = ((cursor.image() * shape[1] + y) * shape[2] + x) * shape[3] + column;
      if (is_direct_[row]) {
        sum_directly(cursor, column, offset);
        continue;
      }
      job_.simd.winograd_output(
          tile_, {products_ + row * width, p_.product_stride, columns, results_along(1, cursor),
                  results_along(2, cursor), job_.out() + offset, shape[2] * shape[3], shape[3],
                  finish_at(job_, column, offset)});
    }
  }

 private:
  // Those of a tile that lie inside the image.
  int64_t results_along(int64_t axis, const PixelCursor& cursor) const {
    return std::min(tile_, job_.node.type.shape[axis] - cursor.at(axis) * tile_);
  }

  // Settles nearly every tile at a fraction of the cost. Each pixel is part of one of the four points in the
  // corners, with a factor of at least 1, and each window holds one of the four pixels in the middle.
  bool is_plainly_even(const float* const* pixels, const float* points) const {
    const int64_t side = tile_ + 2, middle = tile_ / 2 * (side + 1);
    const auto point = [&](int64_t i) { return points + i * p_.input_stride; };
    const float* const samples[] = {
        point(0),       point(side - 1),    point(points_ - side), point(points_ - 1),
        pixels[middle], pixels[middle + 1], pixels[middle + side], pixels[middle + side + 1]};
    float energies[std::size(samples)];
    job_.simd.energies(samples, std::ssize(samples), p_.tiles.channels, energies);
    const float least = std::reduce(std::begin(energies), std::end(energies)) / kMostUnevenTile;
    return std::isfinite(least) && std::ranges::min(std::span(energies).last(4)) >= least;
  }

  bool is_even(const float* const* pixels, const PixelCursor& cursor) const {
    const int64_t side = tile_ + 2;
    float energies[kMostPoints];
    job_.simd.energies(pixels, points_, p_.tiles.channels, energies);
    const float least = std::reduce(energies, energies + points_) / kMostUnevenTile;
    if (!std::isfinite(least)) return false;
    for (int64_t y = 0; y < results_along(1, cursor); ++y) {
      for (int64_t x = 0; x < results_along(2, cursor); ++x) {
        if (window_energy(energies + y * side + x, side) < least) return false;
      }
    }
    return true;
  }

  // Makes a panel's plain weights from the transformed ones, which saves keeping both.
  void restore_taps(int64_t column) const {
    const int64_t size = p_.tiles.channels * job_.simd.panel_width;
    const float* const panel = job_.in(1) + column * points_ * p_.tiles.channels;
    std::fill_n(taps_, kTaps * size, 0.0F);
    for (const WinogradTerm& down : winograd_inverse(tile_)) {
      for (const WinogradTerm& across : winograd_inverse(tile_)) {
        const float* const point = panel + (down.point * (tile_ + 2) + across.point) * size;
        const float factor = down.factor * across.factor;
        job_.simd.blend(&point, &factor, 1, size, true, taps_ + (down.tap * 3 + across.tap) * size);
      }
    }
    // A weight of zero must be exact again, or an outlier would show through it.
    constexpr float kRoundingError = 0x1p-20F;
    for (float* filter = taps_; filter < taps_ + size; ++filter) {
      float largest = 0;
      for (int64_t tap = 0; tap < kTaps; ++tap) largest = std::max(largest, std::abs(filter[tap * size]));
      for (int64_t tap = 0; tap < kTaps; ++tap) {
        if (std::abs(filter[tap * size]) < kRoundingError * largest) filter[tap * size] = 0;
      }
    }
  }

  // `offset` is that of the tile's first result.
  void sum_directly(const PixelCursor& cursor, int64_t column, int64_t offset) const {
    const Shape& shape = job_.node.type.shape;
    const int64_t columns = std::min(job_.simd.panel_width, shape[3] - column),
                  count = results_along(2, cursor);
    const float* pixels[kMostPoints];
    cursor.list_taps(job_.in(0), zeros_, pixels, 1);
    for (int64_t y = 0; y < results_along(1, cursor); ++y, offset += shape[2] * shape[3]) {
      const float* windows[kTaps * kTileRows] = {};
      for (int64_t tap = 0; tap < kTaps; ++tap)
        std::copy_n(pixels + (y + tap / 3) * (tile_ + 2) + tap % 3, count, windows + tap * kTileRows);
      job_.simd.product_of(ir::Words::kFloats)({windows, count, kTaps, p_.tiles.channels, taps_, columns,
                                                job_.out() + offset, shape[3],
                                                finish_at(job_, column, offset)});
    }
  }

  int64_t start_of(int64_t block) const {
    return std::min(p_.count, ceil_div(p_.count, kTileRows) * block / p_.blocks * kTileRows);
  }

  const Job& job_;
  const Params& p_;
  const int64_t tile_, points_, first_, rows_;
  float *const inputs_, *const products_, *const zeros_, *const taps_;
  const float** const table_;
  bool* const is_direct_;
};

void launch(const Job& job) {
  const auto& p = job.params<Params>();
  const int64_t width = job.simd.panel_width, panels = ceil_div(job.node.type.shape[3], width);
  job.clear_held();
  job.for_each_forward(p.blocks * p.column_blocks, [&](int64_t task, std::byte* scratch) {
    const int64_t index = task / p.column_blocks, part = task % p.column_blocks;
    const Block block(job, index, scratch);
    if (std::exchange(Job::held_in(scratch), index) != index) block.transform_input();
    for (int64_t panel = panels * part / p.column_blocks; panel < panels * (part + 1) / p.column_blocks;
         ++panel)
      block.finish_panel(panel * width);
  });
}

}  // namespace

const Family kWinograd = {"winograd", compile, launch};

// Costs are in multiply-adds.
int64_t choose_winograd_tile(const ir::Node& node, int64_t channels, bool are_shapes_final,
                             bool are_weights_constant) {
  const auto& conv = node.get<ir::Conv>();
  const ir::Window& window = conv.window;
  if (window.taps != Shape{3, 3} || window.strides != Shape{1, 1} || window.dilations != Shape{1, 1} ||
      conv.groups != 1 || channels < 16)
    return 0;
  const int64_t filters = node.type.shape.back();
  // Where the size can change, go by the habit of halving it as the channels double.
  const int64_t usual = std::clamp<int64_t>(3584 / std::max(channels, filters), 7, 56);
  const Shape size = are_shapes_final || !are_weights_constant ? node.type.shape : Shape{1, usual, usual};
  const auto cost = [&](int64_t tile) {
    // Bringing in a weight costs like a few rows more, and like a dozen if there is little to hide it behind.
    constexpr double kWeight = 4, kLoneWeight = 13, kTransform = 14;
    // Weights that change are transformed and packed at every run.
    const double remaking = are_weights_constant ? 0 : tile > 1 ? 64 : 24;
    const auto rows = static_cast<double>(size[0] * ceil_div(size[1], tile) * ceil_div(size[2], tile));
    const double products =
        static_cast<double>(channels * filters) * std::max(rows + kWeight + remaking, kLoneWeight);
    return static_cast<double>((tile + 2) * (tile + 2)) *
           (products + (tile > 1 ? kTransform * rows * static_cast<double>(channels + filters) : 0));
  };
  // And they then take room in the arena.
  const int64_t best = cost(4) < cost(2) && (are_weights_constant || channels * filters <= 128 << 10) ? 4 : 2;
  return cost(best) < 0.85 * cost(1) ? best : 0;
}

}  // namespace hr::cpu
