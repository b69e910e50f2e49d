// Recurrent cells. The input's share of the gates is computed for all steps at once, and the rest in a Scan.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "formats/tflite/operator_context.h"

namespace hr::tflite {

struct Cell {
  /// Which of the operator's inputs are its states. The first is also its output.
  std::vector<size_t> states;
  /// The input's share of each gate, with the steps along the same axis as in the operator's input.
  Values sequences;
  /// From the states and one step of each sequence to the next states.
  std::function<Values(const Values& states, const Values& slices)> step;
};

/// Where an LSTM's operands are among the operator's inputs. The defaults are those of one direction.
struct LstmOperands {
  /// In the order of each group of four.
  enum Gate : uint8_t { kInput, kForget, kCell, kOutput };
  /// No operator has this input, even with a gate added to it.
  static constexpr size_t kNone = SIZE_MAX / 2;

  size_t input_weights(int gate) const { return first_weights + gate; }
  size_t recurrent_weights(int gate) const { return first_weights + 4 + gate; }
  /// The cell gate has none, so there are only three.
  size_t peephole(int gate) const { return gate == kCell ? kNone : first_weights + 8 + std::min(gate, 2); }
  size_t bias(int gate) const { return first_weights + 11 + gate; }
  size_t projection_weights() const { return first_weights + 15; }
  size_t projection_bias() const { return first_weights + 16; }
  size_t cell_state() const { return hidden_state + 1; }
  size_t norm_weights(int gate) const { return first_norm_weights + gate; }
  size_t auxiliary_weights(int gate) const { return first_auxiliary_weights + gate; }

  size_t x = 0;
  size_t first_weights = 1;
  size_t hidden_state = 18;
  size_t first_norm_weights = 20;
  /// A second input, and its weights.
  size_t auxiliary_x = kNone;
  size_t first_auxiliary_weights = kNone;
};

struct LstmVariant {
  /// For the product of floats and int8 weights.
  bool quantises_asymmetrically = false;
  /// The recurrent weights are vectors, which stand for diagonal matrices.
  bool is_diagonal = false;
};

Cell lstm_cell(const OperatorContext& ctx, const LstmOperands& operands, LstmVariant variant);

}  // namespace hr::tflite
