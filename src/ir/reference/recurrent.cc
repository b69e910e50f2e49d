#include <cmath>
#include <vector>

#include "base/element.h"
#include "base/fail.h"
#include "base/interrupt.h"
#include "ir/reference/forms.h"

namespace hr::ir {

void check_lengths(const Operand& lengths, int64_t steps) {
  for (const int32_t length : std::span(reference::elements<int32_t>(lengths), lengths.type->size())) {
    if (length < 0 || length > steps)
      fail<InputError>("a sequence has length ", length, ", but there are ", steps, " steps");
  }
}

namespace reference {
namespace {

using Row = std::vector<double>;

// The state of one direction of one sequence.
class Cell {
 public:
  Cell(const Node& node, Operands in, int64_t direction, int64_t sequence)
      : attrs_(node.get<Recurrent>()),
        in_(in),
        read_(loader<double>(node.type.dtype)),
        direction_(direction),
        sequence_(sequence),
        size_(node.type.shape.back()),
        hidden_(initial_state(0)),
        memory_(initial_state(1)) {}

  const Row& hidden() const { return hidden_; }
  const Row& memory() const { return memory_; }

  void step(int64_t time) {
    poll_after(attrs_.gates() * size_ * size_);
    inputs_start_ = position_in(in_[0].type->shape, {time, sequence_, direction_});
    previous_ = hidden_;
    switch (attrs_.cell) {
      case Recurrent::kTanh: return step_tanh();
      case Recurrent::kLstm: return step_lstm();
      case Recurrent::kGru:
      case Recurrent::kGruResetLast: return step_gru();
    }
  }

 private:
  Row initial_state(int64_t part) const {
    Row state(size_);
    for (int64_t i = 0; i < size_; ++i)
      state[i] = read_(in_[2].data, position_in(in_[2].type->shape, {part, direction_, sequence_, i}));
    return state;
  }

  double input(int64_t gate, int64_t unit) const {
    return read_(in_[0].data, inputs_start_ + gate * size_ + unit);
  }

  // The product of `state` with one column of a gate's weights.
  double project(const Row& state, int64_t gate, int64_t unit) const {
    const Shape& shape = in_[1].type->shape;
    double sum = 0;
    for (int64_t k = 0; k < size_; ++k) {
      const Index at = attrs_.is_packed
                           ? Index{direction_ * attrs_.gates() + gate, unit / shape[3], k, unit % shape[3]}
                           : Index{direction_, k, gate * size_ + unit};
      sum += state[k] * read_(in_[1].data, position_in(shape, at));
    }
    return sum;
  }

  double activated(Op activation, int64_t gate, int64_t unit) const {
    return apply(activation, input(gate, unit) + project(previous_, gate, unit));
  }

  void step_tanh() {
    for (int64_t i = 0; i < size_; ++i) hidden_[i] = activated(Op::kTanh, 0, i);
  }

  void step_lstm() {
    enum : uint8_t { kInput, kOutput, kForget, kCandidate };
    for (int64_t i = 0; i < size_; ++i) {
      const double kept = activated(Op::kSigmoid, kForget, i) * memory_[i];
      memory_[i] = kept + activated(Op::kSigmoid, kInput, i) * activated(Op::kTanh, kCandidate, i);
      hidden_[i] = activated(Op::kSigmoid, kOutput, i) * std::tanh(memory_[i]);
    }
  }

  void step_gru() {
    enum : uint8_t { kUpdate, kReset, kCandidate };
    const bool resets_last = attrs_.cell == Recurrent::kGruResetLast;
    Row state = previous_;
    if (!resets_last) {
      for (int64_t i = 0; i < size_; ++i) state[i] *= activated(Op::kSigmoid, kReset, i);
    }
    for (int64_t i = 0; i < size_; ++i) {
      double projected = project(state, kCandidate, i);
      if (resets_last) {
        const double bias = read_(in_[4].data, direction_ * size_ + i);
        projected = (projected + bias) * activated(Op::kSigmoid, kReset, i);
      }
      const double update = activated(Op::kSigmoid, kUpdate, i);
      hidden_[i] = (1 - update) * std::tanh(input(kCandidate, i) + projected) + update * previous_[i];
    }
  }

  const Recurrent& attrs_;
  Operands in_;
  Load<double> read_;
  int64_t direction_, sequence_, size_;
  Row hidden_, memory_;
  // Of the step in hand.
  Row previous_;
  int64_t inputs_start_ = 0;
};

void recurrent(const Node& node, Operands in, void* out) {
  const Shape& shape = node.type.shape;
  const int64_t steps = shape[0] - 2;
  const int64_t size = shape[3];
  const Store<double> write = storer<double>(node.type.dtype);
  check_lengths(in[3], steps);
  for_each_index(std::span(shape).subspan(1, 2), [&](const Index& index, int64_t) {
    const int64_t direction = index[0];
    const int64_t sequence = index[1];
    const int64_t length = elements<int32_t>(in[3])[sequence];
    const bool is_backward = direction >= node.get<Recurrent>().first_backward;
    const auto write_row = [&](int64_t time, const Row& row) {
      for (int64_t i = 0; i < size; ++i)
        write(out, position_in(shape, {time, direction, sequence, i}), row[i]);
    };
    Cell cell(node, in, direction, sequence);
    for (int64_t step = 0; step < length; ++step) {
      const int64_t time = is_backward ? length - 1 - step : step;
      cell.step(time);
      write_row(time, cell.hidden());
    }
    for (int64_t time = length; time < steps; ++time) write_row(time, Row(size));
    write_row(steps, cell.hidden());
    write_row(steps + 1, cell.memory());
  });
}

}  // namespace

Form recurrent_form(Op op) { return op == Op::kRecurrent ? recurrent : nullptr; }

}  // namespace reference
}  // namespace hr::ir
