// What follows the products of a recurrent cell, in one pass over its units. The gates are in ONNX's order.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

template <class Lanes>
HWY_INLINE Vec gate_sum(const CellUnits& units, int64_t gate, int64_t unit, Lanes lanes) {
  const int64_t at = gate * units.gate_stride + unit;
  return lanes.load(units.products + at) + lanes.load(units.input + at);
}

void tanh_cell(const CellUnits& units) {
  for_each_vector(units.count, [&](int64_t i, auto lanes) HWY_ATTR {
    lanes.store(vector_tanh(gate_sum(units, 0, i, lanes)), units.hidden + i);
  });
}

HR_INTERLEAVED void lstm_cell(const CellUnits& units) {
  for_each_vector(units.count, [&](int64_t i, auto lanes) HWY_ATTR HR_INLINE_LAMBDA {
    const Vec input = sigmoid(gate_sum(units, 0, i, lanes));
    const Vec forget = sigmoid(gate_sum(units, 2, i, lanes));
    const Vec candidate = vector_tanh(gate_sum(units, 3, i, lanes));
    const Vec cell = hn::MulAdd(forget, lanes.load(units.cell + i), input * candidate);
    lanes.store(cell, units.cell + i);
    lanes.store(times_sigmoid(vector_tanh(cell), gate_sum(units, 1, i, lanes)), units.hidden + i);
  });
}

void gru_reset(const CellUnits& units) {
  for_each_vector(units.count, [&](int64_t i, auto lanes) HWY_ATTR {
    const Vec reset_state = times_sigmoid(lanes.load(units.previous + i), gate_sum(units, 1, i, lanes));
    lanes.store(reset_state, units.products + units.gate_stride + i);
  });
}

HR_INTERLEAVED void gru_cell(const CellUnits& units) {
  for_each_vector(units.count, [&](int64_t i, auto lanes) HWY_ATTR HR_INLINE_LAMBDA {
    const int64_t at = 2 * units.gate_stride + i;
    Vec recurrence = lanes.load(units.products + at);
    if (units.reset_bias != nullptr)
      recurrence = times_sigmoid(recurrence + lanes.load(units.reset_bias + i), gate_sum(units, 1, i, lanes));
    const Vec candidate = vector_tanh(recurrence + lanes.load(units.input + at));
    const Vec update = sigmoid(gate_sum(units, 0, i, lanes));
    lanes.store(hn::MulAdd(lanes.load(units.previous + i) - candidate, update, candidate), units.hidden + i);
  });
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
