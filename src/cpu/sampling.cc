// Weighted sums of picked rows: resampling, and the bins of boxes.
#include "base/element.h"
#include "base/interrupt.h"
#include "cpu/family.h"
#include "ir/roi_bins.h"

namespace hr::cpu {
namespace {

// Collects taps, and adds them to `out` a few at a time.
class Blender {
 public:
  Blender(const Simd& simd, int64_t channels, float* out) : simd_(simd), channels_(channels), out_(out) {}

  void add(const float* row, float weight) {
    if (count_ == kMostTaps) flush();
    rows_[count_] = row;
    weights_[count_++] = weight;
  }

  void flush() {
    simd_.blend(rows_, weights_, count_, channels_, has_flushed_, out_);
    count_ = 0;
    has_flushed_ = true;
  }

 private:
  static constexpr int64_t kMostTaps = 16;

  const Simd& simd_;
  int64_t channels_, count_ = 0;
  float* out_;
  bool has_flushed_ = false;
  const float* rows_[kMostTaps];
  float weights_[kMostTaps];
};

std::optional<Kernel> compile_resample(const Request& request) {
  return request.is_f32(ir::Op::kResample) ? std::optional(Kernel()) : std::nullopt;
}

// The indices are the engine's own, so nothing changes them after the check.
void launch_resample(const Job& job) {
  const Shape& shape = job.inputs[0].type->shape;
  const int64_t axis = job.node.get<ir::AlongAxis>().axis, size = shape[axis],
                inner = product(shape, axis + 1, std::ssize(shape));
  const int64_t count = job.node.type.shape[axis], taps = job.inputs[1].type->shape[1];
  const auto* indices = job.in<int64_t>(1);
  const float* weights = job.in(2);
  for (int64_t i = 0; i < count * taps; ++i) {
    if (indices[i] >= size || indices[i] < -size) ir::checked_index(indices[i], size);
  }
  job.for_ranges(job.node.type.size() / inner, taps * (inner + 4),
                 [&](int64_t begin, int64_t end, std::byte*) {
                   const float* x = job.in(0) + begin / count * size * inner;
                   const auto source = [&](int64_t tap) {
                     return x + (indices[tap] + (indices[tap] < 0 ? size : 0)) * inner;
                   };
                   for (int64_t row = begin, i = begin % count; row < end; ++row, ++i) {
                     if (i == count) i = 0, x += size * inner;
                     if (inner == 1) {
                       float sum = 0;
                       for (int64_t tap = i * taps; tap < (i + 1) * taps; ++tap)
                         sum += weights[tap] != 0 ? weights[tap] * *source(tap) : 0;
                       job.out()[row] = sum;
                       continue;
                     }
                     Blender blender(job.simd, inner, job.out() + row * inner);
                     for (int64_t tap = i * taps; tap < (i + 1) * taps; ++tap) {
                       if (weights[tap] != 0) blender.add(source(tap), weights[tap]);
                     }
                     blender.flush();
                   }
                 });
}

std::optional<Kernel> compile_roi_align(const Request& request) {
  return request.is_f32(ir::Op::kRoiAlign) && !request.node.get<ir::RoiAlign>().is_max
             ? std::optional(Kernel())
             : std::nullopt;
}

void launch_roi_align(const Job& job) {
  const auto& attrs = job.node.get<ir::RoiAlign>();
  const Shape& shape = job.inputs[0].type->shape;
  const int64_t boxes = job.node.type.shape[0], channels = shape[3], bins = attrs.height * attrs.width;
  const auto image_of = [&, read = loader<int64_t>(job.inputs[2].type->dtype)](int64_t box) {
    return read(job.inputs[2].data, box);
  };
  for (int64_t box = 0; box < boxes; ++box) ir::checked_index(image_of(box), shape[0]);
  job.for_ranges(boxes * bins, 16 * channels, [&](int64_t begin, int64_t end, std::byte*) {
    for (int64_t bin = begin; bin < end; ++bin) {
      const float* edges = job.in(1) + bin / bins * 4;
      const float* image = job.in(0) + (image_of(bin / bins) % shape[0] + shape[0]) % shape[0] * shape[1] *
                                           shape[2] * channels;
      const ir::RoiAxis rows(attrs, edges[1], edges[3], attrs.height, shape[1]),
          columns(attrs, edges[0], edges[2], attrs.width, shape[2]);
      const auto count = static_cast<float>(rows.samples() * columns.samples());
      Blender blender(job.simd, channels, job.out() + bin * channels);
      for (int64_t i = 0; i < rows.samples(); ++i) {
        poll_after(columns.samples() * channels);
        const ir::RoiAxis::Sample y = rows.sample(bin % bins / attrs.width, i);
        for (int64_t j = 0; j < columns.samples(); ++j) {
          const ir::RoiAxis::Sample x = columns.sample(bin % attrs.width, j);
          for (int corner = 0; corner < 4; ++corner) {
            blender.add(image + (y.pixels[corner / 2] * shape[2] + x.pixels[corner % 2]) * channels,
                        y.weights[corner / 2] * x.weights[corner % 2] / count);
          }
        }
      }
      blender.flush();
    }
  });
}

}  // namespace

const Family kResample = {"resample", compile_resample, launch_resample};
const Family kRoiAlign = {"roi_align", compile_roi_align, launch_roi_align};

}  // namespace hr::cpu
