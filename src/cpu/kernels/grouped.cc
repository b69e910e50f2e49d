// Convolution in narrow groups, as in ResNeXt and RegNet. An item of work is a block of channels in one row.
#include <algorithm>
#include <cstring>

#include "cpu/kernels/epilogue.h"
#include "cpu/kernels/family.h"
#include "cpu/kernels/geometry.h"
#include "cpu/prepare.h"

namespace hr::cpu {
namespace {

// It is whole vectors, and so whole groups.
constexpr int64_t kGroupedBlockChannels = 32;

struct GroupedParams {
  // It has one window for each row of the result, which is as wide as all that the row reads.
  Geometry rows;
  int64_t row_count, blocks;
  // A thread keeps to the part of the tensor that it has from the product before: rows, or else channels.
  bool rows_are_outer;
};

std::optional<Kernel> compile_grouped(const KernelRequest& request) {
  const ir::Node& node = request.node;
  if (node.op != ir::Op::kConv || !has_narrow_groups(node, request.input(0), request.simd))
    return std::nullopt;
  const auto& conv = node.get<ir::Conv>();
  const Shape& shape = node.type.shape;
  GroupedParams p = {.rows = Geometry(conv.window, request.input(0).shape),
                     .row_count = shape[0] * shape[1],
                     .blocks = ceil_div(shape[3], kGroupedBlockChannels)};
  p.rows_are_outer = p.row_count * shape[2] >= request.threads * kMinRowsPerThread;
  Geometry::Axis& width = p.rows.width();
  width.taps += (width.output + kDepthwisePixels - 1) * width.stride;
  width.output = 1;
  // The scratch holds the table of pixels, and then the pixel that stands for the padding.
  return kernel_with(p, p.rows.taps() * kPointerBytes + shape[3] * kFloatBytes, residual_bit(conv.epilogue));
}

void filter_grouped_items(const KernelJob& job, int64_t begin, int64_t end, std::byte* scratch) {
  const auto& p = job.params<GroupedParams>();
  const auto& conv = job.node.get<ir::Conv>();
  const int64_t channels = p.rows.channels;
  auto* const table = reinterpret_cast<const std::byte**>(scratch);
  std::byte* const padding = scratch + p.rows.taps() * kPointerBytes;
  std::memset(padding, 0, channels * kFloatBytes);
  const PaddedImage<std::byte> image = {job.in<std::byte>(0), padding, channels * kFloatBytes};

  DepthwiseRow row = describe_depthwise(conv, job.inputs[1].data, table, p.rows.width().taps);
  row.all_channels = channels;
  row.out_stride = channels;
  row.width = conv.window.output.back();
  int64_t listed_row = -1;
  for (int64_t item = begin; item < end; ++item) {
    const int64_t y = p.rows_are_outer ? item / p.blocks : item % p.row_count;
    const int64_t block = p.rows_are_outer ? item % p.blocks : item / p.row_count;
    if (y != listed_row) PixelCursor(p.rows, y).list_taps(image, table);
    listed_row = y;
    row.first_channel = block * kGroupedBlockChannels;
    row.channels = std::min(kGroupedBlockChannels, channels - row.first_channel);
    const int64_t offset = y * row.width * channels + row.first_channel;
    row.out = job.out() + offset;
    row.post_ops = BoundEpilogue(job).post_ops(row.first_channel, offset);
    job.simd.windows.grouped(row, channels / conv.groups);
  }
}

void launch_grouped(const KernelJob& job) {
  const auto& p = job.params<GroupedParams>();
  const int64_t weights_per_filter = job.inputs[1].type->size() / p.rows.channels;
  const int64_t cost = job.node.type.shape[2] * kGroupedBlockChannels * weights_per_filter / 8;
  job.for_ranges(p.row_count * p.blocks, cost, [&](int64_t begin, int64_t end, std::byte* scratch) {
    filter_grouped_items(job, begin, end, scratch);
  });
}

}  // namespace

const Family kGrouped = {"grouped", compile_grouped, launch_grouped};

}  // namespace hr::cpu
