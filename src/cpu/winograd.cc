// A task transforms a block of tiles, and then for each panel of filters multiplies at every point and
// transforms back. So the weights are read once, in order, and the products never leave the cache.
#include "cpu/winograd.h"

#include "cpu/geometry.h"

namespace hr::cpu {
namespace {

// The transformed tiles of a block, which every panel passes over.
constexpr int64_t kBlockFloats = (256 << 10) / sizeof(float);
constexpr int64_t kFewestTiles = 4 * kTileRows, kMostTiles = 8 * kTileRows;
// Keeps the points of one tile in different sets of the cache.
constexpr int64_t kSkew = 16;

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
  const int64_t floats = points * (p.input_stride + p.product_stride) + round_up(p.tiles.channels, 16);
  return kernel_with(
      p, kAlignment + floats * int64_t{sizeof(float)} + points * p.most_rows * int64_t{sizeof(float*)},
      residual_bit(conv.epilogue));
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
        table_(reinterpret_cast<const float**>(zeros_ + round_up(p_.tiles.channels, 16))) {}

  void transform_input() const {
    const int64_t channels = p_.tiles.channels;
    std::fill_n(zeros_, channels, 0.0F);
    PixelCursor cursor(p_.tiles, first_);
    for (int64_t row = 0; row < rows_; ++row, cursor.advance()) {
      const float* pixels[36];
      cursor.list_taps(job_.in(0), zeros_, pixels, 1);
      job_.simd.winograd_input(tile_, pixels, channels, inputs_ + row * channels, p_.input_stride);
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
    PixelCursor cursor(p_.tiles, first_);
    for (int64_t row = 0; row < rows_; ++row, cursor.advance()) {
      const int64_t y = cursor.at(1) * tile_, x = cursor.at(2) * tile_,
                    offset = ((cursor.image() * shape[1] + y) * shape[2] + x) * shape[3] + column;
      job_.simd.winograd_output(
          tile_, {products_ + row * width, p_.product_stride, columns, std::min(tile_, shape[1] - y),
                  std::min(tile_, shape[2] - x), job_.out() + offset, shape[2] * shape[3], shape[3],
                  finish_at(job_, column, offset)});
    }
  }

 private:
  int64_t start_of(int64_t block) const {
    return std::min(p_.count, ceil_div(p_.count, kTileRows) * block / p_.blocks * kTileRows);
  }

  const Job& job_;
  const Params& p_;
  const int64_t tile_, points_, first_, rows_;
  float *const inputs_, *const products_, *const zeros_;
  const float** const table_;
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
