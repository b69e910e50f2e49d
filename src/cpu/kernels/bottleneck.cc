// An inverted bottleneck, as in MobileNet: a pointwise expansion, a depthwise convolution and a pointwise
// projection. A thread goes down a band of an image. It expands each row when the window first reaches it,
// into a ring of rows, and projects each filtered row at once. So the wide tensors never leave its cache.
#include <algorithm>
#include <cstring>

#include "base/interrupt.h"
#include "cpu/kernels/epilogue.h"
#include "cpu/kernels/family.h"
#include "cpu/kernels/geometry.h"

namespace hr::cpu {
namespace {

struct BottleneckParams {
  Geometry::Axis height, width;
  // Of the input, and of the depthwise convolution's input and result.
  int64_t input_pixel_bytes, pixel_bytes;
  int64_t bands, ring_rows;
  // In bytes, into the scratch.
  int64_t ring_offset, filtered_offset, padding_offset, sums_offset, table_offset;
};

// A band that does not follow its thread's last one expands some rows again, so bands are thin only if
// threads would be idle otherwise.
int64_t count_bands(int64_t rows, int threads) {
  if (threads == 1) return 1;
  const int64_t bands = std::clamp(rows / 3, std::min<int64_t>(rows, threads), int64_t{4} * threads);
  return bands > threads ? bands - bands % threads : bands;
}

std::optional<Kernel> compile_bottleneck(const KernelRequest& request) {
  if (request.node.op != ir::Op::kBottleneck) return std::nullopt;
  const auto& attrs = request.node.get<ir::Bottleneck>();
  const Geometry geometry(attrs.depthwise.window, request.input(0).shape);
  const auto element_size = static_cast<int64_t>(size_of(request.input(0).dtype));
  BottleneckParams p = {.height = geometry.height(),
                        .width = geometry.width(),
                        .input_pixel_bytes = geometry.channels * element_size,
                        .pixel_bytes = attrs.depthwise.groups * element_size};
  p.bands = count_bands(request.node.type.shape[0] * p.height.output, request.threads);
  p.ring_rows = attrs.expansion ? std::min(p.height.extent(), p.height.input) : 0;

  const auto bytes_for = [&](int64_t pixels) { return round_up(pixels * p.pixel_bytes, kAlignment); };
  const int64_t longest_row = std::max(p.width.input, p.width.output);
  p.ring_offset = ScratchKey::kBytes;
  p.filtered_offset = p.ring_offset + bytes_for(p.ring_rows * p.width.input);
  p.padding_offset = p.filtered_offset + bytes_for(p.width.output);
  p.sums_offset = p.padding_offset + bytes_for(1);
  // The three convolutions use the sums and the table in turn.
  p.table_offset = p.sums_offset + sums_bytes_for(attrs.depthwise.epilogue, longest_row);
  const int64_t entries = std::max(p.height.taps * depthwise_span(p.width), longest_row);

  const bool has_residual = (attrs.projection ? *attrs.projection : attrs.depthwise).epilogue.residual;
  const uint32_t may_overwrite = has_residual ? 1U << (request.node.inputs.size() - 1) : 0;
  return kernel_with(p, p.table_offset + entries * kPointerBytes, may_overwrite);
}

class BottleneckBand {
 public:
  BottleneckBand(const KernelJob& job, std::byte* scratch)
      : job_(job),
        p_(job.params<BottleneckParams>()),
        attrs_(job.node.get<ir::Bottleneck>()),
        scratch_(scratch),
        table_(reinterpret_cast<const std::byte**>(scratch + p_.table_offset)) {
    std::memset(scratch + p_.padding_offset, attrs_.depthwise.padding_value, p_.pixel_bytes);
  }

  /// Rows are numbered through all images. `follows_previous` if the ring is as the row before left it.
  void make_row(int64_t row, bool follows_previous) const {
    const int64_t image = row / p_.height.output;
    const int64_t y = row % p_.height.output;
    if (attrs_.expansion) expand_new_rows(image, y, follows_previous && y > 0);

    const int64_t offset = row * p_.width.output * job_.node.type.shape.back();
    std::byte* const out = job_.out<std::byte>() + offset * size_of(job_.node.type.dtype);
    std::byte* const filtered = attrs_.projection ? scratch_ + p_.filtered_offset : out;
    list_window_pixels(image, y);
    filter(filtered, offset);
    if (!attrs_.projection) return;
    multiply(*attrs_.projection, attrs_.projection_operand(), {filtered, p_.width.output, p_.pixel_bytes},
             out, offset);
  }

 private:
  struct PixelRow {
    const std::byte* start;
    int64_t pixels, pixel_bytes;
  };

  const std::byte* input_row(int64_t image, int64_t y) const {
    return job_.in<std::byte>(0) + (image * p_.height.input + y) * p_.width.input * p_.input_pixel_bytes;
  }
  std::byte* ring_row(int64_t y) const {
    return scratch_ + p_.ring_offset + y % p_.ring_rows * p_.width.input * p_.pixel_bytes;
  }

  // One row of a pointwise convolution, whose weights are this operand. `offset` is into its residual.
  void multiply(const ir::Conv& conv, size_t weights, const PixelRow& x, std::byte* out,
                int64_t offset) const {
    for (int64_t i = 0; i < x.pixels; ++i) table_[i] = x.start + i * x.pixel_bytes;
    const ProductKernel& kernel = *find_product_kernel(job_.simd.products, conv.format, x.pixels);
    const ProductBlock block = {.rows = table_,
                                .row_count = x.pixels,
                                .depth = x.pixel_bytes / kernel.packing.left_block_bytes,
                                .weights = job_.in<std::byte>(weights),
                                .columns = conv.packed_columns,
                                .out = out,
                                .out_stride = conv.packed_columns};
    BoundEpilogue(job_, conv.epilogue, weights)
        .multiply(kernel, block, /*column=*/0, offset, scratch_ + p_.sums_offset);
  }

  void filter(std::byte* out, int64_t offset) const {
    const size_t weights = attrs_.depthwise_operand();
    DepthwiseRow row =
        describe_depthwise(attrs_.depthwise, job_.inputs[weights].data, table_, depthwise_span(p_.width));
    row.width = p_.width.output;
    row.out = out;
    BoundEpilogue(job_, attrs_.depthwise.epilogue, weights).filter(row, offset, scratch_ + p_.sums_offset);
  }

  // Those that the windows of the result's row `y` read, and that the ring does not hold yet.
  void expand_new_rows(int64_t image, int64_t y, bool holds_previous_window) const {
    const int64_t top = p_.height.start_of(y);
    const int64_t bottom = top + p_.height.extent();
    const int64_t first_new = holds_previous_window ? std::max(top, bottom - p_.height.stride) : top;
    for (int64_t row = std::max<int64_t>(first_new, 0); row < std::min(bottom, p_.height.input); ++row) {
      const PixelRow x = {input_row(image, row), p_.width.input, p_.input_pixel_bytes};
      multiply(*attrs_.expansion, /*weights=*/1, x, ring_row(row), /*offset=*/0);
    }
  }

  // Fills the table that DepthwiseRow::pixels describes.
  void list_window_pixels(int64_t image, int64_t y) const {
    const std::byte* const padding = scratch_ + p_.padding_offset;
    const int64_t span = depthwise_span(p_.width);
    for (int64_t tap = 0; tap < p_.height.taps; ++tap) {
      const std::byte** const entries = table_ + tap * span;
      const int64_t row = p_.height.start_of(y) + tap * p_.height.dilation;
      if (!p_.height.contains(row)) {
        std::fill_n(entries, span, padding);
        continue;
      }
      const std::byte* const pixels = attrs_.expansion ? ring_row(row) : input_row(image, row);
      for (int64_t i = 0; i < span; ++i) {
        const int64_t x = i - p_.width.before;
        entries[i] = p_.width.contains(x) ? pixels + x * p_.pixel_bytes : padding;
      }
    }
  }

  const KernelJob& job_;
  const BottleneckParams& p_;
  const ir::Bottleneck& attrs_;
  std::byte* const scratch_;
  const std::byte** const table_;
};

void launch_bottleneck(const KernelJob& job) {
  const auto& p = job.params<BottleneckParams>();
  const int64_t rows = job.node.type.shape[0] * p.height.output;
  // The key is the row that the ring is ready for.
  ScratchKey::clear_all(job);
  job.for_each(p.bands, [&](int64_t index, std::byte* scratch) {
    const BottleneckBand band(job, scratch);
    const int64_t end = rows * (index + 1) / p.bands;
    for (int64_t row = rows * index / p.bands; row < end; ++row) {
      poll_after(p.width.input * p.pixel_bytes / 16);
      band.make_row(row, /*follows_previous=*/ScratchKey::get(scratch) == row);
      ScratchKey::set(scratch, row + 1);
    }
  });
}

}  // namespace

const Family kBottleneck = {"bottleneck", compile_bottleneck, launch_bottleneck};

}  // namespace hr::cpu
