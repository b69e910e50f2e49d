// Operators with a state that lasts from step to step, and from run to run.
#include <span>
#include <utility>

#include "formats/tflite/options.h"
#include "formats/tflite/quantised.h"
#include "formats/tflite/rule.h"
#include "formats/tflite/rules/cells.h"

namespace hr::tflite {
namespace {

enum class ScanDirection : uint8_t { kForward, kBackward };

// Each as [batch, size].
Values initial_states(const OperatorContext& ctx, const Cell& cell, int64_t batch_axis) {
  const Value shape = concat({size_along(cell.sequences[0], batch_axis), Shape{-1}});
  Values states;
  for (const size_t input : cell.states) states.push_back(reshape(ctx.input(input), shape));
  return states;
}

void save_states(const OperatorContext& ctx, const Cell& cell, const Values& states) {
  for (size_t i = 0; i < cell.states.size(); ++i) ctx.update_state(cell.states[i], states[i]);
}

// For an operator whose input has no time axis.
Value run_one_step(const OperatorContext& ctx, const Cell& cell) {
  const Values states = cell.step(initial_states(ctx, cell, /*batch_axis=*/0), cell.sequences);
  save_states(ctx, cell, states);
  return states[0];
}

Values inputs_like(Frame& frame, const Values& values) {
  Values inputs;
  for (const Value& value : values) inputs.push_back(frame.input(value.dtype()));
  return inputs;
}

// Gives the output of every step.
Value run_sequence(const OperatorContext& ctx, const Cell& cell, bool is_time_major,
                   ScanDirection direction = ScanDirection::kForward) {
  const int64_t time_axis = is_time_major ? 0 : 1;
  Values inputs = initial_states(ctx, cell, /*batch_axis=*/1 - time_axis);

  Frame body(ctx.scope.frame, Frame::kLoop);
  const Values states = inputs_like(body, inputs);
  const Values slices = inputs_like(body, cell.sequences);
  const Values next_states = cell.step(states, slices);
  for (const Value& state : next_states) body.output(state);
  body.output(next_states[0]);

  const size_t count = cell.sequences.size();
  const int64_t is_reversed = direction == ScanDirection::kBackward ? 1 : 0;
  NodeDef scan = {.op = "Scan",
                  .attributes = {{"num_scan_inputs", static_cast<int64_t>(count)},
                                 {"scan_input_axes", Shape(count, time_axis)},
                                 {"scan_input_directions", Shape(count, is_reversed)},
                                 {"scan_output_axes", Shape{time_axis}},
                                 {"scan_output_directions", Shape{is_reversed}}},
                  .subgraphs = {{"body", body.as_subgraph()}}};
  inputs.insert(inputs.end(), cell.sequences.begin(), cell.sequences.end());
  const Values results = ctx.scope.frame.builder().op(std::move(scan), inputs, next_states.size() + 1);
  save_states(ctx, cell, results);
  return results.back();
}

Values run_both_ways(const OperatorContext& ctx, const Cell& forward, const Cell& backward,
                     bool is_time_major, bool merges_outputs) {
  const Value forward_y = run_sequence(ctx, forward, is_time_major);
  const Value backward_y = run_sequence(ctx, backward, is_time_major, ScanDirection::kBackward);
  if (merges_outputs) return {concat({forward_y, backward_y}, -1)};
  return {forward_y, backward_y};
}

Values lstm(const OperatorContext& ctx) {
  if (ctx.choice(LSTMOptions::kKernelType) != 0) throw Unsupported("with the basic kernel");
  const LstmVariant variant = {.quantises_asymmetrically = ctx.flag(LSTMOptions::kAsymmetricInputs)};
  return {run_one_step(ctx, lstm_cell(ctx, LstmOperands(), variant))};
}

Values sequence_lstm(const OperatorContext& ctx) {
  using Options = UnidirectionalSequenceLSTMOptions;
  const LstmVariant variant = {.quantises_asymmetrically = ctx.flag(Options::kAsymmetricInputs),
                               .is_diagonal = ctx.flag(Options::kDiagonalRecurrentTensors)};
  return {run_sequence(ctx, lstm_cell(ctx, LstmOperands(), variant), ctx.flag(Options::kTimeMajor))};
}

// In both bidirectional operators, an auxiliary input that has no weights of its own takes the place of the
// first input in the backward direction.

Values bidirectional_lstm(const OperatorContext& ctx) {
  using Options = BidirectionalSequenceLSTMOptions;
  constexpr size_t kAuxiliary = 39;
  constexpr LstmOperands kForward = {.x = 0,
                                     .first_weights = 1,
                                     .hidden_state = 35,
                                     .first_norm_weights = LstmOperands::kNone,
                                     .auxiliary_x = kAuxiliary,
                                     .first_auxiliary_weights = 40};
  const bool replaces_input =
      ctx.has(kAuxiliary) && !ctx.has(kForward.auxiliary_weights(LstmOperands::kForget));
  const LstmOperands backward = {.x = replaces_input ? kAuxiliary : 0,
                                 .first_weights = 18,
                                 .hidden_state = 37,
                                 .first_norm_weights = LstmOperands::kNone,
                                 .auxiliary_x = kAuxiliary,
                                 .first_auxiliary_weights = 44};
  const LstmVariant variant = {.quantises_asymmetrically = ctx.flag(Options::kAsymmetricInputs)};
  const Cell forward_cell = lstm_cell(ctx, kForward, variant);
  const Cell backward_cell = lstm_cell(ctx, backward, variant);
  return run_both_ways(ctx, forward_cell, backward_cell, ctx.flag(Options::kTimeMajor, true),
                       ctx.flag(Options::kMergeOutputs));
}

// Where an RNN's operands are among the operator's inputs. The defaults are those of one direction.
struct RnnOperands {
  size_t recurrent_weights() const { return input_weights + 1; }
  size_t bias() const { return input_weights + 2; }
  size_t state() const { return input_weights + 3; }

  size_t x = 0;
  size_t input_weights = 1;
  size_t auxiliary_x = SIZE_MAX;
  size_t auxiliary_weights = SIZE_MAX;
};

template <class Options>
Cell rnn_cell(const OperatorContext& ctx, const RnnOperands& at) {
  if (ctx.is_quantised(at.x)) throw Unsupported("on quantised data");
  const bool is_asymmetric = ctx.flag(Options::kAsymmetricInputs);
  Value sums = project(ctx, ctx.input(at.x), at.input_weights, is_asymmetric) + ctx.real(at.bias());
  if (ctx.has(at.auxiliary_weights))
    sums = sums + project(ctx, ctx.input(at.auxiliary_x), at.auxiliary_weights, is_asymmetric);
  const auto step = [&ctx, at, is_asymmetric](const Values& states, const Values& slices) {
    const Value sum = slices[0] + project(ctx, states[0], at.recurrent_weights(), is_asymmetric);
    return Values{activate(sum, activation_in(ctx, Options::kActivation))};
  };
  return {.states = {at.state()}, .sequences = {sums}, .step = step};
}

Values rnn(const OperatorContext& ctx) {
  return {run_one_step(ctx, rnn_cell<RNNOptions>(ctx, RnnOperands()))};
}

Values sequence_rnn(const OperatorContext& ctx) {
  const Cell cell = rnn_cell<SequenceRNNOptions>(ctx, RnnOperands());
  return {run_sequence(ctx, cell, ctx.flag(SequenceRNNOptions::kTimeMajor))};
}

Values bidirectional_rnn(const OperatorContext& ctx) {
  using Options = BidirectionalSequenceRNNOptions;
  constexpr size_t kAuxiliary = 9;
  constexpr RnnOperands kForward = {
      .x = 0, .input_weights = 1, .auxiliary_x = kAuxiliary, .auxiliary_weights = 10};
  const bool replaces_input = ctx.has(kAuxiliary) && !ctx.has(kForward.auxiliary_weights);
  const RnnOperands backward = {.x = replaces_input ? kAuxiliary : 0,
                                .input_weights = 5,
                                .auxiliary_x = kAuxiliary,
                                .auxiliary_weights = 11};
  const Cell forward_cell = rnn_cell<Options>(ctx, kForward);
  const Cell backward_cell = rnn_cell<Options>(ctx, backward);
  return run_both_ways(ctx, forward_cell, backward_cell, ctx.flag(Options::kTimeMajor),
                       ctx.flag(Options::kMergeOutputs));
}

// Each filter keeps its last activations and weighs them, and each unit adds up `rank` filters.
Values svdf(const OperatorContext& ctx) {
  enum Input : uint8_t { kData, kFeatureWeights, kTimeWeights, kBias, kState };
  // Shifts the newest activations into the state, which is [batch, filters, steps].
  const auto remember = [&](const Value& newest) {
    const Value before = reshape(ctx.input(kState), concat({Shape{-1}, shape_of(ctx.stored(kTimeWeights))}));
    Value memory = concat({slice(before, 1, kToEnd, 2), unsqueeze(newest, {2})}, 2);
    ctx.update_state(kState, memory);
    return memory;
  };
  const auto sum_by_unit = [&](const Value& terms) {
    const int64_t terms_per_unit = ctx.integer(SVDFOptions::kRank) * ctx.declared_size(kTimeWeights, 1);
    const Value grouped = reshape(terms, concat({size_along(terms, 0), Shape{-1, terms_per_unit}}));
    return pick(reduce("Sum", grouped, {2}), 0, 2);
  };
  const Value bias = ctx.has(kBias) ? ctx.input(kBias) : Value();
  if (!ctx.is_quantised(kData)) {
    const Value newest =
        project(ctx, ctx.input(kData), kFeatureWeights, ctx.flag(SVDFOptions::kAsymmetricInputs));
    const Value sums = sum_by_unit(remember(newest) * ctx.real(kTimeWeights));
    return {activate(is_given(bias) ? sums + bias : sums, activation_in(ctx, SVDFOptions::kActivation))};
  }

  const QuantisedType from(ctx.tensor(kData));
  const QuantisedType state(ctx.tensor(kState));
  const QuantisedType to(ctx.result());
  const float feature_scale = QuantisedType(ctx.tensor(kFeatureWeights)).scale;
  const float time_scale = QuantisedType(ctx.tensor(kTimeWeights)).scale;
  const Value features = project_quantised(ctx, ctx.input(kData), from, kFeatureWeights);
  const Value memory = remember(requantise(features, {from.scale * feature_scale / state.scale}, state));
  const Value sums = sum_by_unit(state.centred(memory) * cast(ctx.stored(kTimeWeights), DType::kInt32));
  // TFLite applies no activation to quantised data, whatever the option says.
  return {requantise(sums, {state.scale * time_scale / to.scale}, to, Rounding::kTwice, bias)};
}

}  // namespace

std::span<const Rule> recurrent_rules() {
  static constexpr Rule kRules[] = {
      {"BIDIRECTIONAL_SEQUENCE_LSTM", bidirectional_lstm, BidirectionalSequenceLSTMOptions::kTag},
      {"BIDIRECTIONAL_SEQUENCE_RNN", bidirectional_rnn, BidirectionalSequenceRNNOptions::kTag},
      {"LSTM", lstm, LSTMOptions::kTag},
      {"RNN", rnn, RNNOptions::kTag},
      {"SVDF", svdf, SVDFOptions::kTag},
      {"UNIDIRECTIONAL_SEQUENCE_LSTM", sequence_lstm, UnidirectionalSequenceLSTMOptions::kTag},
      {"UNIDIRECTIONAL_SEQUENCE_RNN", sequence_rnn, SequenceRNNOptions::kTag},
  };
  return kRules;
}

}  // namespace hr::tflite
