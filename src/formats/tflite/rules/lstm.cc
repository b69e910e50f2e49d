// The LSTM's cell, on floats and on integers. Every kind of LSTM has its activation and its two clips in the
// same slots as LSTMOptions.
#include <fixedpoint/fixedpoint.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "formats/tflite/options.h"
#include "formats/tflite/quantised.h"
#include "formats/tflite/rules/cells.h"

namespace hr::tflite {
namespace {

using Gate = LstmOperands::Gate;

// Without an input gate of its own, the cell takes in as much as it forgets.
int first_gate(const OperatorContext& ctx, const LstmOperands& operands) {
  return ctx.has(operands.input_weights(Gate::kInput)) ? Gate::kInput : Gate::kForget;
}

// A limit of 0 is none.
Value clipped(const Value& x, double limit) { return limit > 0 ? clamp(x, -limit, limit) : x; }

class FloatLstm {
 public:
  FloatLstm(const OperatorContext& ctx, const LstmOperands& operands, LstmVariant variant)
      : ctx_(ctx), at_(operands), variant_(variant), first_gate_(first_gate(ctx, operands)) {}

  Values sequences() const {
    Values all;
    for (int gate = first_gate_; gate <= Gate::kOutput; ++gate) {
      Value sum = times_weights(ctx_.input(at_.x), at_.input_weights(gate));
      if (ctx_.has(at_.auxiliary_weights(gate)))
        sum = sum + times_weights(ctx_.input(at_.auxiliary_x), at_.auxiliary_weights(gate));
      // With layer normalisation, the bias comes after that.
      if (!ctx_.has(at_.norm_weights(gate))) sum = sum + ctx_.real(at_.bias(gate));
      all.push_back(sum);
    }
    return all;
  }

  Values operator()(const Values& states, const Values& slices) const {
    const Value& old_hidden = states[0];
    const Value& old_cell = states[1];
    const auto gate_value = [&](Gate gate, const Value& cell) {
      return op("Sigmoid", {gate_input(gate, slices, old_hidden, cell)});
    };
    const Activation activation = activation_in(ctx_, LSTMOptions::kActivation);
    const Value forget = gate_value(Gate::kForget, old_cell);
    const Value input = first_gate_ == Gate::kInput ? gate_value(Gate::kInput, old_cell) : 1 - forget;
    const Value candidate = activate(gate_input(Gate::kCell, slices, old_hidden, old_cell), activation);
    const Value cell = clipped(forget * old_cell + input * candidate, ctx_.number(LSTMOptions::kCellClip));
    return {projected(gate_value(Gate::kOutput, cell) * activate(cell, activation)), cell};
  }

 private:
  Value times_weights(const Value& x, size_t weights) const {
    return project(ctx_, x, weights, variant_.quantises_asymmetrically);
  }

  Value gate_input(Gate gate, const Values& slices, const Value& hidden, const Value& cell) const {
    const size_t weights = at_.recurrent_weights(gate);
    const Value recurrent =
        variant_.is_diagonal ? hidden * ctx_.real(weights) : times_weights(hidden, weights);
    Value sum = slices[gate - first_gate_] + recurrent;
    if (ctx_.has(at_.peephole(gate))) sum = sum + cell * ctx_.real(at_.peephole(gate));
    if (!ctx_.has(at_.norm_weights(gate))) return sum;
    return op("LayerNormalization", {sum, ctx_.real(at_.norm_weights(gate)), ctx_.real(at_.bias(gate))},
              {{"epsilon", 1e-8}});
  }

  Value projected(const Value& hidden) const {
    if (!ctx_.has(at_.projection_weights())) return hidden;
    Value y = times_weights(hidden, at_.projection_weights());
    if (ctx_.has(at_.projection_bias())) y = y + ctx_.real(at_.projection_bias());
    return clipped(y, ctx_.number(LSTMOptions::kProjClip));
  }

  const OperatorContext& ctx_;
  LstmOperands at_;
  LstmVariant variant_;
  int first_gate_;
};

enum class GateFunction : uint8_t { kSigmoid, kTanh };

// The function's results, with 15 bits of fraction, for every int16 that has `kIntegerBits`. A negative
// argument finds its result because Gather counts it from the end.
template <int kIntegerBits, GateFunction kFunction = GateFunction::kTanh>
Tensor fixed_point_table() {
  std::vector<int32_t> table;
  for (int32_t bits = 0; bits <= UINT16_MAX; ++bits) {
    const auto x = gemmlowp::FixedPoint<int16_t, kIntegerBits>::FromRaw(static_cast<int16_t>(bits));
    if constexpr (kFunction == GateFunction::kTanh) {
      table.push_back(gemmlowp::tanh(x).raw());
    } else {
      table.push_back(gemmlowp::logistic(x).raw());
    }
  }
  return Tensor::of(table);
}

Tensor tanh_table(int integer_bits) {
  constexpr Tensor (*kTables[])() = {fixed_point_table<0>, fixed_point_table<1>, fixed_point_table<2>,
                                     fixed_point_table<3>, fixed_point_table<4>, fixed_point_table<5>,
                                     fixed_point_table<6>};
  if (integer_bits < 0 || integer_bits >= std::ssize(kTables))
    throw Unsupported("whose cell has a scale above 2^-9");
  return kTables[integer_bits]();
}

// int8 data and weights. The gates and the cell state are int16 in fixed point, and are computed in int32.
class IntegerLstm {
 public:
  IntegerLstm(const OperatorContext& ctx, const LstmOperands& operands)
      : ctx_(ctx),
        at_(operands),
        first_gate_(first_gate(ctx, operands)),
        cell_exponent_(static_cast<int>(std::round(std::log2(scale_of(operands.cell_state()))))) {
    const Value x = ctx.input(at_.x);
    sigmoid_ = constant(x, fixed_point_table<kGateIntegerBits, GateFunction::kSigmoid>());
    gate_tanh_ = constant(x, tanh_table(kGateIntegerBits));
    cell_tanh_ = constant(x, tanh_table(kValueBits + cell_exponent_));
    if (ctx.has(at_.norm_weights(Gate::kForget)))
      throw Unsupported("with layer normalisation on quantised data");
    if (ctx.tensor(at_.x).spec.dtype != DType::kInt8) throw Unsupported("on quantised data other than int8");
  }

  Values sequences() const {
    Values all;
    for (int gate = first_gate_; gate <= Gate::kOutput; ++gate) {
      const Value bias = ctx_.input(at_.bias(gate));
      all.push_back(saturated(gate_share(ctx_.input(at_.x), at_.x, at_.input_weights(gate), bias)));
    }
    return all;
  }

  Values operator()(const Values& states, const Values& slices) const {
    const Value& old_hidden = states[0];
    const Value old_cell = cast(states[1], DType::kInt32);
    const Value forget = gate_value(Gate::kForget, slices, old_hidden, old_cell);
    const Value input = first_gate_ == Gate::kInput ? gate_value(Gate::kInput, slices, old_hidden, old_cell)
                                                    : INT16_MAX - forget;
    const Value candidate = gate_value(Gate::kCell, slices, old_hidden, old_cell);
    const Value kept = shifted_right(forget * old_cell, kValueBits);
    const Value added = shifted_right(input * candidate, 2 * kValueBits + cell_exponent_);

    const double limit = std::floor(ctx_.number(LSTMOptions::kCellClip) / scale_of(at_.cell_state()));
    const Value cell = clipped(saturated(kept + added), std::min<double>(limit, INT16_MAX));
    const Value output = gate_value(Gate::kOutput, slices, old_hidden, cell);
    return {hidden_state(output * gather(cell_tanh_, cell)), cast(cell, DType::kInt16)};
  }

 private:
  // An int16 without its sign. The results of the gates use all of these bits for their fraction.
  static constexpr int kValueBits = 15;
  // The arguments of the gates.
  static constexpr int kGateIntegerBits = 3;
  static constexpr int kGateFractionBits = kValueBits - kGateIntegerBits;

  static Value saturated(const Value& x) { return clamp(x, INT16_MIN, INT16_MAX); }

  Value shifted_right(const Value& x, int bits) const {
    return requantise(x, {std::ldexp(1, -bits)}, int32_, Rounding::kOnce);
  }

  float scale_of(size_t input) const { return QuantisedType(ctx_.tensor(input)).scale; }

  // `x` is quantised like the input `like`.
  Value gate_share(const Value& x, size_t like, size_t weights, const Value& bias = {}) const {
    const Value sums = project_quantised(ctx_, x, QuantisedType(ctx_.tensor(like)), weights);
    const double factor = std::ldexp(scale_of(weights) * scale_of(like), kGateFractionBits);
    return requantise(sums, {factor}, int32_, Rounding::kTwice, bias);
  }

  Value gate_value(Gate gate, const Values& slices, const Value& hidden, const Value& cell) const {
    const Value recurrent = gate_share(hidden, at_.hidden_state, at_.recurrent_weights(gate));
    Value sum = saturated(slices[gate - first_gate_] + recurrent);
    if (const size_t peephole = at_.peephole(gate); ctx_.has(peephole)) {
      const double factor = std::ldexp(scale_of(peephole), cell_exponent_ + kGateFractionBits);
      sum = saturated(sum + requantise(cell * cast(ctx_.input(peephole), DType::kInt32), {factor}, int32_));
    }
    return gather(gate == Gate::kCell ? gate_tanh_ : sigmoid_, sum);
  }

  // `product` has 30 bits of fraction.
  Value hidden_state(const Value& product) const {
    // The fifth intermediate tensor says how the hidden state is quantised before its projection.
    const QuantisedType unprojected(ctx_.intermediate(4));
    Value hidden = requantise(product, {static_cast<float>(0x1p-30 / unprojected.scale)}, unprojected);
    if (!ctx_.has(at_.projection_weights())) return hidden;

    QuantisedType to(ctx_.tensor(at_.hidden_state));
    // TFLite clips the integers around 0, not around the zero point.
    const double steps = ctx_.number(LSTMOptions::kProjClip) / to.scale;
    if (const auto limit = static_cast<int64_t>(std::clamp<double>(steps, 0, INT8_MAX)); limit > 0) {
      to.low = kInt8Offset - limit;
      to.high = kInt8Offset + limit;
    }
    const Value sums = project_quantised(ctx_, hidden, unprojected, at_.projection_weights());
    const Value bias = ctx_.has(at_.projection_bias()) ? ctx_.input(at_.projection_bias()) : Value();
    const double factor = scale_of(at_.projection_weights()) * unprojected.scale / to.scale;
    return requantise(sums, {factor}, to, Rounding::kTwice, bias);
  }

  const OperatorContext& ctx_;
  LstmOperands at_;
  int first_gate_;
  // The cell state's scale is 2 to this power.
  int cell_exponent_;
  Value sigmoid_, gate_tanh_, cell_tanh_;
  QuantisedType int32_ = QuantisedType(DType::kInt32);
};

}  // namespace

Cell lstm_cell(const OperatorContext& ctx, const LstmOperands& operands, LstmVariant variant) {
  const auto as_cell = [&](const auto& lstm) {
    return Cell{.states = {operands.hidden_state, operands.cell_state()},
                .sequences = lstm.sequences(),
                .step = lstm};
  };
  if (ctx.is_quantised(operands.x)) return as_cell(IntegerLstm(ctx, operands));
  return as_cell(FloatLstm(ctx, operands, variant));
}

}  // namespace hr::tflite
