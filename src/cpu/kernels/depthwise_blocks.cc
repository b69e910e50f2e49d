// Depthwise convolution of images that are small or whose window is dilated. A task takes a block of channels
// down a band of rows, so that the block's weights and the rows that windows share stay in L1. A dilated
// window is an undilated one on each phase: the pixels that are a multiple of the dilation apart.
#include <algorithm>
#include <cstring>

#include "base/interrupt.h"
#include "cpu/kernels/epilogue.h"
#include "cpu/kernels/family.h"
#include "cpu/kernels/geometry.h"
#include "cpu/kernels/prefetch.h"
#include "cpu/prepare.h"

namespace hr::cpu {
namespace {

struct DepthwiseBlockParams {
  Geometry::Axis height, width;
  int64_t block_channels, channel_blocks;
  // For each image, and in all.
  int64_t image_bands, bands;
  // A thread keeps to the part of the tensor that it has from the product before: rows, or else channels.
  bool bands_are_outer;
  // The table is [row of the padded band][phase][span].
  int64_t span;
  int64_t pixel_bytes;
  // The scratch holds its key, any sums, the pixel that stands for the padding, and the table.
  int64_t padding_offset, table_offset;
};

bool suits_blocks(const Geometry& geometry) {
  constexpr int64_t kMaxSmallWidth = 40;
  constexpr int64_t kMinChannels = 64;
  // These two bound the table.
  constexpr int64_t kMaxReach = 64;
  constexpr int64_t kMaxWidth = 1024;
  const Geometry::Axis& height = geometry.height();
  const Geometry::Axis& width = geometry.width();
  if (std::max({height.extent(), height.stride, width.extent(), width.stride, width.dilation}) > kMaxReach)
    return false;
  if (width.dilation > 1) return width.stride == 1 && width.output <= kMaxWidth;
  return width.output <= kMaxSmallWidth && geometry.channels >= kMinChannels;
}

void cut_into_blocks(DepthwiseBlockParams& p, int64_t images, int64_t channels, int threads) {
  constexpr int64_t kWindowBytes = 24 << 10;
  constexpr int64_t kMaxBandRows = 32;
  const int64_t window_bytes_per_channel = p.height.taps * p.span * p.pixel_bytes / channels;
  p.block_channels = 64 * window_bytes_per_channel <= kWindowBytes || p.pixel_bytes == channels ? 64 : 32;
  p.channel_blocks = ceil_div(channels, p.block_channels);

  const int64_t pixels = images * p.height.output * p.width.output;
  p.bands_are_outer = pixels >= threads * kMinRowsPerThread;
  const int64_t wanted = p.bands_are_outer ? threads : ceil_div(4 * int64_t{threads}, p.channel_blocks);
  const int64_t for_threads = ceil_div(wanted, images);
  p.image_bands = std::min(round_up(ceil_div(p.height.output, kMaxBandRows), for_threads), p.height.output);
  p.bands = images * p.image_bands;
}

std::optional<Kernel> compile_depthwise_blocks(const KernelRequest& request) {
  if (request.node.op != ir::Op::kConv) return std::nullopt;
  const ir::Type& x = request.input(0);
  if (x.rank() != 4 || !is_depthwise(request.node, x)) return std::nullopt;
  const auto& conv = request.node.get<ir::Conv>();
  const Geometry geometry(conv.window, x.shape);
  if (!suits_blocks(geometry)) return std::nullopt;

  Geometry::Axis phase = geometry.width();
  phase.output = ceil_div(phase.output, phase.dilation);
  phase.dilation = 1;
  DepthwiseBlockParams p = {.height = geometry.height(),
                            .width = geometry.width(),
                            .span = depthwise_span(phase),
                            .pixel_bytes = conv.groups * static_cast<int64_t>(size_of(x.dtype))};
  cut_into_blocks(p, x.shape[0], conv.groups, request.threads);
  p.padding_offset = ScratchKey::kBytes + sums_bytes_for(conv.epilogue, /*rows=*/0);
  p.table_offset = p.padding_offset + round_up(p.pixel_bytes, kAlignment);
  const int64_t padded_rows =
      (ceil_div(p.height.output, p.image_bands) - 1) * p.height.stride + p.height.extent();
  const int64_t entries = padded_rows * p.width.dilation * p.span;
  return kernel_with(p, p.table_offset + entries * kPointerBytes, residual_bit(conv.epilogue));
}

class DepthwiseBand {
 public:
  DepthwiseBand(const KernelJob& job, int64_t band, std::byte* scratch)
      : job_(job),
        p_(job.params<DepthwiseBlockParams>()),
        conv_(job.node.get<ir::Conv>()),
        image_(band / p_.image_bands),
        first_row_(p_.height.output * (band % p_.image_bands) / p_.image_bands),
        end_row_(p_.height.output * (band % p_.image_bands + 1) / p_.image_bands),
        scratch_(scratch),
        table_(reinterpret_cast<const std::byte**>(scratch + p_.table_offset)) {
    if (ScratchKey::get(scratch) != band) list_pixels();
    ScratchKey::set(scratch, band);
  }

  void filter(int64_t channel_block) const {
    const int64_t phases = p_.width.dilation;
    const int64_t row_entries = phases * p_.span;
    DepthwiseRow row =
        describe_depthwise(conv_, job_.inputs[1].data, table_, p_.height.dilation * row_entries);
    row.dilation = 1;
    row.first_channel = channel_block * p_.block_channels;
    row.channels = std::min(p_.block_channels, conv_.groups - row.first_channel);
    row.out_stride = phases * conv_.groups;
    const BoundEpilogue epilogue(job_);
    for (int64_t phase = 0; phase < std::min(phases, p_.width.output); ++phase) {
      row.width = ceil_div(p_.width.output - phase, phases);
      for (int64_t y = first_row_; y < end_row_; ++y) {
        poll_after(row.width * row.channels * row.tap_rows * row.tap_columns / 4);
        const int64_t pixel = (image_ * p_.height.output + y) * p_.width.output + phase;
        const int64_t offset = pixel * conv_.groups + row.first_channel;
        row.pixels = table_ + (y - first_row_) * p_.height.stride * row_entries + phase * p_.span;
        row.out = job_.out<std::byte>() + offset * size_of(job_.node.type.dtype);
        if (y + 1 < end_row_) prefetch_next_row(row);
        epilogue.filter(row, offset, scratch_ + ScratchKey::kBytes);
      }
    }
  }

 private:
  // A block has only a few lines of each pixel, which the processor would not foresee.
  void prefetch_next_row(const DepthwiseRow& row) const {
    const int64_t element_size = p_.pixel_bytes / conv_.groups;
    const int64_t result_size = static_cast<int64_t>(size_of(job_.node.type.dtype));
    const int64_t row_entries = p_.width.dilation * p_.span;
    const std::byte* const* const bottom = row.pixels + (p_.height.extent() - 1) * row_entries;
    const std::byte* const out = bytes_of(row.out) + p_.width.output * conv_.groups * result_size;
    for (int64_t line = 0; line < row.channels * element_size; line += kAlignment) {
      const int64_t at = row.first_channel * element_size + line;
      for (int64_t y = 1; y <= p_.height.stride; ++y) {
        for (int64_t x = 0; x < row.width * row.stride; ++x)
          fetch_to_l2(bottom[y * row_entries + std::min(x, p_.span - 1)] + at);
      }
      for (int64_t x = 0; x < row.width; ++x) fetch_to_l2(out + x * row.out_stride * result_size + line);
    }
  }

  void list_pixels() const {
    std::byte* const padding = scratch_ + p_.padding_offset;
    std::memset(padding, conv_.padding_value, p_.pixel_bytes);
    const std::byte** entry = table_;
    const int64_t end = p_.height.start_of(end_row_ - 1) + p_.height.extent();
    for (int64_t y = p_.height.start_of(first_row_); y < end; ++y) {
      const int64_t row_start = (image_ * p_.height.input + y) * p_.width.input;
      for (int64_t phase = 0; phase < p_.width.dilation; ++phase) {
        for (int64_t i = 0; i < p_.span; ++i) {
          const int64_t x = phase + i * p_.width.dilation - p_.width.before;
          const bool is_inside = p_.height.contains(y) && p_.width.contains(x);
          entry[i] = is_inside ? job_.in<std::byte>(0) + (row_start + x) * p_.pixel_bytes : padding;
        }
        entry += p_.span;
      }
    }
  }

  const KernelJob& job_;
  const DepthwiseBlockParams& p_;
  const ir::Conv& conv_;
  const int64_t image_, first_row_, end_row_;
  std::byte* const scratch_;
  const std::byte** const table_;
};

void launch_depthwise_blocks(const KernelJob& job) {
  const auto& p = job.params<DepthwiseBlockParams>();
  ScratchKey::clear_all(job);
  job.for_each(p.bands * p.channel_blocks, [&](int64_t task, std::byte* scratch) {
    const int64_t band = p.bands_are_outer ? task / p.channel_blocks : task % p.bands;
    const int64_t channel_block = p.bands_are_outer ? task % p.channel_blocks : task / p.bands;
    DepthwiseBand(job, band, scratch).filter(channel_block);
  });
}

}  // namespace

const Family kDepthwiseBlocks = {"depthwise", compile_depthwise_blocks, launch_depthwise_blocks};

}  // namespace hr::cpu
