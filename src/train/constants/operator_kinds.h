// The groups of ONNX operators that the search for constants tells apart.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "graph/graph_def.h"

namespace hr::train {

inline bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

/// Its results are elements of its first input.
inline bool only_rearranges(const NodeDef& node) {
  return is_one_of(node.op, {"Cast", "CastLike", "DepthToSpace", "Dropout", "Expand", "Flatten", "Gather",
                             "Identity", "Pad", "Reshape", "Resize", "Slice", "SpaceToDepth", "Split",
                             "Squeeze", "Tile", "Transpose", "Trilu", "Unsqueeze"});
}

inline bool is_scaling(const NodeDef& node) { return is_one_of(node.op, {"Mul", "Div"}); }
inline bool is_shift(const NodeDef& node) { return is_one_of(node.op, {"Add", "Sub"}); }
inline bool is_scaling_or_shift(const NodeDef& node) { return is_scaling(node) || is_shift(node); }
inline bool is_matrix_product(const NodeDef& node) {
  return is_one_of(node.op, {"MatMul", "Einsum", "Gemm"});
}
/// ONNX's Attention operator, or one of ONNX Runtime's fused forms.
inline bool is_attention(const NodeDef& node) { return node.op.ends_with("Attention"); }

inline bool is_linear_layer(const NodeDef& node) {
  return is_matrix_product(node) || is_one_of(node.op, {"Conv", "ConvTranspose", "GRU", "LSTM", "RNN"});
}

inline bool is_arithmetic(const NodeDef& node) {
  return is_scaling_or_shift(node) ||
         is_one_of(node.op, {"Concat", "Cos", "Exp", "Log", "Max", "Min", "Neg", "Pow", "Reciprocal", "Sin",
                             "Sqrt", "Sum", "Tanh", "Where"});
}

}  // namespace hr::train
