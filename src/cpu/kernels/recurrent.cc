// Recurrent cells. With sequences enough, a task takes a few in one direction through all their steps, so
// threads never wait for each other. Otherwise the threads share each step, and each keeps the weights of its
// own units in its cache. ir::Recurrent gives the layout of the operands and of the result.
#include <algorithm>

#include "base/interrupt.h"
#include "cpu/kernels/family.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Recurrent;

constexpr int64_t kMaxBlockSequences = 4 * kTileRows;
// The units that are computed together. They are whole panels, and the widest tile of one row with AVX2.
constexpr int64_t kSliceUnits = 64;

struct RecurrentParams {
  int64_t steps, directions, batch, size;
  int64_t block_sequences;
  // The tasks that share a step. With 1, the threads take different sequences or directions instead.
  int64_t step_tasks;
};

int64_t count_step_tasks(const RecurrentParams& p, int64_t gates, int threads) {
  // Less would not pay for the wait after each step.
  constexpr int64_t kMinTaskBytes = 96 << 10;
  // A small L2.
  constexpr int64_t kCacheBytes = 512 << 10;
  const int64_t weight_bytes = gates * p.size * p.size * kFloatBytes;
  const int64_t passes = ceil_div(p.batch, kTileRows);
  const bool has_sequences_for_all = p.directions * passes >= threads;
  // A few rows take less time than fetching the weights again does.
  const bool is_bound_by_weights = p.directions * passes <= 2 * threads && weight_bytes > kCacheBytes;
  if (p.batch > kMaxBlockSequences || (has_sequences_for_all && !is_bound_by_weights)) return 1;
  const int64_t tasks =
      std::min({int64_t{threads}, ceil_div(p.size, kSliceUnits), weight_bytes * passes / kMinTaskBytes});
  // The directions then take turns.
  return tasks > p.directions ? tasks : 1;
}

std::optional<Kernel> compile_recurrent(const KernelRequest& request) {
  if (!request.is_f32(Op::kRecurrent) || !request.node.get<Recurrent>().is_packed) return std::nullopt;
  const Shape& shape = request.node.type.shape;
  RecurrentParams p = {.steps = shape[0] - 2, .directions = shape[1], .batch = shape[2], .size = shape[3]};
  p.step_tasks = count_step_tasks(p, request.node.get<Recurrent>().gates(), request.threads);
  const int64_t threads_per_direction = p.step_tasks > 1 ? 1 : ceil_div(request.threads, p.directions);
  p.block_sequences = std::min(ceil_div(p.batch, threads_per_direction), kMaxBlockSequences);
  // The scratch holds the gates of each sequence, and two hidden states.
  return kernel_with(p, p.block_sequences * (request.input(0).shape[3] + 2 * p.size) * kFloatBytes);
}

// Each sequence is one row of the products.
class SequenceBlock {
 public:
  SequenceBlock(const KernelJob& job, int64_t direction, int64_t first_sequence, int64_t rows,
                std::byte* scratch)
      : job_(job),
        p_(job.params<RecurrentParams>()),
        attrs_(job.node.get<Recurrent>()),
        loops_(job.simd.arrays),
        size_(p_.size),
        gate_count_(attrs_.gates()),
        direction_(direction),
        first_sequence_(first_sequence),
        rows_(rows),
        gates_(reinterpret_cast<float*>(scratch)) {
    for (int64_t row = 0; row < rows_; ++row)
      lengths_[row] = std::clamp<int64_t>(job_.in<int32_t>(kLengths)[first_sequence_ + row], 0, p_.steps);
  }

  void run() const {
    for (int64_t row = 0; row < rows_; ++row)
      std::copy_n(job_.in(kState) + offset_of(0, row), size_, hidden_before(0, row));
    // The cell state is kept where the result ends with it.
    std::copy_n(job_.in(kState) + offset_of(1, 0), rows_ * size_, result(p_.steps + 1, 0));
    const int64_t longest = *std::max_element(lengths_, lengths_ + rows_);
    for (int64_t step = 0; step < longest; ++step) {
      poll_after(rows_ * size_ * gate_count_ * size_ / 8);
      // The candidate's product needs the reset state of all units.
      if (attrs_.cell == Recurrent::kGru) for_each_slice(step, [&](int64_t unit) { reset(step, unit); });
      for_each_slice(step, [&](int64_t unit) { advance(step, unit); });
    }
    for (int64_t row = 0; row < rows_; ++row) {
      std::copy_n(hidden_before(lengths_[row], row), size_, result(p_.steps, row));
      for (int64_t time = lengths_[row]; time < p_.steps; ++time) std::fill_n(result(time, row), size_, 0.0F);
    }
  }

 private:
  enum Operand : uint8_t { kInputs, kWeights, kState, kLengths, kResetBias };
  enum GruGate : uint8_t { kUpdateGate, kResetGate, kCandidate };

  // In a tensor of [any, directions, batch, size].
  int64_t offset_of(int64_t index, int64_t row) const {
    return ((index * p_.directions + direction_) * p_.batch + first_sequence_ + row) * size_;
  }
  float* result(int64_t time, int64_t row) const { return job_.out() + offset_of(time, row); }
  float* gate(int64_t row, int64_t number) const { return gates_ + (row * gate_count_ + number) * size_; }
  // Steps take turns with two of them, since one slice writes its units while others still read the old ones.
  float* hidden_before(int64_t step, int64_t row) const {
    return gate(rows_, 0) + (row * 2 + step % 2) * size_;
  }
  int64_t time_of(int64_t step, int64_t row) const {
    return direction_ >= attrs_.first_backward ? lengths_[row] - 1 - step : step;
  }

  // Calls `visit(first unit)`. Every other step goes backward, so that if the weights do not fit in the
  // cache, it starts with those that are still there.
  template <class Visit>
  void for_each_slice(int64_t step, const Visit& visit) const {
    const int64_t slices = ceil_div(size_, kSliceUnits);
    const auto run_task = [&](int64_t task, std::byte*) {
      const int64_t first = slices * task / p_.step_tasks;
      const int64_t end = slices * (task + 1) / p_.step_tasks;
      for (int64_t i = first; i < end; ++i) visit((step % 2 == 0 ? i : first + end - 1 - i) * kSliceUnits);
    };
    if (p_.step_tasks == 1) return run_task(0, nullptr);
    job_.for_each(p_.step_tasks, run_task);
  }

  // Sets a slice of one gate of every sequence to its row of `x` times that gate's recurrent weights.
  void multiply(int64_t number, int64_t unit, const float* x, int64_t stride) const {
    const int64_t width = job_.simd.float_product.packing.width;
    const int64_t column = (direction_ * gate_count_ + number) * round_up(size_, width) + unit;
    // Passes of equal size leave none with too few sums.
    const int64_t passes = ceil_div(rows_, SmallProduct::kMaxRows);
    for (int64_t pass = 0; pass < passes; ++pass) {
      const int64_t row = rows_ * pass / passes;
      loops_.small_product({.left = x + row * stride,
                            .left_stride = stride,
                            .rows = rows_ * (pass + 1) / passes - row,
                            .depth = size_,
                            .right = job_.in(kWeights) + column * size_,
                            .right_stride = width,
                            .panel_width = width,
                            .panel_stride = width * size_,
                            .columns = std::min(kSliceUnits, size_ - unit),
                            .out = gate(row, number) + unit,
                            .out_stride = gate_count_ * size_});
    }
  }

  void multiply_hidden_state(int64_t step, int64_t gates, int64_t unit) const {
    for (int64_t i = 0; i < gates; ++i)
      multiply(step % 2 == 0 ? i : gates - 1 - i, unit, hidden_before(step, 0), 2 * size_);
  }

  CellUnits units_of(int64_t step, int64_t row, int64_t unit) const {
    const int64_t sequence = time_of(step, row) * p_.batch + first_sequence_ + row;
    const bool resets_last = attrs_.cell == Recurrent::kGruResetLast;
    return {.count = std::min(kSliceUnits, size_ - unit),
            .products = gate(row, 0) + unit,
            .input = job_.in(kInputs) + (sequence * p_.directions + direction_) * gate_count_ * size_ + unit,
            .gate_stride = size_,
            .previous = hidden_before(step, row) + unit,
            .cell = result(p_.steps + 1, row) + unit,
            .reset_bias = resets_last ? job_.in(kResetBias) + direction_ * size_ + unit : nullptr,
            .hidden = hidden_before(step + 1, row) + unit};
  }

  void reset(int64_t step, int64_t unit) const {
    multiply_hidden_state(step, /*gates=*/2, unit);
    for (int64_t row = 0; row < rows_; ++row) {
      if (step < lengths_[row]) loops_.gru_reset(units_of(step, row, unit));
    }
  }

  void advance(int64_t step, int64_t unit) const {
    if (attrs_.cell == Recurrent::kGru) {
      multiply(kCandidate, unit, gate(0, kResetGate), gate_count_ * size_);
    } else {
      multiply_hidden_state(step, gate_count_, unit);
    }
    auto* cell = loops_.gru_cell;
    if (attrs_.cell == Recurrent::kTanh) cell = loops_.tanh_cell;
    if (attrs_.cell == Recurrent::kLstm) cell = loops_.lstm_cell;
    for (int64_t row = 0; row < rows_; ++row) {
      if (step >= lengths_[row]) continue;
      const CellUnits units = units_of(step, row, unit);
      cell(units);
      std::copy_n(units.hidden, units.count, result(time_of(step, row), row) + unit);
    }
  }

  const KernelJob& job_;
  const RecurrentParams& p_;
  const Recurrent& attrs_;
  const ArrayLoops& loops_;
  const int64_t size_, gate_count_, direction_, first_sequence_, rows_;
  // [row][gate][size], and then the hidden states as [row][2][size].
  float* const gates_;
  int64_t lengths_[kMaxBlockSequences] = {};
};

void launch_recurrent(const KernelJob& job) {
  const auto& p = job.params<RecurrentParams>();
  ir::check_lengths(job.inputs[3], p.steps);
  if (p.step_tasks > 1) {
    for (int64_t direction = 0; direction < p.directions; ++direction)
      SequenceBlock(job, direction, 0, p.batch, job.scratch).run();
    return;
  }
  const int64_t blocks = ceil_div(p.batch, p.block_sequences);
  job.for_each(p.directions * blocks, [&](int64_t task, std::byte* scratch) {
    const int64_t direction = task / blocks;
    const int64_t first = task % blocks * p.block_sequences;
    SequenceBlock(job, direction, first, std::min(p.block_sequences, p.batch - first), scratch).run();
  });
}

}  // namespace

const Family kRecurrent = {"recurrent", compile_recurrent, launch_recurrent};

}  // namespace hr::cpu
