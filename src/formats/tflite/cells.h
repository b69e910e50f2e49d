// Recurrent cells. Their inputs' share of the gates is computed for all steps at once, and the rest in a
// Scan.
#pragma once

#include "formats/tflite/quantised.h"

namespace hr::tflite {

struct Cell {
  /// The places of its state among the inputs. The first is also its output.
  std::vector<size_t> states;
  /// Each has the steps along the same axis as the operator's input.
  Values sequences;
  /// From the states and a slice of each sequence to the next states.
  std::function<Values(const Values& states, const Values& slices)> step;
};

/// Where an LSTM's operands are among the inputs.
struct LstmOperands {
  /// In the order of each group of four.
  enum Gate : uint8_t { kInput, kForget, kCell, kOutput };
  static constexpr size_t kNone = SIZE_MAX / 2;

  size_t input_weights(int gate) const { return first + gate; }
  size_t recurrent_weights(int gate) const { return first + 4 + gate; }
  size_t peephole(int gate) const { return gate == kCell ? kNone : first + 8 + std::min(gate, 2); }
  size_t bias(int gate) const { return first + 11 + gate; }
  size_t projection() const { return first + 15; }

  size_t x = 0, first = 1, state = 18, norms = 20;
  /// A second input, and its weights.
  size_t extra = kNone, extra_weights = kNone;
};

/// Every kind of LSTM has its activation and its two clips in the first slots of its options.
Cell lstm_cell(const Call& call, const LstmOperands& at, bool is_asymmetric, bool is_diagonal = false);

}  // namespace hr::tflite
