// Weighted sums of picked rows: resampling, and the bins of RoiAlign's boxes.
#include "base/element.h"
#include "base/interrupt.h"
#include "cpu/kernels/family.h"
#include "ir/roi_bins.h"

namespace hr::cpu {
namespace {

// Collects rows and their weights, and adds them to `out` a few at a time. Call `flush` at the end.
class WeightedSum {
 public:
  WeightedSum(const Simd& simd, int64_t channels, float* out) : simd_(simd), channels_(channels), out_(out) {}

  void add(const float* row, float weight) {
    if (count_ == kMaxRows) flush();
    rows_[count_] = row;
    weights_[count_] = weight;
    ++count_;
  }

  void flush() {
    simd_.windows.weighted_sum(rows_, weights_, count_, channels_, /*accumulates=*/has_flushed_, out_);
    count_ = 0;
    has_flushed_ = true;
  }

 private:
  static constexpr int64_t kMaxRows = 16;

  const Simd& simd_;
  int64_t channels_;
  float* out_;
  int64_t count_ = 0;
  bool has_flushed_ = false;
  const float* rows_[kMaxRows];
  float weights_[kMaxRows];
};

// The input is [outer][input_size][inner], and the result [outer][output_size][inner].
struct ResampleParams {
  int64_t input_size, output_size, inner, taps;
};

std::optional<Kernel> compile_resample(const KernelRequest& request) {
  if (!request.is_f32(ir::Op::kResample)) return std::nullopt;
  const Shape& shape = request.input(0).shape;
  const int64_t axis = request.node.get<ir::AlongAxis>().axis;
  return kernel_with(ResampleParams{.input_size = shape[axis],
                                    .output_size = request.node.type.shape[axis],
                                    .inner = product(shape, axis + 1, std::ssize(shape)),
                                    .taps = request.input(1).shape[1]});
}

void resample_rows(const KernelJob& job, int64_t begin, int64_t end) {
  const ResampleParams p = job.params<ResampleParams>();
  const auto* const indices = job.in<int64_t>(1);
  const float* const weights = job.in(2);
  const float* x = job.in(0) + begin / p.output_size * p.input_size * p.inner;
  const auto source_of = [&](int64_t tap) {
    const int64_t index = indices[tap] < 0 ? indices[tap] + p.input_size : indices[tap];
    return x + index * p.inner;
  };
  int64_t position = begin % p.output_size;
  for (int64_t row = begin; row < end; ++row) {
    if (position == p.output_size) {
      position = 0;
      x += p.input_size * p.inner;
    }
    const int64_t first_tap = position * p.taps;
    const int64_t end_tap = first_tap + p.taps;
    if (p.inner == 1) {
      float sum = 0;
      for (int64_t tap = first_tap; tap < end_tap; ++tap)
        sum += weights[tap] != 0 ? weights[tap] * *source_of(tap) : 0;
      job.out()[row] = sum;
    } else {
      WeightedSum sum(job.simd, p.inner, job.out() + row * p.inner);
      for (int64_t tap = first_tap; tap < end_tap; ++tap) {
        if (weights[tap] != 0) sum.add(source_of(tap), weights[tap]);
      }
      sum.flush();
    }
    ++position;
  }
}

// The indices are the engine's own, so nothing changes them after the check.
void launch_resample(const KernelJob& job) {
  const auto& p = job.params<ResampleParams>();
  const auto* const indices = job.in<int64_t>(1);
  for (int64_t i = 0; i < p.output_size * p.taps; ++i) {
    if (indices[i] >= p.input_size || indices[i] < -p.input_size) ir::checked_index(indices[i], p.input_size);
  }
  const int64_t row_cost = p.taps * (p.inner + 4);
  job.for_ranges(job.node.type.size() / p.inner, row_cost,
                 [&](int64_t begin, int64_t end, std::byte*) { resample_rows(job, begin, end); });
}

std::optional<Kernel> compile_roi_align(const KernelRequest& request) {
  return plain_kernel_if(request.is_f32(ir::Op::kRoiAlign) && !request.node.get<ir::RoiAlign>().is_max);
}

// The mean of one bin's samples, each of which is interpolated from four pixels. A box is (left, top, right,
// bottom), and its bins are numbered row by row.
void average_bin(const KernelJob& job, const float* image, const float* box, int64_t bin, float* out) {
  const auto& attrs = job.node.get<ir::RoiAlign>();
  const Shape& shape = job.inputs[0].type->shape;
  const int64_t width = shape[2];
  const int64_t channels = shape[3];
  const ir::RoiAxis rows(attrs, box[1], box[3], attrs.height, shape[1]);
  const ir::RoiAxis columns(attrs, box[0], box[2], attrs.width, width);
  const auto samples = static_cast<float>(rows.samples() * columns.samples());
  WeightedSum sum(job.simd, channels, out);
  for (int64_t i = 0; i < rows.samples(); ++i) {
    poll_after(columns.samples() * channels);
    const ir::RoiAxis::Sample y = rows.sample(bin / attrs.width, i);
    for (int64_t j = 0; j < columns.samples(); ++j) {
      const ir::RoiAxis::Sample x = columns.sample(bin % attrs.width, j);
      for (int corner = 0; corner < 4; ++corner) {
        const int64_t pixel = y.pixels[corner / 2] * width + x.pixels[corner % 2];
        sum.add(image + pixel * channels, y.weights[corner / 2] * x.weights[corner % 2] / samples);
      }
    }
  }
  sum.flush();
}

void launch_roi_align(const KernelJob& job) {
  const auto& attrs = job.node.get<ir::RoiAlign>();
  const Shape& shape = job.inputs[0].type->shape;
  const int64_t images = shape[0];
  const int64_t channels = shape[3];
  const int64_t image_floats = shape[1] * shape[2] * channels;
  const int64_t boxes = job.node.type.shape[0];
  const int64_t bins = attrs.height * attrs.width;
  const ir::Operand& image_numbers = job.inputs[2];
  const Load<int64_t> load = loader<int64_t>(image_numbers.type->dtype);
  for (int64_t box = 0; box < boxes; ++box) ir::checked_index(load(image_numbers.data, box), images);
  job.for_ranges(boxes * bins, 16 * channels, [&](int64_t begin, int64_t end, std::byte*) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t box = i / bins;
      // This stays in range even if another thread changes the caller's array after the check.
      const int64_t image = (load(image_numbers.data, box) % images + images) % images;
      average_bin(job, job.in(0) + image * image_floats, job.in(1) + 4 * box, i % bins,
                  job.out() + i * channels);
    }
  });
}

}  // namespace

const Family kResample = {"resample", compile_resample, launch_resample};
const Family kRoiAlign = {"roi_align", compile_roi_align, launch_roi_align};

}  // namespace hr::cpu
