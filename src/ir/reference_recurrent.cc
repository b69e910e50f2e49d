#include <vector>

#include "base/element.h"
#include "base/fail.h"
#include "base/interrupt.h"
#include "ir/reference_parts.h"

namespace hr::ir {

void check_lengths(const Operand& lengths, int64_t steps) {
  for (const int32_t length : std::span(static_cast<const int32_t*>(lengths.data), lengths.type->size())) {
    if (length < 0 || length > steps)
      fail<InputError>("a sequence has length ", length, ", but there are ", steps, " steps");
  }
}

namespace reference {
namespace {

using Row = std::vector<double>;

// One direction of one sequence.
struct Cell {
  const Recurrent& attrs;
  Operands in;
  Load<double> read;
  int64_t direction;
  Row hidden, memory;

  double recall(const Row& from, int64_t gate, int64_t unit) const {
    const Shape& shape = in[1].type->shape;
    double sum = 0;
    for (int64_t k = 0; k < std::ssize(from); ++k) {
      const Index at = attrs.is_packed
                           ? Index{direction * attrs.gates() + gate, unit / shape[3], k, unit % shape[3]}
                           : Index{direction, k, gate * std::ssize(from) + unit};
      sum += from[k] * read(in[1].data, position_in(shape, at));
    }
    return sum;
  }

  // `first` is where this step's inputs start.
  void step(int64_t first) {
    const int64_t size = std::ssize(hidden);
    const Row before = hidden;
    const auto input = [&](int64_t gate, int64_t i) { return read(in[0].data, first + gate * size + i); };
    const auto gate = [&](Op op, int64_t number, int64_t i) {
      return apply(op, input(number, i) + recall(before, number, i));
    };
    Row reset = before;
    for (int64_t i = 0; attrs.cell == Recurrent::kGru && i < size; ++i) reset[i] *= gate(Op::kSigmoid, 1, i);
    for (int64_t i = 0; i < size; ++i) {
      if (attrs.cell == Recurrent::kTanh) {
        hidden[i] = gate(Op::kTanh, 0, i);
      } else if (attrs.cell == Recurrent::kLstm) {
        memory[i] = gate(Op::kSigmoid, 2, i) * memory[i] + gate(Op::kSigmoid, 0, i) * gate(Op::kTanh, 3, i);
        hidden[i] = gate(Op::kSigmoid, 1, i) * std::tanh(memory[i]);
      } else {
        double recalled = recall(reset, 2, i);
        if (attrs.cell == Recurrent::kGruResetLast)
          recalled = (recalled + read(in[4].data, direction * size + i)) * gate(Op::kSigmoid, 1, i);
        const double keep = gate(Op::kSigmoid, 0, i);
        hidden[i] = (1 - keep) * std::tanh(input(2, i) + recalled) + keep * before[i];
      }
    }
  }
};

}  // namespace

void recurrent(const Node& node, Operands in, void* out) {
  const auto& attrs = node.get<Recurrent>();
  const Shape& shape = node.type.shape;
  const int64_t steps = shape[0] - 2, size = shape[3];
  check_lengths(in[3], steps);
  for_each_index(std::span(shape).subspan(1, 2), [&](const Index& index, int64_t) {
    const int64_t direction = index[0], row = index[1], length = static_cast<const int32_t*>(in[3].data)[row];
    const auto write = [&](int64_t time, const Row& values) {
      for (int64_t i = 0; i < size; ++i)
        storer<double>(node.type.dtype)(out, position_in(shape, {time, direction, row, i}), values[i]);
    };
    Cell cell = {attrs, in, loader<double>(node.type.dtype), direction, Row(size), Row(size)};
    for (int64_t i = 0; i < size; ++i) {
      cell.hidden[i] = cell.read(in[2].data, position_in(in[2].type->shape, {0, direction, row, i}));
      cell.memory[i] = cell.read(in[2].data, position_in(in[2].type->shape, {1, direction, row, i}));
    }
    for (int64_t step = 0; step < length; ++step) {
      const int64_t time = direction >= attrs.first_backward ? length - 1 - step : step;
      poll_after(attrs.gates() * size * size);
      cell.step(position_in(in[0].type->shape, {time, row, direction}));
      write(time, cell.hidden);
    }
    for (int64_t time = length; time < steps; ++time) write(time, Row(size));
    write(steps, cell.hidden);
    write(steps + 1, cell.memory);
  });
}

}  // namespace reference
}  // namespace hr::ir
