// The rule for an element-wise operator that ONNX has too.
#pragma once

#include <string>

#include "formats/tflite/quantised.h"

namespace hr::tflite {

/// Applies an ONNX operator to the real numbers that the first input stands for.
inline Values apply_unary(const OperatorContext& ctx, const std::string& type,
                          const Attributes& attributes = {}) {
  return {map_real(ctx, 1, [&](const Values& x) { return op(type, {x[0]}, attributes); })};
}

template <OnnxName kType>
Values unary(const OperatorContext& ctx) {
  return apply_unary(ctx, kType.text);
}

template <OnnxName kType>
Values binary(const OperatorContext& ctx) {
  return {map_real(ctx, 2, [](const Values& x) { return op(kType.text, {x[0], x[1]}); })};
}

}  // namespace hr::tflite
