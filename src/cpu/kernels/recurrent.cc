// Recurrent cells. A task takes a few sequences in one direction through all their steps, so threads
// never wait for each other. ir::Recurrent gives the layout of the operands and of the result.
#include <algorithm>

#include "base/interrupt.h"
#include "cpu/kernels/family.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Recurrent;

constexpr int64_t kMaxBlockSequences = 4 * kTileRows;

struct RecurrentParams {
  int64_t steps, directions, batch, size;
  int64_t block_sequences;
};

std::optional<Kernel> compile_recurrent(const KernelRequest& request) {
  if (!request.is_f32(Op::kRecurrent) || !request.node.get<Recurrent>().is_packed) return std::nullopt;
  const Shape& shape = request.node.type.shape;
  RecurrentParams p = {.steps = shape[0] - 2, .directions = shape[1], .batch = shape[2], .size = shape[3]};
  const int64_t threads_per_direction = ceil_div(request.threads, p.directions);
  p.block_sequences = std::min(ceil_div(p.batch, threads_per_direction), kMaxBlockSequences);
  // The scratch holds the gates of each sequence.
  return kernel_with(p, p.block_sequences * request.input(0).shape[3] * kFloatBytes);
}

// Each sequence is one row of the products.
class SequenceBlock {
 public:
  SequenceBlock(const KernelJob& job, int64_t direction, int64_t first_sequence, int64_t rows, float* gates)
      : job_(job),
        p_(job.params<RecurrentParams>()),
        attrs_(job.node.get<Recurrent>()),
        size_(p_.size),
        gate_count_(attrs_.gates()),
        direction_(direction),
        first_sequence_(first_sequence),
        rows_(rows),
        gates_(gates) {}

  void run() {
    std::copy_n(job_.in(kState) + offset_of(0, 0), rows_ * size_, hidden_state(0));
    std::copy_n(job_.in(kState) + offset_of(1, 0), rows_ * size_, cell_state(0));
    for (int64_t row = 0; row < rows_; ++row) {
      lengths_[row] = std::clamp<int64_t>(job_.in<int32_t>(kLengths)[first_sequence_ + row], 0, p_.steps);
      for (int64_t time = lengths_[row]; time < p_.steps; ++time) std::fill_n(result(time, row), size_, 0.0F);
    }
    const int64_t longest = *std::max_element(lengths_, lengths_ + rows_);
    for (int64_t step = 0; step < longest; ++step) {
      poll_after(rows_ * size_ * gate_count_ * size_ / 8);
      switch (attrs_.cell) {
        case Recurrent::kTanh: step_tanh(step); break;
        case Recurrent::kLstm: step_lstm(step); break;
        case Recurrent::kGru:
        case Recurrent::kGruResetLast: step_gru(step); break;
      }
    }
  }

 private:
  enum Operand : uint8_t { kInputs, kWeights, kState, kLengths, kResetBias };

  // In a tensor of [any, directions, batch, size].
  int64_t offset_of(int64_t index, int64_t row) const {
    return ((index * p_.directions + direction_) * p_.batch + first_sequence_ + row) * size_;
  }
  float* result(int64_t time, int64_t row) const { return job_.out() + offset_of(time, row); }
  // The state is kept where the result ends with it.
  float* hidden_state(int64_t row) const { return result(p_.steps, row); }
  float* cell_state(int64_t row) const { return result(p_.steps + 1, row); }
  float* gate(int64_t row, int64_t number) const { return gates_ + (row * gate_count_ + number) * size_; }
  const float* input(int64_t time, int64_t row) const {
    const int64_t sequence = time * p_.batch + first_sequence_ + row;
    return job_.in(kInputs) + (sequence * p_.directions + direction_) * gate_count_ * size_;
  }

  // a = op(a, b), over so many neighbouring gates.
  void combine(Op op, float* a, const float* b, int64_t gates = 1) const {
    const float* const operands[] = {a, b, a};
    job_.simd.arrays.instruction({op, DType::kFloat32}, operands, gates * size_, a);
  }
  // a = op(a), likewise.
  void apply(Op op, float* a, int64_t gates = 1) const { combine(op, a, a, gates); }

  // Sets one gate of every sequence to its row of `x` times that gate's recurrent weights.
  void multiply(int64_t number, const float* x, int64_t stride, const float* bias = nullptr) const {
    const std::byte* table[kMaxBlockSequences];
    for (int64_t row = 0; row < rows_; ++row) table[row] = bytes_of(x + row * stride);
    const ProductKernel& kernel = job_.simd.float_product;
    const int64_t gate_weights = size_ * round_up(size_, kernel.packing.width);
    kernel.multiply(
        {.rows = table,
         .row_count = rows_,
         .depth = size_,
         .weights = bytes_of(job_.in(kWeights) + (direction_ * gate_count_ + number) * gate_weights),
         .columns = size_,
         .out = gate(0, number),
         .out_stride = gate_count_ * size_,
         .post_ops = PostOps{.bias = bias}});
  }
  void multiply_hidden_state(int64_t gates) const {
    for (int64_t number = 0; number < gates; ++number) multiply(number, hidden_state(0), size_);
  }

  // Calls `visit(row, time)` for each sequence that has not ended.
  template <class Visit>
  void for_each_sequence(int64_t step, const Visit& visit) const {
    const bool is_backward = direction_ >= attrs_.first_backward;
    for (int64_t row = 0; row < rows_; ++row) {
      if (step < lengths_[row]) visit(row, is_backward ? lengths_[row] - 1 - step : step);
    }
  }

  void store_hidden(const float* hidden, int64_t row, int64_t time) const {
    std::copy_n(hidden, size_, hidden_state(row));
    std::copy_n(hidden, size_, result(time, row));
  }

  void step_tanh(int64_t step) const {
    multiply_hidden_state(1);
    for_each_sequence(step, [&](int64_t row, int64_t time) {
      float* const hidden = gate(row, 0);
      combine(Op::kAdd, hidden, input(time, row));
      apply(Op::kTanh, hidden);
      store_hidden(hidden, row, time);
    });
  }

  void step_lstm(int64_t step) const {
    multiply_hidden_state(4);
    for_each_sequence(step, [&](int64_t row, int64_t time) {
      float* const input_gate = gate(row, 0);
      float* const output_gate = gate(row, 1);
      float* const forget_gate = gate(row, 2);
      float* const candidate = gate(row, 3);
      float* const cell = cell_state(row);
      combine(Op::kAdd, input_gate, input(time, row), /*gates=*/4);
      apply(Op::kSigmoid, input_gate, /*gates=*/3);
      apply(Op::kTanh, candidate);
      combine(Op::kMul, candidate, input_gate);
      combine(Op::kMul, cell, forget_gate);
      combine(Op::kAdd, cell, candidate);

      float* const hidden = candidate;
      std::copy_n(cell, size_, hidden);
      apply(Op::kTanh, hidden);
      combine(Op::kMul, hidden, output_gate);
      store_hidden(hidden, row, time);
    });
  }

  void step_gru(int64_t step) const {
    enum Gate : uint8_t { kUpdateGate, kResetGate, kCandidate };
    const bool resets_last = attrs_.cell == Recurrent::kGruResetLast;
    multiply_hidden_state(2);
    for_each_sequence(step, [&](int64_t row, int64_t time) {
      combine(Op::kAdd, gate(row, kUpdateGate), input(time, row), /*gates=*/2);
      apply(Op::kSigmoid, gate(row, kUpdateGate), /*gates=*/2);
      if (!resets_last) combine(Op::kMul, gate(row, kResetGate), hidden_state(row));
    });
    if (resets_last) {
      multiply(kCandidate, hidden_state(0), size_, job_.in(kResetBias) + direction_ * size_);
    } else {
      multiply(kCandidate, gate(0, kResetGate), gate_count_ * size_);
    }
    for_each_sequence(step, [&](int64_t row, int64_t time) {
      float* const candidate = gate(row, kCandidate);
      if (resets_last) combine(Op::kMul, candidate, gate(row, kResetGate));
      combine(Op::kAdd, candidate, input(time, row) + kCandidate * size_);
      apply(Op::kTanh, candidate);
      // hidden = (hidden - candidate) * update gate + candidate
      float* const hidden = hidden_state(row);
      combine(Op::kSub, hidden, candidate);
      combine(Op::kMul, hidden, gate(row, kUpdateGate));
      combine(Op::kAdd, hidden, candidate);
      std::copy_n(hidden, size_, result(time, row));
    });
  }

  const KernelJob& job_;
  const RecurrentParams& p_;
  const Recurrent& attrs_;
  const int64_t size_, gate_count_, direction_, first_sequence_, rows_;
  // [row][gate][size]
  float* const gates_;
  int64_t lengths_[kMaxBlockSequences] = {};
};

void launch_recurrent(const KernelJob& job) {
  const auto& p = job.params<RecurrentParams>();
  ir::check_lengths(job.inputs[3], p.steps);
  const int64_t blocks = ceil_div(p.batch, p.block_sequences);
  job.for_each(p.directions * blocks, [&](int64_t task, std::byte* scratch) {
    const int64_t direction = task / blocks;
    const int64_t first = task % blocks * p.block_sequences;
    const int64_t count = std::min(p.block_sequences, p.batch - first);
    SequenceBlock(job, direction, first, count, reinterpret_cast<float*>(scratch)).run();
  });
}

}  // namespace

const Family kRecurrent = {"recurrent", compile_recurrent, launch_recurrent};

}  // namespace hr::cpu
