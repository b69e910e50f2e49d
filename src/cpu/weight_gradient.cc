// The gradients of weights: sums over all pixels, which are read in place a stretch at a time.
#include <utility>

#include "cpu/geometry.h"
#include "cpu/partial_sums.h"

namespace hr::cpu {
namespace {

// A stretch of one panel stays in L1, and a task's block of the result in L2.
constexpr int64_t kPanelFloats = (16 << 10) / sizeof(float), kBlockTiles = 64, kBlockColumns = 128;
constexpr int64_t kDepthwiseStretch = 16;

struct Params {
  Geometry geometry;
  PartialSums parts;
  int64_t groups, segments, depth, columns, row_blocks, column_blocks;
};

bool keeps_channels_apart(const Request& request) {
  const int64_t groups = request.node.get<ir::WeightGradient>().groups;
  return groups > 1 && groups == request.input(0).shape.back() && groups == request.node.type.shape.back();
}

bool serves(const Request& request) {
  return request.is_f32(ir::Op::kWeightGradient) && request.input(0).rank() <= 2 + Geometry::kAxes &&
         request.input(1).size() > 0;
}

std::optional<Kernel> compile(const Request& request) {
  if (!serves(request) || keeps_channels_apart(request)) return std::nullopt;
  const auto& attrs = request.node.get<ir::WeightGradient>();
  const int64_t filters = request.node.type.shape.back(), pixels = request.input(1).size() / filters;
  Params p = {Geometry(attrs.window, request.input(0).shape), {}, attrs.groups};
  p.depth = p.geometry.channels / p.groups * (p.groups == 1 ? p.geometry.merge_row_of_taps() : 1);
  p.segments = p.geometry.taps(), p.columns = filters / p.groups;
  p.row_blocks = ceil_div(p.segments * ceil_div(p.depth, kTileRows), kBlockTiles);
  p.column_blocks = ceil_div(p.columns, kBlockColumns);
  const int64_t stretch = kPanelFloats / request.simd.panel_width,
                blocks = p.groups * p.row_blocks * p.column_blocks;
  p.parts = {request, pixels, std::min(PartialSums::kMostParts / blocks, pixels / 512),
             (kPanelFloats + round_up(p.depth * p.groups, 2)) * int64_t{sizeof(float)} +
                 p.segments * stretch * int64_t{sizeof(float*)}};
  return kernel_with(p, p.parts.scratch_bytes());
}

class Block {
 public:
  Block(const Job& job, int64_t task, std::byte* scratch)
      : job_(job),
        p_(job.params<Params>()),
        width_(job.simd.panel_width),
        stretch_(kPanelFloats / width_),
        panel_(reinterpret_cast<float*>(scratch)),
        zeros_(panel_ + kPanelFloats),
        table_(reinterpret_cast<const float**>(zeros_ + round_up(p_.depth * p_.groups, 2))) {
    const auto next = [&](int64_t count) { return std::exchange(task, task / count) % count; };
    const int64_t i = next(p_.row_blocks), tiles = p_.segments * ceil_div(p_.depth, kTileRows);
    first_tile_ = tiles * i / p_.row_blocks, end_tile_ = tiles * (i + 1) / p_.row_blocks;
    column_ = next(p_.column_blocks) * kBlockColumns, group_ = next(p_.groups), part_ = task;
  }

  void run() const {
    std::fill_n(zeros_, p_.depth * p_.groups, 0.0F);
    const int64_t begin = p_.parts.first_row(part_), end = p_.parts.first_row(part_ + 1),
                  filters = p_.columns * p_.groups;
    PixelCursor cursor(p_.geometry, begin);
    for (int64_t pixel = begin; pixel < end; pixel += stretch_) {
      const int64_t count = std::min(stretch_, end - pixel);
      for (int64_t k = 0; k < count; ++k, cursor.advance())
        cursor.list_next_taps(job_.in(0), zeros_, k > 0 ? table_ + k - 1 : nullptr, table_ + k, stretch_);
      for (int64_t column = column_; column < std::min(column_ + kBlockColumns, p_.columns);
           column += width_) {
        const int64_t columns = std::min(width_, p_.columns - column), filter = group_ * p_.columns + column;
        for (int64_t k = 0; k < count; ++k) {
          const float* row = job_.in(1) + (pixel + k) * filters + filter;
          std::memcpy(panel_ + k * width_, row, columns * sizeof(float));
          for (int64_t line = 0; line < columns; line += 16)
            __builtin_prefetch(row + stretch_ * filters + line, 0, 2);
        }
        add_panel({.count = count,
                   .panel = panel_,
                   .columns = columns,
                   .out_stride = filters,
                   .adds = pixel > begin},
                  filter);
      }
    }
  }

 private:
  void add_panel(OuterBlock block, int64_t filter) const {
    const int64_t tiles = ceil_div(p_.depth, kTileRows);
    for (int64_t segment = first_tile_ / tiles; segment * tiles < end_tile_; ++segment) {
      const int64_t row = std::max<int64_t>(first_tile_ - segment * tiles, 0) * kTileRows;
      block.pixels = table_ + segment * stretch_, block.first = group_ * p_.depth + row;
      block.rows = std::min(p_.depth, (end_tile_ - segment * tiles) * kTileRows) - row;
      block.out = p_.parts.result(job_, part_) + (segment * p_.depth + row) * block.out_stride + filter;
      job_.simd.training.outer(block);
    }
  }

  const Job& job_;
  const Params& p_;
  const int64_t width_, stretch_;
  float *const panel_, *const zeros_;
  const float** const table_;
  int64_t first_tile_, end_tile_, column_, group_, part_;
};

void launch(const Job& job) {
  const auto& p = job.params<Params>();
  job.for_each_forward(p.parts.count() * p.groups * p.row_blocks * p.column_blocks,
                       [&](int64_t task, std::byte* scratch) { Block(job, task, scratch).run(); });
  p.parts.add_up(job);
}

std::optional<Kernel> compile_depthwise(const Request& request) {
  if (!serves(request) || !keeps_channels_apart(request)) return std::nullopt;
  Params p = {Geometry(request.node.get<ir::WeightGradient>().window, request.input(0).shape)};
  p.parts = {request, request.input(1).size() / p.geometry.channels, request.input(1).size() >> 14,
             kDepthwiseStretch * p.geometry.taps() * int64_t{sizeof(float*)} +
                 p.geometry.channels * int64_t{sizeof(float)}};
  return kernel_with(p, p.parts.scratch_bytes());
}

void launch_depthwise(const Job& job) {
  const auto& p = job.params<Params>();
  const int64_t taps = p.geometry.taps(), channels = p.geometry.channels;
  job.for_each_forward(p.parts.count(), [&](int64_t part, std::byte* scratch) {
    auto* const table = reinterpret_cast<const float**>(scratch);
    auto* const zeros = reinterpret_cast<float*>(table + kDepthwiseStretch * taps);
    float* const out = p.parts.result(job, part);
    std::fill_n(zeros, channels, 0.0F), std::fill_n(out, taps * channels, 0.0F);
    PixelCursor cursor(p.geometry, p.parts.first_row(part));
    const float** before = nullptr;
    for (int64_t pixel = p.parts.first_row(part), end = p.parts.first_row(part + 1); pixel < end;
         pixel += kDepthwiseStretch) {
      const int64_t count = std::min(kDepthwiseStretch, end - pixel);
      for (int64_t k = 0; k < count; ++k, cursor.advance())
        cursor.list_next_taps(job.in(0), zeros, std::exchange(before, table + k * taps), table + k * taps, 1);
      job.simd.training.correlate(table, taps, job.in(1) + pixel * channels, count, channels, out);
    }
  });
  p.parts.add_up(job);
}

}  // namespace

const Family kWeightGradient = {"weight_gradient", compile, launch};
const Family kDepthwiseGradient = {"depthwise_gradient", compile_depthwise, launch_depthwise};

}  // namespace hr::cpu
