// The transpose of a convolution. With stride s, the result's pixels fall into s phases, by their position
// modulo s, and each phase is an ordinary convolution with some of the taps. Phases that have the same window
// become filters of one convolution. The others get their own, because a tap of zero that stood in for a
// missing one would let a NaN through.
#include <algorithm>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "base/shape.h"
#include "lower/common/convolution.h"
#include "lower/common/shapes.h"

namespace hr::lower {
namespace {

// Neighbouring phases along one axis that have the same window. Tap `first_tap + phase + i * tap_step`
// takes the input pixel at x to position `x + shift + i * dilation` of its phase.
struct PhaseRun {
  int64_t phases;
  int64_t taps = 0;
  int64_t first_tap = 0;
  int64_t shift = 0;
};

struct PhasedAxis {
  std::vector<PhaseRun> runs;
  int64_t tap_step;
  int64_t dilation;
  // Of each phase, the positions [first, first + size) are computed.
  int64_t first;
  int64_t size;
  // How much is cut from the front once the phases are interleaved.
  int64_t crop;
};

PhasedAxis split_into_phases(int64_t taps, int64_t stride, int64_t dilation, int64_t before, int64_t size) {
  const int64_t common = std::gcd(stride, dilation);
  const int64_t crop = before % stride;
  PhasedAxis axis = {.tap_step = stride / common,
                     .dilation = dilation / common,
                     .first = before / stride,
                     .size = ceil_div(crop + size, stride),
                     .crop = crop};
  std::map<int64_t, int64_t> first_tap_of_phase;
  for (int64_t tap = 0; tap < std::min(taps, axis.tap_step); ++tap)
    first_tap_of_phase[tap * dilation % stride] = tap;

  int64_t next_phase = 0;
  for (const auto& [phase, tap] : first_tap_of_phase) {
    // No tap reaches the phases in between.
    if (phase > next_phase) axis.runs.push_back({.phases = phase - next_phase});
    const PhaseRun run = {.phases = 1,
                          .taps = ceil_div(taps - tap, axis.tap_step),
                          .first_tap = tap,
                          .shift = tap * dilation / stride};
    if (dilation == 1 && phase > 0 && axis.runs.back().taps == run.taps) {
      ++axis.runs.back().phases;
    } else {
      axis.runs.push_back(run);
    }
    next_phase = phase + 1;
  }
  if (next_phase < stride) axis.runs.push_back({.phases = stride - next_phase});
  return axis;
}

// Emits one convolution for each choice of a run on every axis.
class PhaseConvolver {
 public:
  PhaseConvolver(Builder& b, Value x, Value w, Value bias, int64_t groups, std::vector<PhasedAxis> axes)
      : b_(b), x_(x), w_(w), bias_(bias), groups_(groups), axes_(std::move(axes)), rank_(std::ssize(axes_)) {}

  // [batch, positions..., groups, phases..., filters], for the chosen runs and all runs of the later axes.
  Value join_runs() {
    const auto axis = std::ssize(chosen_);
    if (axis == rank_) return convolve_chosen();
    Values parts;
    for (const PhaseRun& run : axes_[axis].runs) {
      chosen_.push_back(run);
      parts.push_back(join_runs());
      chosen_.pop_back();
    }
    return b_.concat(parts, rank_ + 2 + axis);
  }

 private:
  int64_t filters() const { return b_.shape(w_)[rank_]; }

  Value convolve_chosen() {
    Shape positions = {b_.shape(x_)[0]};
    for (const PhasedAxis& axis : axes_) positions.push_back(axis.size);
    Shape columns = {groups_};
    for (const PhaseRun& run : chosen_) columns.push_back(run.phases);
    columns.push_back(filters());
    const Shape result = joined(positions, columns);

    Value bias = b_.scalar_like(x_, 0);
    if (bias_) bias = b_.reshape(bias_, joined({{groups_}, Shape(rank_, 1), {filters()}}));
    if (std::ranges::count(chosen_, 0, &PhaseRun::taps) > 0) return b_.broadcast(bias, result);

    Value x = x_;
    ir::Window window = {.strides = Shape(rank_, 1)};
    for (int64_t i = 0; i < rank_; ++i) x = add_window_axis(window, x, i);
    const Value w = chosen_weights();
    const Value column_bias =
        bias_ ? b_.reshape(b_.broadcast(bias, columns), {checked_size(columns)}) : Value();
    return b_.reshape(emit_conv(b_, x, w, column_bias, window, groups_), result);
  }

  // Gives `x` without the pixels that lie before the first window.
  Value add_window_axis(ir::Window& window, Value x, int64_t i) {
    const PhasedAxis& axis = axes_[i];
    const PhaseRun& run = chosen_[i];
    const int64_t pixels = b_.shape(x)[i + 1];
    const int64_t reach = (run.taps - 1) * axis.dilation;
    const int64_t start = axis.first - run.shift - reach;
    const int64_t skipped = std::clamp<int64_t>(start, 0, pixels);
    window.taps.push_back(run.taps);
    window.dilations.push_back(run.taps > 1 ? axis.dilation : 1);
    window.before.push_back(std::max<int64_t>(-start, 0));
    window.after.push_back(std::max<int64_t>(start + axis.size + reach - pixels, 0));
    window.output.push_back(axis.size);
    return b_.slice(x, i + 1, skipped, pixels - skipped);
  }

  // [taps..., channels / groups, groups * phases... * filters], with the taps reversed.
  Value chosen_weights() {
    Value w = w_;
    Shape taps, taps_and_phases;
    Axes tap_axes, phase_axes;
    for (int64_t i = 0; i < rank_; ++i) {
      const PhaseRun& run = chosen_[i];
      w = taps_of_run(w, i);
      taps.push_back(run.taps);
      taps_and_phases.insert(taps_and_phases.end(), {run.taps, run.phases});
      tap_axes.push_back(2 * i);
      phase_axes.push_back(2 * i + 1);
    }
    const int64_t depth = b_.shape(w).back() / groups_;
    const int64_t filter_sets = groups_ * product(taps_and_phases) / product(taps);
    if (filter_sets == 1) return b_.move_axis(b_.reverse(w, axis_range(0, rank_)), rank_, rank_ + 1);

    w = b_.reshape(w, joined(taps_and_phases, {filters(), groups_, depth}));
    const int64_t filter_axis = 2 * rank_;
    const int64_t group_axis = filter_axis + 1;
    const int64_t depth_axis = filter_axis + 2;
    const Axes order = joined({tap_axes, {depth_axis, group_axis}, phase_axes, {filter_axis}});
    w = b_.transpose(b_.reverse(w, tap_axes), order);
    return b_.reshape(w, joined(taps, {depth, filter_sets * filters()}));
  }

  // Axis `i` becomes the run's taps times its phases.
  Value taps_of_run(Value w, int64_t i) {
    const PhaseRun& run = chosen_[i];
    const int64_t step = axes_[i].tap_step;
    if (run.phases == 1) return b_.slice(w, i, run.first_tap, run.taps, step);
    if (run.phases == step) return w;
    std::vector<int64_t> picked;
    for (int64_t tap = 0; tap < run.taps; ++tap) {
      for (int64_t phase = 0; phase < run.phases; ++phase)
        picked.push_back(run.first_tap + tap * step + phase);
    }
    return b_.gather(w, b_.constant(Tensor::of(picked)), i);
  }

  Builder& b_;
  const Value x_, w_, bias_;
  const int64_t groups_;
  const std::vector<PhasedAxis> axes_;
  const int64_t rank_;
  std::vector<PhaseRun> chosen_;
};

}  // namespace

Value convolve_back(Builder& b, Value x, Value w, Value bias, const ir::Window& forward, int64_t groups,
                    const Shape& sizes) {
  const int64_t rank = std::ssize(sizes);
  std::vector<PhasedAxis> axes;
  Shape uncropped = {b.shape(x)[0]};
  // Puts the phases of each axis right after its positions.
  Axes interleaving = {0};
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t stride = forward.strides[i];
    axes.push_back(
        split_into_phases(b.shape(w)[i], stride, forward.dilations[i], forward.before[i], sizes[i]));
    uncropped.push_back(axes[i].size * stride);
    interleaving.insert(interleaving.end(), {1 + i, rank + 2 + i});
  }
  uncropped.push_back(groups * b.shape(w)[rank]);
  interleaving.insert(interleaving.end(), {rank + 1, 2 * rank + 2});

  ir::Region kept = ir::whole(uncropped);
  for (int64_t i = 0; i < rank; ++i) {
    kept.starts[i + 1] = axes[i].crop;
    kept.sizes[i + 1] = sizes[i];
  }
  Value y = PhaseConvolver(b, x, w, bias, groups, std::move(axes)).join_runs();
  if (checked_size(forward.strides) > 1) y = b.transpose(y, interleaving);
  return b.slice(b.reshape(y, uncropped), std::move(kept));
}

}  // namespace hr::lower
