// The gradients of a convolution's weights. Each is a sum over all pixels, which are read in place, a chunk
// of them at a time.
#include <algorithm>
#include <cstring>

#include "cpu/kernels/family.h"
#include "cpu/kernels/geometry.h"
#include "cpu/kernels/partial_sums.h"
#include "cpu/kernels/prefetch.h"

namespace hr::cpu {
namespace {

// One panel of a chunk's gradients stays in L1.
constexpr int64_t kChunkPanelFloats = (16 << 10) / kFloatBytes;
// A task's block of the result stays in L2.
constexpr int64_t kGradientBlockTiles = 64;
constexpr int64_t kGradientBlockColumns = 128;
constexpr int64_t kDepthwiseChunkPixels = 16;

bool is_fast_weight_gradient(const KernelRequest& request) {
  return request.is_f32(ir::Op::kWeightGradient) && request.input(0).rank() <= Geometry::kMaxTensorRank &&
         request.input(1).size() > 0;
}

bool has_one_channel_per_group(const KernelRequest& request) {
  const int64_t groups = request.node.get<ir::WeightGradient>().groups;
  return groups > 1 && groups == request.input(0).shape.back() && groups == request.node.type.shape.back();
}

// Each group's result is a matrix of [segments * depth][columns]. A segment is a tap, or a row of taps.
struct WeightGradientParams {
  Geometry geometry;
  PartialSums parts;
  int64_t groups, segments, depth, columns;
  int64_t row_blocks, column_blocks, chunk_pixels;

  int64_t tiles_per_segment() const { return ceil_div(depth, kTileRows); }
  // An even number, so that the pointers after them are aligned.
  int64_t padding_floats() const { return round_up(depth * groups, 2); }
};

std::optional<Kernel> compile_weight_gradient(const KernelRequest& request) {
  if (!is_fast_weight_gradient(request) || has_one_channel_per_group(request)) return std::nullopt;
  const auto& attrs = request.node.get<ir::WeightGradient>();
  const int64_t filters = request.node.type.shape.back();
  WeightGradientParams p = {.geometry = Geometry(attrs.window, request.input(0).shape),
                            .groups = attrs.groups};
  const int64_t merged_taps = p.groups == 1 ? p.geometry.merge_row_of_taps() : 1;
  p.segments = p.geometry.taps();
  p.depth = p.geometry.channels / p.groups * merged_taps;
  p.columns = filters / p.groups;
  p.row_blocks = ceil_div(p.segments * p.tiles_per_segment(), kGradientBlockTiles);
  p.column_blocks = ceil_div(p.columns, kGradientBlockColumns);
  p.chunk_pixels = kChunkPanelFloats / request.simd.float_product.packing.width;

  // The pixels are cut up too where the result has few blocks.
  constexpr int64_t kMinPartPixels = 512;
  const int64_t pixels = request.input(1).size() / filters;
  const int64_t blocks = p.groups * p.row_blocks * p.column_blocks;
  const int64_t wanted_parts = std::min(PartialSums::kMaxParts / blocks, pixels / kMinPartPixels);
  // WeightGradientBlock lays these out.
  const int64_t reserved_bytes =
      (kChunkPanelFloats + p.padding_floats()) * kFloatBytes + p.segments * p.chunk_pixels * kPointerBytes;
  p.parts = PartialSums(request, pixels, wanted_parts, reserved_bytes);
  return kernel_with(p, p.parts.scratch_bytes());
}

// One block of one group's result, summed over one part of the pixels.
class WeightGradientBlock {
 public:
  WeightGradientBlock(const KernelJob& job, int64_t task, std::byte* scratch)
      : job_(job),
        p_(job.params<WeightGradientParams>()),
        panel_width_(job.simd.float_product.packing.width),
        filters_(p_.columns * p_.groups),
        panel_(reinterpret_cast<float*>(scratch)),
        zeros_(panel_ + kChunkPanelFloats),
        table_(reinterpret_cast<const float**>(zeros_ + p_.padding_floats())) {
    // Tasks are numbered as [part][group][column block][row block].
    const int64_t row_block = task % p_.row_blocks;
    const int64_t column_block = task / p_.row_blocks % p_.column_blocks;
    const int64_t matrix = task / (p_.row_blocks * p_.column_blocks);
    group_ = matrix % p_.groups;
    part_ = matrix / p_.groups;
    const int64_t tiles = p_.segments * p_.tiles_per_segment();
    first_tile_ = tiles * row_block / p_.row_blocks;
    end_tile_ = tiles * (row_block + 1) / p_.row_blocks;
    first_column_ = column_block * kGradientBlockColumns;
    end_column_ = std::min(first_column_ + kGradientBlockColumns, p_.columns);
  }

  void run() const {
    std::fill_n(zeros_, p_.depth * p_.groups, 0.0F);
    const int64_t begin = p_.parts.first_row(part_);
    const int64_t end = p_.parts.first_row(part_ + 1);
    PixelCursor cursor(p_.geometry, begin);
    for (int64_t pixel = begin; pixel < end; pixel += p_.chunk_pixels) {
      const int64_t count = std::min(p_.chunk_pixels, end - pixel);
      list_windows(cursor, count);
      for (int64_t column = first_column_; column < end_column_; column += panel_width_) {
        const int64_t columns = std::min(panel_width_, p_.columns - column);
        const int64_t filter = group_ * p_.columns + column;
        copy_panel(job_.in(1) + pixel * filters_ + filter, count, columns);
        const OuterProductBlock block = {.count = count,
                                         .panel = panel_,
                                         .columns = columns,
                                         .out_stride = filters_,
                                         .accumulates = pixel > begin};
        add_to_each_segment(block, filter);
      }
    }
  }

 private:
  void list_windows(PixelCursor& cursor, int64_t count) const {
    const PaddedImage<float> image = {job_.in(0), zeros_, p_.geometry.channels};
    for (int64_t k = 0; k < count; ++k) {
      cursor.list_next_taps(image, k > 0 ? table_ + k - 1 : nullptr, table_ + k, p_.chunk_pixels);
      cursor.advance();
    }
  }

  // It also fetches the same columns of the next chunk.
  void copy_panel(const float* gradients, int64_t count, int64_t columns) const {
    const int64_t next_chunk = p_.chunk_pixels * filters_;
    for (int64_t k = 0; k < count; ++k) {
      const float* const row = gradients + k * filters_;
      std::memcpy(panel_ + k * panel_width_, row, columns * sizeof(float));
      for (int64_t line = 0; line < columns; line += kLineFloats) fetch_to_l2(row + next_chunk + line);
    }
  }

  void add_to_each_segment(OuterProductBlock block, int64_t filter) const {
    const int64_t tiles = p_.tiles_per_segment();
    float* const result = p_.parts.result(job_, part_);
    for (int64_t segment = first_tile_ / tiles; segment * tiles < end_tile_; ++segment) {
      const int64_t first_row = std::max<int64_t>(first_tile_ - segment * tiles, 0) * kTileRows;
      const int64_t end_row = std::min(p_.depth, (end_tile_ - segment * tiles) * kTileRows);
      block.pixels = table_ + segment * p_.chunk_pixels;
      block.first = group_ * p_.depth + first_row;
      block.rows = end_row - first_row;
      block.out = result + (segment * p_.depth + first_row) * filters_ + filter;
      job_.simd.products.outer_product(block);
    }
  }

  const KernelJob& job_;
  const WeightGradientParams& p_;
  const int64_t panel_width_, filters_;
  // [pixel of the chunk][panel width]
  float* const panel_;
  float* const zeros_;
  // [segment][pixel of the chunk]
  const float** const table_;
  int64_t group_, part_, first_tile_, end_tile_, first_column_, end_column_;
};

void launch_weight_gradient(const KernelJob& job) {
  const auto& p = job.params<WeightGradientParams>();
  const int64_t tasks = p.parts.count() * p.groups * p.column_blocks * p.row_blocks;
  job.for_each(tasks,
               [&](int64_t task, std::byte* scratch) { WeightGradientBlock(job, task, scratch).run(); });
  p.parts.add_up(job);
}

struct DepthwiseGradientParams {
  Geometry geometry;
  PartialSums parts;
};

std::optional<Kernel> compile_depthwise_gradient(const KernelRequest& request) {
  if (!is_fast_weight_gradient(request) || !has_one_channel_per_group(request)) return std::nullopt;
  constexpr int64_t kMinPartElements = 16 << 10;
  const Geometry geometry(request.node.get<ir::WeightGradient>().window, request.input(0).shape);
  const int64_t size = request.input(1).size();
  // The table of a chunk's windows, and then a pixel of zeros.
  const int64_t reserved_bytes =
      kDepthwiseChunkPixels * geometry.taps() * kPointerBytes + geometry.channels * kFloatBytes;
  const PartialSums parts(request, size / geometry.channels, size / kMinPartElements, reserved_bytes);
  return kernel_with(DepthwiseGradientParams{geometry, parts}, parts.scratch_bytes());
}

void sum_depthwise_part(const KernelJob& job, int64_t part, std::byte* scratch) {
  const auto& p = job.params<DepthwiseGradientParams>();
  const int64_t taps = p.geometry.taps();
  const int64_t channels = p.geometry.channels;
  auto* const table = reinterpret_cast<const float**>(scratch);
  auto* const zeros = reinterpret_cast<float*>(table + kDepthwiseChunkPixels * taps);
  std::fill_n(zeros, channels, 0.0F);
  const PaddedImage<float> image = {job.in(0), zeros, channels};
  float* const out = p.parts.result(job, part);
  std::fill_n(out, taps * channels, 0.0F);

  const int64_t begin = p.parts.first_row(part);
  const int64_t end = p.parts.first_row(part + 1);
  PixelCursor cursor(p.geometry, begin);
  const float** previous = nullptr;
  for (int64_t pixel = begin; pixel < end; pixel += kDepthwiseChunkPixels) {
    const int64_t count = std::min(kDepthwiseChunkPixels, end - pixel);
    for (int64_t k = 0; k < count; ++k) {
      cursor.list_next_taps(image, previous, table + k * taps);
      cursor.advance();
      previous = table + k * taps;
    }
    job.simd.windows.depthwise_gradient(table, taps, job.in(1) + pixel * channels, count, channels, out);
  }
}

void launch_depthwise_gradient(const KernelJob& job) {
  const PartialSums& parts = job.params<DepthwiseGradientParams>().parts;
  job.for_each(parts.count(),
               [&](int64_t part, std::byte* scratch) { sum_depthwise_part(job, part, scratch); });
  parts.add_up(job);
}

}  // namespace

const Family kWeightGradient = {"weight_gradient", compile_weight_gradient, launch_weight_gradient};
const Family kDepthwiseGradient = {"depthwise_gradient", compile_depthwise_gradient,
                                   launch_depthwise_gradient};

}  // namespace hr::cpu
