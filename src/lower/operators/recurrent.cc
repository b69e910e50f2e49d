// RNN, GRU and LSTM. The usual cells are one operation, and any other is written out step by step.
#include <strings.h>

#include <algorithm>

#include "base/fail.h"
#include "lower/common/shapes.h"
#include "lower/lowering.h"
#include "lower/operators/activations.h"
#include "lower/operators/indexing.h"
#include "lower/quantisation/quantised.h"

namespace hr::lower {
namespace {

using ir::Recurrent;

class Layer {
 public:
  Layer(Builder& b, const NodeContext& node, Recurrent::Cell cell)
      : b_(b),
        call_(node),
        direction_(node.choice("direction", {"forward", "reverse", "bidirectional"})),
        attrs_{cell, direction_ == "reverse" ? 0 : 1},
        directions_(direction_ == "bidirectional" ? 2 : 1),
        size_(node.count("hidden_size", b.shape(node.input(2, {-1, -1, -1}))[2])),
        width_(attrs_.gates() * size_),
        alphas_(node.numbers("activation_alpha")),
        betas_(node.numbers("activation_beta")) {}

  Values lower() {
    const Value x = time_first(call_.input(0, {-1, -1, -1}));
    const int64_t steps = b_.shape(x)[0], batch = b_.shape(x)[1], features = b_.shape(x)[2];
    const Value w =
        b_.reshape(call_.input(1, {directions_, width_, features}), {directions_ * width_, features});
    const auto or_zeros = [&](size_t i, const Shape& shape) {
      return call_.has(i) ? call_.input(i, shape) : b_.filled(b_.dtype(x), shape, 0);
    };
    const Value biases = or_zeros(3, {directions_, 2 * width_}),
                late_bias = b_.slice(biases, 1, 2 * width_ - size_, size_);
    Value recalled_bias = b_.slice(biases, 1, width_, width_);
    if (attrs_.cell == Recurrent::kGruResetLast)
      recalled_bias = b_.pad(b_.slice(recalled_bias, 1, 0, 2 * size_), 1, 0, size_);
    const Value bias =
        b_.reshape(b_.add(b_.slice(biases, 1, 0, width_), recalled_bias), {directions_ * width_});
    const auto initial = [&](size_t i) {
      return b_.expand(time_first(or_zeros(i, call_.flag("layout") ? Shape{batch, directions_, size_}
                                                                   : Shape{directions_, batch, size_})),
                       0);
    };
    const Values operands = {
        b_.reshape(b_.add(b_.matmul(x, b_.transpose(w, {1, 0})), bias), {steps, batch, directions_, width_}),
        b_.transpose(call_.input(2, {directions_, width_, size_}), {0, 2, 1}),
        b_.concat({initial(5), initial(6)}, 0),
        call_.has(4) ? b_.cast(call_.input(4, {batch}), DType::kInt32)
                     : b_.filled(DType::kInt32, {batch}, static_cast<double>(steps)),
        late_bias};
    const Value all = is_usual() ? b_.emit(Op::kRecurrent, operands, attrs_) : written_out(operands);
    const Value y = b_.slice(all, 0, 0, steps);
    // The standard leaves the last state of an empty sequence open. ONNX Runtime's is 0.
    const auto last_state = [&](int64_t which) {
      const Value state = b_.pick(all, 0, steps + which);
      if (!call_.has(4) && steps > 0) return time_first(state);
      const Value is_empty = b_.equal(b_.expand(operands[3], 1), b_.scalar(DType::kInt32, 0));
      return time_first(b_.select(is_empty, b_.scalar_like(state, 0), state));
    };
    return {call_.flag("layout") ? b_.move_axis(y, 2, 0) : y, last_state(0), last_state(1)};
  }

 private:
  using Names = std::vector<std::string>;

  Value time_first(Value x) const { return call_.flag("layout") ? b_.transpose(x, {1, 0, 2}) : x; }

  Names usual_names() const {
    if (attrs_.cell == Recurrent::kTanh) return {"Tanh"};
    return attrs_.cell == Recurrent::kLstm ? Names{"Sigmoid", "Tanh", "Tanh"} : Names{"Sigmoid", "Tanh"};
  }

  Names names_for(int64_t direction) const {
    const auto* given = call_.find<Names>("activations");
    if (given == nullptr || given->empty()) return usual_names();
    const int64_t count = std::ssize(usual_names());
    if (std::ssize(*given) < directions_ * count)
      fail<ModelError>("it needs ", directions_ * count, " activations, but has ", given->size());
    return {given->begin() + direction * count, given->begin() + (direction + 1) * count};
  }

  bool is_usual() const {
    const auto same = [](const std::string& a, const std::string& b) {
      return strcasecmp(a.c_str(), b.c_str()) == 0;
    };
    return !call_.trains() && !call_.has(7) && call_.find<double>("clip") == nullptr &&
           !call_.flag("input_forget") && std::ranges::equal(names_for(0), usual_names(), same) &&
           std::ranges::equal(names_for(directions_ - 1), usual_names(), same);
  }

  struct Activation {
    std::string name;
    std::vector<double> alphas, betas;
  };

  Value apply(Activation activation, Value x, bool clips = true) const {
    const auto limit = static_cast<float>(call_.number("clip", INFINITY));
    return activate(b_, activation.name, clips && limit < INFINITY ? b_.clamp(x, -limit, limit) : x,
                    activation.alphas, activation.betas);
  }

  // The next hidden and cell states.
  Values step(const std::vector<Activation>& f, int64_t direction, Value inputs, Value weights,
              Value late_bias, Value h, Value c) const {
    const auto part = [&](Value x, int64_t gate) { return b_.slice(x, b_.rank(x) - 1, gate * size_, size_); };
    const auto sum = [&](int64_t gate, Value from) {
      return b_.add(part(inputs, gate), b_.matmul(from, part(weights, gate)));
    };
    const auto rest = [&](Value gate) { return b_.sub(b_.scalar_like(gate, 1), gate); };
    if (attrs_.cell == Recurrent::kTanh) return {apply(f[0], sum(0, h)), c};
    if (attrs_.cell != Recurrent::kLstm) {
      const Value keep = apply(f[0], sum(0, h)), reset = apply(f[0], sum(1, h));
      const Value candidate =
          attrs_.cell == Recurrent::kGru
              ? sum(2, b_.mul(reset, h))
              : b_.add(part(inputs, 2), b_.mul(reset, b_.add(b_.matmul(h, part(weights, 2)), late_bias)));
      return {b_.add(b_.mul(rest(keep), apply(f[1], candidate)), b_.mul(keep, h)), c};
    }
    const auto gate = [&](int64_t number, Value seen) {
      if (!call_.has(7)) return apply(f[0], sum(number, h));
      return apply(
          f[0], b_.add(sum(number, h),
                       b_.mul(part(b_.pick(call_.input(7, {directions_, 3 * size_}), 0, direction), number),
                              seen)));
    };
    const Value admit = gate(0, c), keep = call_.flag("input_forget") ? rest(admit) : gate(2, c);
    const Value memory = b_.add(b_.mul(keep, c), b_.mul(admit, apply(f[1], sum(3, h))));
    return {b_.mul(gate(1, memory), apply(f[2], memory, false)), memory};
  }

  Value written_out(const Values& in) {
    Values results;
    for (int64_t d = 0; d < directions_; ++d) {
      std::vector<Activation> functions;
      for (const std::string& name : names_for(d)) {
        functions.push_back({name, alphas_, betas_});
        activate(b_, name, in[4], alphas_, betas_);  // Only to pass over the parameters that it takes.
      }
      const auto in_order = [&](Value x) {
        if (d < attrs_.first_backward) return x;
        return call_.has(4) ? reverse_sequences(b_, x, in[3]) : b_.reverse(x, {0});
      };
      const Value inputs = in_order(b_.pick(in[0], 2, d)), weights = b_.pick(in[1], 0, d),
                  start = b_.pick(in[2], 1, d);
      Values state = {b_.pick(start, 0, 0), b_.pick(start, 0, 1)}, outputs = {b_.slice(start, 0, 0, 0)};
      for (int64_t t = 0; t < b_.shape(inputs)[0]; ++t) {
        const Values next =
            step(functions, d, b_.pick(inputs, 0, t), weights, b_.pick(in[4], 0, d), state[0], state[1]);
        const Value goes_on = b_.less(b_.scalar(DType::kInt32, static_cast<double>(t)), b_.expand(in[3], 1));
        const auto until_end = [&](Value x, Value after) {
          return call_.has(4) ? b_.select(goes_on, x, after) : x;
        };
        for (const int i : {0, 1}) state[i] = until_end(next[i], state[i]);
        outputs.push_back(b_.expand(until_end(next[0], b_.scalar_like(inputs, 0)), 0));
      }
      results.push_back(b_.expand(
          b_.concat({in_order(b_.concat(outputs, 0)), b_.expand(state[0], 0), b_.expand(state[1], 0)}, 0),
          1));
    }
    return b_.concat(results, 1);
  }

  Builder& b_;
  const NodeContext& call_;
  const std::string_view direction_;
  const Recurrent attrs_;
  const int64_t directions_, size_, width_;
  std::vector<double> alphas_, betas_;
};

Values lower_rnn(Builder& b, const NodeContext& node) { return Layer(b, node, Recurrent::kTanh).lower(); }
Values lower_lstm(Builder& b, const NodeContext& node) { return Layer(b, node, Recurrent::kLstm).lower(); }

Values lower_gru(Builder& b, const NodeContext& node) {
  return Layer(b, node, node.flag("linear_before_reset") ? Recurrent::kGruResetLast : Recurrent::kGru)
      .lower();
}

// The weights are restored to float, and the activations are not rounded at all.
Values lower_quantised_lstm(Builder& b, const NodeContext& node) {
  Values inputs(node.inputs().begin(), node.inputs().begin() + 8);
  for (const size_t i : {1, 2}) {
    const auto by_column = [&](Value x) {
      return b.rank(x) == 0 ? x : b.rank(x) == 1 ? along(b, x, 0, 3) : b.expand(x, 1);
    };
    inputs[i] = b.transpose(dequantise(b, node.input(i, {-1, -1, -1}), by_column(node.input(6 + 2 * i)),
                                       by_column(node.input(7 + 2 * i))),
                            {0, 2, 1});
  }
  return node.as(b, "LSTM", inputs);
}

}  // namespace

Value reverse_sequences(Builder& b, Value x, Value lengths) {
  const Shape& shape = b.shape(x);
  const Value time = count_along(b, shape[0], 0, 2), ends = b.cast(lengths, DType::kInt64);
  const Value from = b.select(b.less(time, ends), b.sub(b.add(ends, -1), time), time);
  const Value rows = b.add(b.mul(from, b.integer(shape[1])), b.iota(DType::kInt64, shape[1]));
  return b.gather(b.reshape(x, joined({shape[0] * shape[1]}, part_of(shape, 2))), rows, 0);
}

#define HR_SHARED                                                                                   \
  "activation_alpha:floats activation_beta:floats activations:strings clip:float direction:string " \
  "hidden_size:int "

std::span<const Lowering> recurrent_lowerings() {
  static constexpr Lowering kTable[] = {
      {.op = "DynamicQuantizeLSTM",
       .since = 1,
       .code = lower_quantised_lstm,
       .inputs = {12, 12},
       .attributes = HR_SHARED "input_forget:int",
       .outputs = 3,
       .domain = kMicrosoft},
      {.op = "GRU",
       .since = 7,
       .code = lower_gru,
       .inputs = {3, 6},
       .attributes = HR_SHARED "layout:int linear_before_reset:int",
       .outputs = 2},
      {.op = "LSTM",
       .since = 7,
       .code = lower_lstm,
       .inputs = {3, 8},
       .attributes = HR_SHARED "input_forget:int layout:int",
       .outputs = 3},
      {.op = "RNN",
       .since = 7,
       .code = lower_rnn,
       .inputs = {3, 6},
       .attributes = HR_SHARED "layout:int",
       .outputs = 2},
  };
  return kTable;
}

}  // namespace hr::lower
