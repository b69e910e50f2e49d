// A thread goes down a band of an image. It expands each row when the window first reaches it, into a ring of
// rows, and projects each filtered row at once. So the wide tensors never leave its cache.
#include <utility>

#include "base/interrupt.h"
#include "cpu/geometry.h"

namespace hr::cpu {
namespace {

struct Params {
  Geometry::Axis height, width;
  int64_t depth, channels, columns, bands;
  // In the scratch.
  int64_t ring_rows, ring, filtered, zeros, table;
};

std::optional<Kernel> compile(const Request& request) {
  if (request.node.op != ir::Op::kBottleneck) return std::nullopt;
  const auto& attrs = request.node.get<ir::Bottleneck>();
  const Geometry geometry(attrs.window, request.input(0).shape);
  Params p = {geometry.axes[1], geometry.axes[2], geometry.channels,
              request.input(attrs.expansion ? 4 : 2).size(), request.node.type.shape.back()};
  // A band that does not follow its thread's last one expands some rows again.
  const int64_t rows = request.node.type.shape[0] * p.height.output;
  p.bands = request.threads == 1 ? 1 : std::clamp<int64_t>(rows / 3, 1, int64_t{4} * request.threads);
  if (p.bands > request.threads) p.bands -= p.bands % request.threads;
  p.ring_rows = attrs.expansion ? std::min((p.height.taps - 1) * p.height.dilation + 1, p.height.input) : 0;
  int64_t bytes = kAlignment;
  const auto floats = [&](int64_t count) {
    return std::exchange(bytes, bytes + round_up(count * 4, kAlignment));
  };
  p.ring = floats(p.ring_rows * p.width.input * p.channels);
  p.filtered = floats(p.width.output * p.channels);
  p.zeros = floats(p.channels);
  p.table = bytes;
  bytes += std::max({p.height.taps * depthwise_span(p.width), p.width.input, p.width.output}) *
           int64_t{sizeof(float*)};
  const bool has_residual = attrs.projection.value_or(attrs.epilogue).residual;
  return kernel_with(p, bytes, has_residual ? 1U << (request.node.inputs.size() - 1) : 0);
}

class Band {
 public:
  Band(const Job& job, std::byte* scratch)
      : job_(job),
        p_(job.params<Params>()),
        attrs_(job.node.get<ir::Bottleneck>()),
        scratch_(scratch),
        table_(reinterpret_cast<const float**>(scratch + p_.table)) {
    std::fill_n(at(p_.zeros), p_.channels, 0.0F);
  }

  /// Rows are numbered through all images. `follows` if the ring is as the row before left it.
  void make_row(int64_t row, bool follows) const {
    const int64_t image = row / p_.height.output, y = row % p_.height.output;
    const int64_t top = y * p_.height.stride - p_.height.before,
                  reach = (p_.height.taps - 1) * p_.height.dilation + 1;
    const int64_t first_new = follows && y > 0 ? std::max(top, top - p_.height.stride + reach) : top;
    for (int64_t i = std::max<int64_t>(first_new, 0);
         attrs_.expansion && i < std::min(top + reach, p_.height.input); ++i)
      multiply(1, *attrs_.expansion, given_row(image, i), p_.width.input, p_.depth, ring_row(i), 0);

    const int64_t span = depthwise_span(p_.width), offset = row * p_.width.output * p_.columns;
    for (int64_t tap = 0; tap < p_.height.taps; ++tap) {
      const int64_t i = top + tap * p_.height.dilation;
      const float* const start = i < 0 || i >= p_.height.input ? nullptr
                                 : attrs_.expansion            ? ring_row(i)
                                                               : given_row(image, i);
      for (int64_t x = -p_.width.before, k = 0; k < span; ++k, ++x)
        table_[tap * span + k] =
            start != nullptr && x >= 0 && x < p_.width.input ? start + x * p_.channels : at(p_.zeros);
    }
    const size_t weights = attrs_.expansion ? 3 : 1;
    float* const filtered = attrs_.projection ? at(p_.filtered) : job_.out() + offset;
    job_.simd.depthwise({table_, span, p_.height.taps, p_.width.taps, p_.width.stride, p_.width.dilation,
                         job_.in(weights), p_.channels, p_.width.output, filtered,
                         finish(weights, attrs_.epilogue, offset)});
    if (attrs_.projection)
      multiply(weights + 2, *attrs_.projection, filtered, p_.width.output, p_.channels, job_.out() + offset,
               offset);
  }

 private:
  float* at(int64_t offset) const { return reinterpret_cast<float*>(scratch_ + offset); }
  float* ring_row(int64_t y) const { return at(p_.ring) + y % p_.ring_rows * p_.width.input * p_.channels; }
  const float* given_row(int64_t image, int64_t y) const {
    return job_.in(0) + (image * p_.height.input + y) * p_.width.input * p_.depth;
  }

  Finish finish(size_t weights, const ir::Epilogue& epilogue, int64_t offset) const {
    return {job_.in(weights + 1), epilogue.residual ? job_.in(weights + 2) + offset : nullptr,
            epilogue.bounds, epilogue.activation};
  }

  void multiply(size_t weights, const ir::Epilogue& epilogue, const float* x, int64_t pixels, int64_t depth,
                float* out, int64_t offset) const {
    for (int64_t i = 0; i < pixels; ++i) table_[i] = x + i * depth;
    const int64_t columns = job_.inputs[weights + 1].type->size();
    job_.simd.product_of(ir::Words::kFloats)({table_, pixels, 1, depth, job_.in(weights), columns, out,
                                              columns, finish(weights, epilogue, offset)});
  }

  const Job& job_;
  const Params& p_;
  const ir::Bottleneck& attrs_;
  std::byte* const scratch_;
  const float** const table_;
};

void launch(const Job& job) {
  const auto& p = job.params<Params>();
  const int64_t rows = job.node.type.shape[0] * p.height.output;
  job.clear_held();
  job.for_each_forward(p.bands, [&](int64_t index, std::byte* scratch) {
    const Band band(job, scratch);
    for (int64_t row = rows * index / p.bands; row < rows * (index + 1) / p.bands; ++row) {
      poll_after(p.width.input * p.channels / 4);
      band.make_row(row, std::exchange(Job::held_in(scratch), row + 1) == row);
    }
  });
}

}  // namespace

const Family kBottleneck = {"bottleneck", compile, launch};

}  // namespace hr::cpu
