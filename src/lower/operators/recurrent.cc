// RNN, GRU and LSTM. A layer with the default activations is one kRecurrent. Any other is unrolled step by
// step, and so is one that is being trained.
#include <strings.h>
#include <algorithm>
#include <cmath>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/fail.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"
#include "lower/operators/activations.h"
#include "lower/operators/indexing.h"

namespace hr::lower {
namespace {

using ir::Recurrent;

struct RecurrentInput {
  enum : uint8_t {
    kData,
    kInputWeights,
    kHiddenWeights,
    kBiases,
    kLengths,
    kInitialHidden,
    kInitialCell,
    kPeepholes,
    kCount
  };
};

struct CellState {
  Value hidden;
  // Only an LSTM changes it.
  Value cell;
};

// One direction of a layer that is unrolled.
struct UnrolledCell {
  Builder& b;
  const NodeContext& node;
  Recurrent::Cell kind;
  int64_t size;
  // In the standard's order: for the gates, for the candidate, and for an LSTM's output.
  std::vector<NamedActivation> activations;
  // [size, gates * size]
  Value weights;
  // The bias that a GRU with linear_before_reset adds before its reset gate applies.
  Value reset_bias;
  // No value if the LSTM has none.
  Value peepholes;

  // `inputs` is one step's input, already multiplied by its weights: [batch, gates * size].
  CellState step(Value inputs, const CellState& state) const {
    if (kind == Recurrent::kLstm) return lstm_step(inputs, state);
    if (kind == Recurrent::kTanh) return {activated(0, gate_input(inputs, 0, state.hidden)), state.cell};
    return {gru_step(inputs, state.hidden), state.cell};
  }

  Value gru_step(Value inputs, Value hidden) const {
    enum Gate : uint8_t { kUpdate, kReset, kCandidate };
    const Value update = activated(0, gate_input(inputs, kUpdate, hidden));
    const Value reset = activated(0, gate_input(inputs, kReset, hidden));
    Value candidate;
    if (kind == Recurrent::kGruResetLast) {
      const Value recalled = b.add(b.matmul(hidden, gate_part(weights, kCandidate)), reset_bias);
      candidate = b.add(gate_part(inputs, kCandidate), b.mul(reset, recalled));
    } else {
      candidate = gate_input(inputs, kCandidate, b.mul(reset, hidden));
    }
    return b.add(b.mul(one_minus(update), activated(1, candidate)), b.mul(update, hidden));
  }

  CellState lstm_step(Value inputs, const CellState& state) const {
    enum Gate : uint8_t { kInput, kOutput, kForget, kCandidate };
    const auto gate = [&](Gate which, Value cell) {
      Value sum = gate_input(inputs, which, state.hidden);
      if (peepholes) sum = b.add(sum, b.mul(gate_part(peepholes, which), cell));
      return activated(0, sum);
    };
    const Value input = gate(kInput, state.cell);
    const Value forget = node.flag("input_forget") ? one_minus(input) : gate(kForget, state.cell);
    const Value kept = b.mul(forget, state.cell);
    const Value candidate = activated(1, gate_input(inputs, kCandidate, state.hidden));
    const Value cell = b.add(kept, b.mul(input, candidate));
    const Value output = gate(kOutput, cell);
    // `clip` does not apply to the cell state.
    return {b.mul(output, activate(b, activations[2], cell)), cell};
  }

  Value gate_part(Value x, int64_t gate) const { return b.slice(x, b.rank(x) - 1, gate * size, size); }

  Value gate_input(Value inputs, int64_t gate, Value hidden) const {
    return b.add(gate_part(inputs, gate), b.matmul(hidden, gate_part(weights, gate)));
  }

  Value one_minus(Value x) const { return b.sub(b.scalar_like(x, 1), x); }

  Value activated(size_t activation, Value x) const {
    const auto limit = static_cast<float>(node.number("clip", INFINITY));
    if (limit < INFINITY) x = b.clamp(x, -limit, limit);
    return activate(b, activations[activation], x);
  }
};

class RecurrentLayer : RecurrentInput {
 public:
  RecurrentLayer(Builder& b, const NodeContext& node, Recurrent::Cell cell)
      : b_(b),
        node_(node),
        direction_(node.choice("direction", {"forward", "reverse", "bidirectional"})),
        attrs_{.cell = cell, .first_backward = direction_ == "reverse" ? 0 : 1},
        directions_(direction_ == "bidirectional" ? 2 : 1),
        size_(node.count("hidden_size", b.shape(node.input(kHiddenWeights, {-1, -1, -1}))[2])),
        width_(attrs_.gates() * size_),
        x_(swap_if_batch_first(node.input(kData, {-1, -1, -1}))),
        steps_(b.shape(x_)[0]),
        batch_(b.shape(x_)[1]) {}

  Values lower() const {
    const Operands in = operands();
    // [steps + 2, directions, batch, size]: each step's output, and then the last hidden and cell states.
    const Value all =
        is_plain()
            ? b_.emit(Op::kRecurrent, {in.inputs, in.weights, in.initial, in.lengths, in.reset_bias}, attrs_)
            : unrolled(in);
    const Value y = b_.slice(all, 0, 0, steps_);
    const auto last_state = [&](int64_t which) {
      Value state = b_.pick(all, 0, steps_ + which);
      // The standard leaves the last state of an empty sequence open. ONNX Runtime's is 0.
      if (node_.has(kLengths) || steps_ == 0) {
        const Value is_empty = b_.equal(b_.expand(in.lengths, 1), b_.scalar(DType::kInt32, 0));
        state = b_.select(is_empty, b_.scalar_like(state, 0), state);
      }
      return swap_if_batch_first(state);
    };
    return {is_batch_first() ? b_.move_axis(y, 2, 0) : y, last_state(0), last_state(1)};
  }

 private:
  using Names = std::vector<std::string>;

  // Those of kRecurrent.
  struct Operands {
    // The data times its weights, plus the biases: [steps, batch, directions, gates * size].
    Value inputs;
    // [directions, size, gates * size]
    Value weights;
    // The hidden and the cell state: [2, directions, batch, size].
    Value initial;
    Value lengths;
    Value reset_bias;
  };

  bool is_batch_first() const { return node_.flag("layout"); }
  Value swap_if_batch_first(Value x) const { return is_batch_first() ? b_.transpose(x, {1, 0, 2}) : x; }

  Value input_or_zeros(size_t input, const Shape& shape) const {
    return node_.has(input) ? node_.input(input, shape) : b_.filled(b_.dtype(x_), shape, 0);
  }

  Value initial_state(size_t input) const {
    const Shape shape =
        is_batch_first() ? Shape{batch_, directions_, size_} : Shape{directions_, batch_, size_};
    return b_.expand(swap_if_batch_first(input_or_zeros(input, shape)), 0);
  }

  // `biases` has one half for the data and one for the hidden state. They can be added up, apart from the
  // part that the reset gate multiplies.
  Value summed_bias(Value biases) const {
    Value hidden_bias = b_.slice(biases, 1, width_, width_);
    if (attrs_.cell == Recurrent::kGruResetLast)
      hidden_bias = b_.pad(b_.slice(hidden_bias, 1, 0, 2 * size_), 1, 0, size_);
    return b_.reshape(b_.add(b_.slice(biases, 1, 0, width_), hidden_bias), {directions_ * width_});
  }

  Operands operands() const {
    const int64_t features = b_.shape(x_)[2];
    const Value w = b_.reshape(node_.input(kInputWeights, {directions_, width_, features}),
                               {directions_ * width_, features});
    const Value biases = input_or_zeros(kBiases, {directions_, 2 * width_});
    const Value bias = summed_bias(biases);
    const Value inputs = b_.add(b_.matmul(x_, transpose_matrices(b_, w)), bias);
    return {.inputs = b_.reshape(inputs, {steps_, batch_, directions_, width_}),
            .weights = transpose_matrices(b_, node_.input(kHiddenWeights, {directions_, width_, size_})),
            .initial = b_.concat({initial_state(kInitialHidden), initial_state(kInitialCell)}, 0),
            .lengths = node_.has(kLengths) ? b_.cast(node_.input(kLengths, {batch_}), DType::kInt32)
                                           : b_.filled(DType::kInt32, {batch_}, static_cast<double>(steps_)),
            .reset_bias = b_.slice(biases, 1, 2 * width_ - size_, size_)};
  }

  Names default_activations() const {
    if (attrs_.cell == Recurrent::kTanh) return {"Tanh"};
    return attrs_.cell == Recurrent::kLstm ? Names{"Sigmoid", "Tanh", "Tanh"} : Names{"Sigmoid", "Tanh"};
  }

  Names activation_names(int64_t direction) const {
    const auto* given = node_.find<Names>("activations");
    if (given == nullptr || given->empty()) return default_activations();
    const int64_t count = std::ssize(default_activations());
    if (std::ssize(*given) < directions_ * count)
      fail<ModelError>("it needs ", directions_ * count, " activations, but has ", given->size());
    return {given->begin() + direction * count, given->begin() + (direction + 1) * count};
  }

  // Whether kRecurrent can compute it.
  bool is_plain() const {
    if (node_.trains() || node_.has(kPeepholes)) return false;
    if (node_.find<double>("clip") != nullptr || node_.flag("input_forget")) return false;
    const auto is_same = [](const std::string& a, const std::string& b) {
      return strcasecmp(a.c_str(), b.c_str()) == 0;
    };
    for (int64_t direction = 0; direction < directions_; ++direction) {
      if (!std::ranges::equal(activation_names(direction), default_activations(), is_same)) return false;
    }
    return true;
  }

  // The same result as kRecurrent gives.
  Value unrolled(const Operands& in) const {
    std::vector<double> alphas = node_.numbers("activation_alpha");
    std::vector<double> betas = node_.numbers("activation_beta");
    Values results;
    for (int64_t direction = 0; direction < directions_; ++direction) {
      UnrolledCell cell = {.b = b_,
                           .node = node_,
                           .kind = attrs_.cell,
                           .size = size_,
                           .weights = b_.pick(in.weights, 0, direction),
                           .reset_bias = b_.pick(in.reset_bias, 0, direction)};
      for (const std::string& name : activation_names(direction))
        cell.activations.push_back(take_activation(name, alphas, betas));
      if (node_.has(kPeepholes))
        cell.peepholes = b_.pick(node_.input(kPeepholes, {directions_, 3 * size_}), 0, direction);
      results.push_back(b_.expand(unrolled_direction(in, cell, direction), 1));
    }
    return b_.concat(results, 1);
  }

  Value unrolled_direction(const Operands& in, const UnrolledCell& cell, int64_t direction) const {
    const auto reverse_if_backward = [&](Value x) {
      if (direction < attrs_.first_backward) return x;
      return node_.has(kLengths) ? reverse_sequences(b_, x, in.lengths) : b_.reverse(x, {0});
    };
    const Value inputs = reverse_if_backward(b_.pick(in.inputs, 2, direction));
    const Value initial = b_.pick(in.initial, 1, direction);
    CellState state = {.hidden = b_.pick(initial, 0, 0), .cell = b_.pick(initial, 0, 1)};
    // The empty part gives the result its shape if there is no step.
    Values outputs = {b_.slice(initial, 0, 0, 0)};
    for (int64_t step = 0; step < steps_; ++step) {
      CellState next = cell.step(b_.pick(inputs, 0, step), state);
      Value output = next.hidden;
      if (node_.has(kLengths)) {
        // Past its end, a sequence keeps its state and gives zeros.
        const Value goes_on =
            b_.less(b_.scalar(DType::kInt32, static_cast<double>(step)), b_.expand(in.lengths, 1));
        next.hidden = b_.select(goes_on, next.hidden, state.hidden);
        next.cell = b_.select(goes_on, next.cell, state.cell);
        output = b_.select(goes_on, output, b_.scalar_like(output, 0));
      }
      state = next;
      outputs.push_back(b_.expand(output, 0));
    }
    const Value y = reverse_if_backward(b_.concat(outputs, 0));
    return b_.concat({y, b_.expand(state.hidden, 0), b_.expand(state.cell, 0)}, 0);
  }

  Builder& b_;
  const NodeContext& node_;
  const std::string_view direction_;
  const Recurrent attrs_;
  const int64_t directions_;
  // Of the hidden state, and of all gates together.
  const int64_t size_, width_;
  // [steps, batch, features]
  const Value x_;
  const int64_t steps_, batch_;
};

Values lower_rnn(Builder& b, const NodeContext& node) {
  return RecurrentLayer(b, node, Recurrent::kTanh).lower();
}

Values lower_lstm(Builder& b, const NodeContext& node) {
  return RecurrentLayer(b, node, Recurrent::kLstm).lower();
}

Values lower_gru(Builder& b, const NodeContext& node) {
  const Recurrent::Cell cell = node.flag("linear_before_reset") ? Recurrent::kGruResetLast : Recurrent::kGru;
  return RecurrentLayer(b, node, cell).lower();
}

// The weights are dequantised, and the activations are not quantised at all.
Values lower_quantised_lstm(Builder& b, const NodeContext& node) {
  // A scale or a zero point is one number, one for each direction, or one for each direction and column.
  const auto broadcastable = [&](size_t input) {
    const Value x = node.input(input);
    if (b.rank(x) == 0) return x;
    return b.rank(x) == 1 ? along(b, x, 0, 3) : b.expand(x, 1);
  };
  const auto float_weights = [&](size_t input, size_t scale) {
    const Value w = node.input(input, {-1, -1, -1});
    return transpose_matrices(b, b.dequantise(w, broadcastable(scale), broadcastable(scale + 1)));
  };
  // After LSTM's inputs come a scale and a zero point for each of the two weights.
  constexpr size_t kFirstScale = RecurrentInput::kCount;
  Values inputs(node.inputs().begin(), node.inputs().begin() + kFirstScale);
  inputs[RecurrentInput::kInputWeights] = float_weights(RecurrentInput::kInputWeights, kFirstScale);
  inputs[RecurrentInput::kHiddenWeights] = float_weights(RecurrentInput::kHiddenWeights, kFirstScale + 2);
  return node.as(b, "LSTM", inputs);
}

}  // namespace

#define HR_RECURRENT_ATTRIBUTES                                                                     \
  "activation_alpha:floats activation_beta:floats activations:strings clip:float direction:string " \
  "hidden_size:int "

std::span<const Lowering> recurrent_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "DynamicQuantizeLSTM",
       .since = 1,
       .code = lower_quantised_lstm,
       .inputs = {12, 12},
       .attributes = HR_RECURRENT_ATTRIBUTES "input_forget:int",
       .outputs = 3,
       .domain = kMicrosoft},
      {.op = "GRU",
       .since = 7,
       .code = lower_gru,
       .inputs = {3, 6},
       .attributes = HR_RECURRENT_ATTRIBUTES "layout:int linear_before_reset:int",
       .outputs = 2},
      {.op = "LSTM",
       .since = 7,
       .code = lower_lstm,
       .inputs = {3, 8},
       .attributes = HR_RECURRENT_ATTRIBUTES "input_forget:int layout:int",
       .outputs = 3},
      {.op = "RNN",
       .since = 7,
       .code = lower_rnn,
       .inputs = {3, 6},
       .attributes = HR_RECURRENT_ATTRIBUTES "layout:int",
       .outputs = 2},
  };
  return kTable;
}

#undef HR_RECURRENT_ATTRIBUTES

}  // namespace hr::lower
