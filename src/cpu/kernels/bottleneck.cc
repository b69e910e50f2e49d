// An inverted bottleneck, as in MobileNet: a pointwise expansion, a depthwise convolution and a pointwise
// projection. A thread goes down a band of an image. It expands each row when the window first reaches it,
// into a ring of rows, and projects each filtered row at once. So the wide tensors never leave its cache.
#include <algorithm>

#include "base/interrupt.h"
#include "cpu/kernels/family.h"
#include "cpu/kernels/geometry.h"

namespace hr::cpu {
namespace {

struct BottleneckParams {
  Geometry::Axis height, width;
  // The channels of the input, of the depthwise convolution and of the result.
  int64_t input_channels, channels, output_channels;
  int64_t bands, ring_rows;
  // In bytes, into the scratch.
  int64_t ring_offset, filtered_offset, zeros_offset, table_offset;
};

// The operand that holds the depthwise weights. Each convolution's weights are followed by its bias.
size_t depthwise_operand(const ir::Bottleneck& attrs) { return attrs.expansion ? 3 : 1; }

// A band that does not follow its thread's last one expands some rows again, so bands are not too thin.
int64_t count_bands(int64_t rows, int threads) {
  if (threads == 1) return 1;
  const int64_t bands = std::clamp<int64_t>(rows / 3, 1, int64_t{4} * threads);
  return bands > threads ? bands - bands % threads : bands;
}

std::optional<Kernel> compile_bottleneck(const KernelRequest& request) {
  if (request.node.op != ir::Op::kBottleneck) return std::nullopt;
  const auto& attrs = request.node.get<ir::Bottleneck>();
  const Geometry geometry(attrs.window, request.input(0).shape);
  BottleneckParams p = {.height = geometry.height(),
                        .width = geometry.width(),
                        .input_channels = geometry.channels,
                        .channels = request.input(depthwise_operand(attrs) + 1).size(),
                        .output_channels = request.node.type.shape.back()};
  p.bands = count_bands(request.node.type.shape[0] * p.height.output, request.threads);
  p.ring_rows = attrs.expansion ? std::min(p.height.extent(), p.height.input) : 0;

  const auto bytes_for = [&](int64_t pixels) {
    return round_up(pixels * p.channels * kFloatBytes, kAlignment);
  };
  p.ring_offset = ScratchKey::kBytes;
  p.filtered_offset = p.ring_offset + bytes_for(p.ring_rows * p.width.input);
  p.zeros_offset = p.filtered_offset + bytes_for(p.width.output);
  p.table_offset = p.zeros_offset + bytes_for(1);
  // The three convolutions use one table in turn.
  const int64_t entries = std::max({p.height.taps * depthwise_span(p.width), p.width.input, p.width.output});

  const bool has_residual = attrs.projection.value_or(attrs.epilogue).residual;
  const uint32_t may_overwrite = has_residual ? 1U << (request.node.inputs.size() - 1) : 0;
  return kernel_with(p, p.table_offset + entries * kPointerBytes, may_overwrite);
}

class BottleneckBand {
 public:
  BottleneckBand(const KernelJob& job, std::byte* scratch)
      : job_(job),
        p_(job.params<BottleneckParams>()),
        attrs_(job.node.get<ir::Bottleneck>()),
        ring_(reinterpret_cast<float*>(scratch + p_.ring_offset)),
        filtered_(reinterpret_cast<float*>(scratch + p_.filtered_offset)),
        zeros_(reinterpret_cast<float*>(scratch + p_.zeros_offset)),
        table_(reinterpret_cast<const std::byte**>(scratch + p_.table_offset)) {
    std::fill_n(zeros_, p_.channels, 0.0F);
  }

  /// Rows are numbered through all images. `follows_previous` if the ring is as the row before left it.
  void make_row(int64_t row, bool follows_previous) const {
    const int64_t image = row / p_.height.output;
    const int64_t y = row % p_.height.output;
    if (attrs_.expansion) expand_new_rows(image, y, follows_previous && y > 0);

    const int64_t offset = row * p_.width.output * p_.output_channels;
    float* const out = job_.out() + offset;
    const size_t depthwise = depthwise_operand(attrs_);
    list_window_pixels(image, y);
    job_.simd.windows.depthwise({.pixels = table_,
                                 .span = depthwise_span(p_.width),
                                 .tap_rows = p_.height.taps,
                                 .tap_columns = p_.width.taps,
                                 .stride = p_.width.stride,
                                 .dilation = p_.width.dilation,
                                 .weights = job_.in(depthwise),
                                 .channels = p_.channels,
                                 .width = p_.width.output,
                                 .out = attrs_.projection ? filtered_ : out,
                                 .post_ops = post_ops_of(depthwise, attrs_.epilogue, offset)});
    if (!attrs_.projection) return;

    const size_t projection = depthwise + 2;
    list_pixels(filtered_, p_.width.output, p_.channels);
    job_.simd.float_product.multiply({.rows = table_,
                                      .row_count = p_.width.output,
                                      .depth = p_.channels,
                                      .weights = job_.in<std::byte>(projection),
                                      .columns = p_.output_channels,
                                      .out = out,
                                      .out_stride = p_.output_channels,
                                      .post_ops = post_ops_of(projection, *attrs_.projection, offset)});
  }

 private:
  const float* input_row(int64_t image, int64_t y) const {
    return job_.in(0) + (image * p_.height.input + y) * p_.width.input * p_.input_channels;
  }
  float* ring_row(int64_t y) const { return ring_ + y % p_.ring_rows * p_.width.input * p_.channels; }

  // For the convolution whose weights are this operand, at this offset into the result.
  PostOps post_ops_of(size_t weights, const ir::Epilogue& epilogue, int64_t offset) const {
    return {.bias = job_.in(weights + 1),
            .residual = epilogue.residual ? job_.in(weights + 2) + offset : nullptr,
            .bounds = epilogue.bounds,
            .activation = epilogue.activation};
  }

  void list_pixels(const float* row, int64_t count, int64_t channels) const {
    for (int64_t i = 0; i < count; ++i) table_[i] = bytes_of(row + i * channels);
  }

  // Those that the windows of the result's row `y` read, and that the ring does not hold yet.
  void expand_new_rows(int64_t image, int64_t y, bool holds_previous_window) const {
    constexpr size_t kWeights = 1;
    const int64_t top = p_.height.start_of(y);
    const int64_t bottom = top + p_.height.extent();
    const int64_t first_new = holds_previous_window ? std::max(top, bottom - p_.height.stride) : top;
    for (int64_t row = std::max<int64_t>(first_new, 0); row < std::min(bottom, p_.height.input); ++row) {
      list_pixels(input_row(image, row), p_.width.input, p_.input_channels);
      job_.simd.float_product.multiply({.rows = table_,
                                        .row_count = p_.width.input,
                                        .depth = p_.input_channels,
                                        .weights = job_.in<std::byte>(kWeights),
                                        .columns = p_.channels,
                                        .out = ring_row(row),
                                        .out_stride = p_.channels,
                                        .post_ops = post_ops_of(kWeights, *attrs_.expansion, 0)});
    }
  }

  // Fills the table that DepthwiseRow::pixels describes.
  void list_window_pixels(int64_t image, int64_t y) const {
    const int64_t span = depthwise_span(p_.width);
    for (int64_t tap = 0; tap < p_.height.taps; ++tap) {
      const std::byte** const entries = table_ + tap * span;
      const int64_t row = p_.height.start_of(y) + tap * p_.height.dilation;
      if (!p_.height.contains(row)) {
        std::fill_n(entries, span, bytes_of(zeros_));
        continue;
      }
      const float* const pixels = attrs_.expansion ? ring_row(row) : input_row(image, row);
      for (int64_t i = 0; i < span; ++i) {
        const int64_t x = i - p_.width.before;
        entries[i] = bytes_of(p_.width.contains(x) ? pixels + x * p_.channels : zeros_);
      }
    }
  }

  const KernelJob& job_;
  const BottleneckParams& p_;
  const ir::Bottleneck& attrs_;
  float* const ring_;
  float* const filtered_;
  float* const zeros_;
  const std::byte** const table_;
};

void launch_bottleneck(const KernelJob& job) {
  const auto& p = job.params<BottleneckParams>();
  const int64_t rows = job.node.type.shape[0] * p.height.output;
  // The key is the row that the ring is ready for.
  ScratchKey::clear_all(job);
  job.for_each_forward(p.bands, [&](int64_t index, std::byte* scratch) {
    const BottleneckBand band(job, scratch);
    const int64_t end = rows * (index + 1) / p.bands;
    for (int64_t row = rows * index / p.bands; row < end; ++row) {
      poll_after(p.width.input * p.channels / 4);
      band.make_row(row, /*follows_previous=*/ScratchKey::get(scratch) == row);
      ScratchKey::set(scratch, row + 1);
    }
  });
}

}  // namespace

const Family kBottleneck = {"bottleneck", compile_bottleneck, launch_bottleneck};

}  // namespace hr::cpu
