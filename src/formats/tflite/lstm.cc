#include <fixedpoint/fixedpoint.h>

#include <cmath>

#include "formats/tflite/cells.h"

namespace hr::tflite {
namespace {

using enum LstmOperands::Gate;

// Without an input gate of its own, the cell takes in what it forgets.
int first_gate(const Call& call, const LstmOperands& at) {
  return call.has(at.input_weights(kInput)) ? kInput : kForget;
}

Value clipped(const Value& x, double limit) { return limit > 0 ? clamp(x, -limit, limit) : x; }

Cell float_cell(const Call& call, const LstmOperands& at, bool is_asymmetric, bool is_diagonal) {
  const int first = first_gate(call, at);
  Values sequences;
  for (int gate = first; gate <= kOutput; ++gate) {
    Value sum = project(call, call[at.x], at.input_weights(gate), is_asymmetric);
    if (call.has(at.extra_weights + gate))
      sum = sum + project(call, call[at.extra], at.extra_weights + gate, is_asymmetric);
    sequences.push_back(call.has(at.norms + gate) ? sum : sum + call.real(at.bias(gate)));
  }
  const auto step = [=, &call](const Values& states, const Values& slices) {
    const auto sum_for = [&](int gate, const Value& cell) {
      Value sum = slices[gate - first] +
                  (is_diagonal ? states[0] * call.real(at.recurrent_weights(gate))
                               : project(call, states[0], at.recurrent_weights(gate), is_asymmetric));
      if (call.has(at.peephole(gate))) sum = sum + cell * call.real(at.peephole(gate));
      if (!call.has(at.norms + gate)) return sum;
      return op("LayerNormalization", {sum, call.real(at.norms + gate), call.real(at.bias(gate))},
                {{"epsilon", 1e-8}});
    };
    const auto opening = [&](int gate, const Value& cell) { return op("Sigmoid", {sum_for(gate, cell)}); };
    const Activation activation = activation_in(call, 0);
    const Value kept = opening(kForget, states[1]),
                taken = first == kInput ? opening(kInput, states[1]) : 1 - kept;
    const Value cell =
        clipped(kept * states[1] + taken * activate(sum_for(kCell, states[1]), activation), call.number(1));
    Value hidden = opening(kOutput, cell) * activate(cell, activation);
    if (!call.has(at.projection())) return Values{hidden, cell};
    hidden = project(call, hidden, at.projection(), is_asymmetric);
    return Values{clipped(call.has(at.projection() + 1) ? hidden + call.real(at.projection() + 1) : hidden,
                          call.number(2)),
                  cell};
  };
  return {{at.state, at.state + 1}, sequences, step};
}

// A function's results, with 15 bits of fraction, for all int16 with `kIntegerBits`. Negative ones index from
// the end.
template <int kIntegerBits, bool kIsTanh>
Tensor table_of() {
  std::vector<int32_t> table;
  for (int32_t bits = 0; bits <= UINT16_MAX; ++bits) {
    const auto x = gemmlowp::FixedPoint<int16_t, kIntegerBits>::FromRaw(static_cast<int16_t>(bits));
    if constexpr (kIsTanh) {
      table.push_back(gemmlowp::tanh(x).raw());
    } else {
      table.push_back(gemmlowp::logistic(x).raw());
    }
  }
  return Tensor::of(table);
}

Tensor tanh_table(int integer_bits) {
  constexpr Tensor (*kTables[])() = {table_of<0, true>, table_of<1, true>, table_of<2, true>,
                                     table_of<3, true>, table_of<4, true>, table_of<5, true>,
                                     table_of<6, true>};
  if (integer_bits < 0 || integer_bits >= std::ssize(kTables))
    throw Unsupported("whose cell has a scale above 2^-9");
  return kTables[integer_bits]();
}

// int8 data and weights, with int16 gates and cell. Those are held in int32 here.
class IntegerCell {
 public:
  IntegerCell(const Call& call, const LstmOperands& at)
      : call_(call),
        at_(at),
        first_(first_gate(call, at)),
        cell_exponent_(static_cast<int>(std::round(std::log2(Grid(call.tensor(at.state + 1)).scale)))),
        sigmoid_(constant(call[at.x], table_of<3, false>())),
        gate_tanh_(constant(call[at.x], tanh_table(3))),
        cell_tanh_(constant(call[at.x], tanh_table(15 + cell_exponent_))) {
    if (call.has(at.norms + kForget)) throw Unsupported("with layer normalisation on quantised data");
    if (call.tensor(at.x).spec.dtype != DType::kInt8) throw Unsupported("on quantised data other than int8");
  }

  Values sequences() const {
    Values all;
    for (int gate = first_; gate <= kOutput; ++gate)
      all.push_back(gate_share(call_[at_.x], at_.x, at_.input_weights(gate), call_[at_.bias(gate)]));
    return all;
  }

  Values operator()(const Values& states, const Values& slices) const {
    const auto opening = [&](int gate, const Value& cell) {
      Value sum =
          saturated(slices[gate - first_] + gate_share(states[0], at_.state, at_.recurrent_weights(gate)));
      if (const size_t peephole = at_.peephole(gate); call_.has(peephole)) {
        const double factor = std::ldexp(scale_of(peephole), cell_exponent_ + kGateBits);
        sum = saturated(sum + requantise(cell * cast(call_[peephole], DType::kInt32), {factor}, wide_));
      }
      return op("Gather", {gate == kCell ? gate_tanh_ : sigmoid_, sum});
    };
    const Value before = cast(states[1], DType::kInt32), kept = opening(kForget, before);
    const Value taken = first_ == kInput ? opening(kInput, before) : INT16_MAX - kept;
    Value cell =
        saturated(shifted(kept * before, 15) + shifted(taken * opening(kCell, before), 30 + cell_exponent_));
    cell = clipped(cell, std::min<double>(std::floor(call_.number(1) / scale_of(at_.state + 1)), INT16_MAX));
    return {output(opening(kOutput, cell) * op("Gather", {cell_tanh_, cell})), cast(cell, DType::kInt16)};
  }

 private:
  static constexpr int kGateBits = 12;

  static Value saturated(const Value& x) { return clamp(x, INT16_MIN, INT16_MAX); }
  Value shifted(const Value& x, int bits) const {
    return requantise(x, {std::ldexp(1, -bits)}, wide_, Rounding::kOnce);
  }
  float scale_of(size_t input) const { return Grid(call_.tensor(input)).scale; }

  Value gate_share(const Value& x, size_t like, size_t weights, const Value& bias = {}) const {
    const Value share = requantise(project_codes(call_, x, Grid(call_.tensor(like)), weights),
                                   {std::ldexp(scale_of(weights) * scale_of(like), kGateBits)}, wide_,
                                   Rounding::kTwice, bias);
    return is_given(bias) ? saturated(share) : share;
  }

  Value output(const Value& product) const {
    const Grid hidden(call_.intermediate(4));
    Value codes = requantise(product, {static_cast<float>(0x1p-30 / hidden.scale)}, hidden);
    if (!call_.has(at_.projection())) return codes;
    Grid to(call_.tensor(at_.state));
    // TFLite clips the codes around 0, not around the zero point.
    if (const auto limit = static_cast<int64_t>(std::clamp<double>(call_.number(2) / to.scale, 0, 127));
        limit > 0)
      to.low = 128 - limit, to.high = 128 + limit;
    return requantise(project_codes(call_, codes, hidden, at_.projection()),
                      {scale_of(at_.projection()) * hidden.scale / to.scale}, to, Rounding::kTwice,
                      call_.has(at_.projection() + 1) ? call_[at_.projection() + 1] : Value());
  }

  const Call& call_;
  LstmOperands at_;
  int first_, cell_exponent_;
  Value sigmoid_, gate_tanh_, cell_tanh_;
  Grid wide_ = Grid(DType::kInt32);
};

}  // namespace

Cell lstm_cell(const Call& call, const LstmOperands& at, bool is_asymmetric, bool is_diagonal) {
  if (!call.tensor(at.x).is_quantised()) return float_cell(call, at, is_asymmetric, is_diagonal);
  const IntegerCell cell(call, at);
  return {{at.state, at.state + 1}, cell.sequences(), cell};
}

}  // namespace hr::tflite
