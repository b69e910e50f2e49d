// Operators with a state that lasts from step to step, and from run to run.
#include "base/fail.h"
#include "formats/tflite/cells.h"

namespace hr::tflite {
namespace {

// Runs the cell along the time axis, or once if there is none.
Value unroll(const Call& call, const Cell& cell, std::optional<bool> is_time_major,
             bool is_backward = false) {
  const int64_t time = is_time_major.value_or(true) ? 0 : 1, batch = is_time_major ? 1 - time : 0;
  Values states;
  for (const size_t input : cell.states)
    states.push_back(reshape(call[input], concat({size_along(cell.sequences[0], batch), Shape{-1}})));
  Values made;
  if (is_time_major) {
    Frame body(call.site.frame, Frame::kLoop);
    const auto declare = [&](Values values) {
      for (Value& value : values) value = body.input(value.dtype());
      return values;
    };
    const Values before = declare(states), after = cell.step(before, declare(cell.sequences));
    for (const Value& state : after) body.output(state);
    body.output(after[0]);
    const size_t count = cell.sequences.size();
    const int64_t direction = is_backward ? 1 : 0;
    NodeDef scan = {.op = "Scan",
                    .attributes = {{"num_scan_inputs", static_cast<int64_t>(count)},
                                   {"scan_input_axes", Shape(count, time)},
                                   {"scan_input_directions", Shape(count, direction)},
                                   {"scan_output_axes", Shape{time}},
                                   {"scan_output_directions", Shape{direction}}},
                    .subgraphs = {{"body", std::make_shared<GraphDef>(body.graph().graph())}}};
    states.insert(states.end(), cell.sequences.begin(), cell.sequences.end());
    made = call.site.frame.graph().op(std::move(scan), states, after.size() + 1);
  } else {
    made = cell.step(states, cell.sequences);
  }
  for (size_t i = 0; i < cell.states.size(); ++i) call.update(cell.states[i], made[i]);
  return is_time_major ? made.back() : made[0];
}

Values both_ways(const Call& call, const Cell& forward, const Cell& backward, bool is_time_major,
                 bool merges) {
  const Values made = {unroll(call, forward, is_time_major), unroll(call, backward, is_time_major, true)};
  return merges ? Values{concat({made[0], made[1]}, -1)} : made;
}

Values lstm(const Call& call) {
  if (call.choice(3) != 0) throw Unsupported("with the basic kernel");
  return {unroll(call, lstm_cell(call, {}, call.flag(4)), std::nullopt)};
}

Values sequence_lstm(const Call& call) {
  return {unroll(call, lstm_cell(call, {}, call.flag(4), call.flag(5)), call.flag(3))};
}

// A second input with no weights of its own takes the place of the first in the backward direction.
Values bidirectional_lstm(const Call& call) {
  constexpr size_t kNone = LstmOperands::kNone, kExtra = 39;
  const size_t backward_x = call.has(kExtra) && !call.has(41) ? kExtra : 0;
  return both_ways(call, lstm_cell(call, {0, 1, 35, kNone, kExtra, 40}, call.flag(5)),
                   lstm_cell(call, {backward_x, 18, 37, kNone, kExtra, 44}, call.flag(5)), call.flag(4, true),
                   call.flag(3));
}

// From `first` on, the inputs are the weights for `x`, those for the state, the bias and the state.
Cell rnn_cell(const Call& call, size_t x, size_t first, int activation_slot, bool is_asymmetric) {
  if (call.tensor(x).is_quantised()) throw Unsupported("on quantised data");
  return {{first + 3},
          {project(call, call[x], first, is_asymmetric) + call.real(first + 2)},
          [=, &call](const Values& states, const Values& slices) {
            return Values{activate(slices[0] + project(call, states[0], first + 1, is_asymmetric),
                                   activation_in(call, activation_slot))};
          }};
}

Values bidirectional_rnn(const Call& call) {
  constexpr size_t kExtra = 9;
  Cell cells[] = {rnn_cell(call, 0, 1, 1, call.flag(3)),
                  rnn_cell(call, call.has(kExtra) && !call.has(10) ? kExtra : 0, 5, 1, call.flag(3))};
  for (const size_t i : {0, 1}) {
    if (call.has(10 + i))
      cells[i].sequences[0] = cells[i].sequences[0] + project(call, call[kExtra], 10 + i, call.flag(3));
  }
  return both_ways(call, cells[0], cells[1], call.flag(0), call.flag(2));
}

// Each filter keeps its last activations and weighs them, and each unit adds up `rank` filters.
Values svdf(const Call& call) {
  enum : uint8_t { kFeatures = 1, kTimes, kBias, kState };
  const auto remember = [&](const Value& newest) {
    const Value before = reshape(call[kState], concat({Shape{-1}, sizes(call.stored(kTimes))}));
    Value memory = concat({part(before, 1, INT64_MAX, 2), unsqueeze(newest, {2})}, 2);
    call.update(kState, memory);
    return memory;
  };
  const auto by_unit = [&](const Value& terms) {
    const Value grouped =
        reshape(terms, concat({size_along(terms, 0), Shape{-1, call.integer(0) * call.size(kTimes, 1)}}));
    return pick(reduce("Sum", grouped, {2}), 0, 2);
  };
  if (!call.tensor(0).is_quantised()) {
    const Value sums = by_unit(remember(project(call, call[0], kFeatures, call.flag(2))) * call.real(kTimes));
    return {activate(call.has(kBias) ? sums + call[kBias] : sums, activation_in(call, 1))};
  }
  // TFLite applies no activation to quantised data, whatever the option says.
  const Grid from(call.tensor(0)), state(call.tensor(kState)), times(call.tensor(kTimes)), to(call.result());
  const Value newest = requantise(project_codes(call, call[0], from, kFeatures),
                                  {from.scale * Grid(call.tensor(kFeatures)).scale / state.scale}, state);
  return {requantise(by_unit(state.centred(remember(newest)) * cast(call.stored(kTimes), DType::kInt32)),
                     {state.scale * times.scale / to.scale}, to, Rounding::kTwice,
                     call.has(kBias) ? call[kBias] : Value())};
}

}  // namespace

std::span<const Rule> recurrent_rules() {
  static constexpr Rule kRules[] = {
      {"BIDIRECTIONAL_SEQUENCE_LSTM", bidirectional_lstm, 69},
      {"BIDIRECTIONAL_SEQUENCE_RNN", bidirectional_rnn, 70},
      {"LSTM", lstm, 14},
      {"RNN",
       [](const Call& call) {
         return Values{unroll(call, rnn_cell(call, 0, 1, 0, call.flag(1)), std::nullopt)};
       },
       7},
      {"SVDF", svdf, 6},
      {"UNIDIRECTIONAL_SEQUENCE_LSTM", sequence_lstm, 71},
      {"UNIDIRECTIONAL_SEQUENCE_RNN",
       [](const Call& call) {
         return Values{unroll(call, rnn_cell(call, 0, 1, 1, call.flag(2)), call.flag(0))};
       },
       31},
  };
  return kRules;
}

}  // namespace hr::tflite
