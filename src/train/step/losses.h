// The built-in losses and their accuracies, as IR.
#pragma once

#include <cstdint>

#include "ir/builder.h"

namespace hr::train {

/// A class number that counts for nothing, as in PyTorch.
inline constexpr int64_t kIgnoredLabel = -100;

/// The node that makes `value`, apart from reshapes and transposes.
const ir::Node& closing_node(const ir::Program& program, ir::Value value);
/// Whether every element of `value` is the result of a sigmoid.
bool ends_in_sigmoid(const ir::Program& program, ir::Value value);

/// The sum or the mean of all elements, as a scalar.
ir::Value reduce_all(ir::Builder& b, ir::Reduction::Kind kind, ir::Value x);
/// The number of labels that are not ignored, as float64. It is at least 1, so that a mean over none is 0.
ir::Value count_labels(ir::Builder& b, ir::Value labels);

// These give the terms of a loss, before their sum or mean. A prediction holds logits, unless it ends in a
// softmax or a sigmoid. Then the logits are taken from before that, which is more accurate.

ir::Value binary_cross_entropy(ir::Builder& b, ir::Value prediction, ir::Value expected);
ir::Value cross_entropy_with_labels(ir::Builder& b, ir::Value prediction, ir::Value labels,
                                    int64_t class_axis);
ir::Value cross_entropy_with_probabilities(ir::Builder& b, ir::Value prediction, ir::Value probabilities,
                                           int64_t class_axis);

/// For each element, whether the prediction and the target are on the same side of a half.
ir::Value is_right_binary_answer(ir::Builder& b, ir::Value prediction, ir::Value expected);

}  // namespace hr::train
