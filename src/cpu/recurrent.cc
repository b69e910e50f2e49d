// Recurrent cells. A task takes a few sequences in one direction through all their steps, so threads
// never wait for each other.
#include "base/interrupt.h"
#include "cpu/family.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Recurrent;

constexpr int64_t kMostRows = 4 * kTileRows;

struct Params {
  int64_t block_rows;
};

std::optional<Kernel> compile(const Request& request) {
  if (!request.is_f32(Op::kRecurrent) || !request.node.get<Recurrent>().is_packed) return std::nullopt;
  const Shape& shape = request.node.type.shape;
  const int64_t rows = std::min(ceil_div(shape[2], ceil_div(request.threads, shape[1])), kMostRows);
  return kernel_with(Params{rows}, rows * request.input(0).shape[3] * int64_t{sizeof(float)});
}

class Block {
 public:
  Block(const Job& job, int64_t direction, int64_t first, int64_t rows, float* sums)
      : job_(job),
        attrs_(job.node.get<Recurrent>()),
        shape_(job.node.type.shape),
        steps_(shape_[0] - 2),
        size_(shape_[3]),
        width_(attrs_.gates() * size_),
        direction_(direction),
        first_(first),
        rows_(rows),
        sums_(sums) {}

  void run() {
    const int64_t plane = shape_[1] * shape_[2] * size_;
    for (int64_t part = 0; part < 2; ++part)
      std::copy_n(job_.in(2) + (out(part, 0) - job_.out()), rows_ * size_, out(steps_, 0) + part * plane);
    for (int64_t row = 0; row < rows_; ++row) {
      lengths_[row] = std::clamp<int64_t>(job_.in<int32_t>(3)[first_ + row], 0, steps_);
      for (int64_t time = lengths_[row]; time < steps_; ++time) std::fill_n(out(time, row), size_, 0.0F);
    }
    for (int64_t step = 0, end = *std::max_element(lengths_, lengths_ + rows_); step < end; ++step) {
      poll_after(rows_ * size_ * width_ / 8);
      advance(step);
    }
  }

 private:
  float* out(int64_t time, int64_t row) const {
    return job_.out() + ((time * shape_[1] + direction_) * shape_[2] + first_ + row) * size_;
  }

  // a = op(a, b), over `gates` gates.
  void update(Op op, float* a, const float* b = nullptr, int64_t gates = 1) const {
    const float* operands[] = {a, b != nullptr ? b : a, a};
    job_.simd.instruction({op, DType::kFloat32}, operands, gates * size_, a);
  }

  void recall(int64_t gate, const float* from, int64_t stride, const float* bias = nullptr) const {
    const float* table[kMostRows];
    for (int64_t row = 0; row < rows_; ++row) table[row] = from + row * stride;
    const float* weights =
        job_.in(1) + (direction_ * attrs_.gates() + gate) * size_ * round_up(size_, job_.simd.panel_width);
    job_.simd.product_of(ir::Words::kFloats)({table,
                                              rows_,
                                              1,
                                              size_,
                                              weights,
                                              size_,
                                              sums_ + gate * size_,
                                              width_,
                                              {bias, nullptr, {}, Op::kCast}});
  }

  // Calls `visit(sums, inputs, row, time)` for each sequence that has not ended.
  template <class Visit>
  void for_each_row(int64_t step, const Visit& visit) const {
    for (int64_t row = 0; row < rows_; ++row) {
      if (step >= lengths_[row]) continue;
      const int64_t time = direction_ >= attrs_.first_backward ? lengths_[row] - 1 - step : step;
      visit(sums_ + row * width_,
            job_.in(0) + ((time * shape_[2] + first_ + row) * shape_[1] + direction_) * width_, row, time);
    }
  }

  void advance(int64_t step) const {
    const bool is_gru = attrs_.gates() == 3;
    for (int64_t gate = 0; gate < (is_gru ? 2 : attrs_.gates()); ++gate) recall(gate, out(steps_, 0), size_);
    if (is_gru) return finish_gru(step);
    for_each_row(step, [&](float* sums, const float* inputs, int64_t row, int64_t time) {
      float* hidden = sums + width_ - size_;
      update(Op::kAdd, sums, inputs, attrs_.gates());
      update(Op::kTanh, hidden);
      if (attrs_.cell == Recurrent::kLstm) {
        float* memory = out(steps_ + 1, row);
        update(Op::kSigmoid, sums, nullptr, 3);
        update(Op::kMul, hidden, sums);
        update(Op::kMul, memory, sums + 2 * size_);
        update(Op::kAdd, memory, hidden);
        std::copy_n(memory, size_, hidden);
        update(Op::kTanh, hidden);
        update(Op::kMul, hidden, sums + size_);
      }
      for (const int64_t place : {steps_, time}) std::copy_n(hidden, size_, out(place, row));
    });
  }

  void finish_gru(int64_t step) const {
    const bool resets_last = attrs_.cell == Recurrent::kGruResetLast;
    for_each_row(step, [&](float* sums, const float* inputs, int64_t row, int64_t) {
      update(Op::kAdd, sums, inputs, 2);
      update(Op::kSigmoid, sums, nullptr, 2);
      if (!resets_last) update(Op::kMul, sums + size_, out(steps_, row));
    });
    resets_last ? recall(2, out(steps_, 0), size_, job_.in(4) + direction_ * size_)
                : recall(2, sums_ + size_, width_);
    for_each_row(step, [&](float* sums, const float* inputs, int64_t row, int64_t time) {
      float *candidate = sums + 2 * size_, *hidden = out(steps_, row);
      if (resets_last) update(Op::kMul, candidate, sums + size_);
      update(Op::kAdd, candidate, inputs + 2 * size_);
      update(Op::kTanh, candidate);
      update(Op::kSub, hidden, candidate);
      update(Op::kMul, hidden, sums);
      update(Op::kAdd, hidden, candidate);
      std::copy_n(hidden, size_, out(time, row));
    });
  }

  const Job& job_;
  const Recurrent& attrs_;
  const Shape& shape_;
  const int64_t steps_, size_, width_, direction_, first_, rows_;
  float* const sums_;
  int64_t lengths_[kMostRows] = {};
};

void launch(const Job& job) {
  const Shape& shape = job.node.type.shape;
  const int64_t rows = job.params<Params>().block_rows, blocks = ceil_div(shape[2], rows);
  ir::check_lengths(job.inputs[3], shape[0] - 2);
  job.for_each(shape[1] * blocks, [&](int64_t task, std::byte* scratch) {
    const int64_t first = task % blocks * rows;
    Block(job, task / blocks, first, std::min(rows, shape[2] - first), reinterpret_cast<float*>(scratch))
        .run();
  });
}

}  // namespace

const Family kRecurrent = {"recurrent", compile, launch};

}  // namespace hr::cpu
