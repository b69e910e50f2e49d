// What the classifiers and regressors of `ai.onnx.ml` share. The standard says little about one or two
// scores, so those follow ONNX Runtime.
#pragma once

#include <cstdint>

#include "lower/node_context.h"

namespace hr::lower {

/// In the order of TreeEnsemble's numbers.
enum class PostTransform : uint8_t { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };

/// From the attribute of that name, which is a string.
PostTransform post_transform_of(const NodeView& node);

/// The first input as a matrix of `dtype`. A vector is one row.
Value rows_of_features(Builder& b, const NodeContext& node, DType dtype = DType::kFloat32);

/// `scores` is [rows, n]. A single score only takes kProbit.
Value transform_scores(Builder& b, Value scores, PostTransform transform);
/// From the second class's score, [rows, 1], to those of both.
Value scores_of_two_classes(Builder& b, Value score, PostTransform transform, bool is_probability);

/// The label of each row's first greatest score.
Value label_of_greatest(Builder& b, Value scores, const ir::Literal& labels);
/// The second of two labels where `score` exceeds `threshold`, and else the first.
Value label_of_two(Builder& b, Value score, double threshold, const ir::Literal& labels);

}  // namespace hr::lower
