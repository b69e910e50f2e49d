// The table of TFLite's operators. A rule is a row, and a function that turns an operator into ONNX nodes.
#pragma once

#include <span>
#include <string_view>

#include "formats/tflite/operator_context.h"

namespace hr::tflite {

struct Rule {
  std::string_view name;
  /// Gives a value for each output. A float for a quantised output is then quantised, and any other is cast
  /// to the output's type.
  Values (*translate)(const OperatorContext& ctx);
  /// The tag of the options that it reads. If the operator has others, it reads the defaults.
  int options_tag = 0;
};

// Each file in rules/ gives its rows through one of these, which subgraph.cc lists.
std::span<const Rule> activation_rules();
std::span<const Rule> arithmetic_rules();
std::span<const Rule> circle_rules();
std::span<const Rule> control_rules();
std::span<const Rule> generator_rules();
std::span<const Rule> image_rules();
std::span<const Rule> indexing_rules();
std::span<const Rule> product_rules();
std::span<const Rule> recurrent_rules();
std::span<const Rule> reduction_rules();
std::span<const Rule> shape_rules();
/// The custom operators that need no registered function.
std::span<const Rule> mediapipe_rules();

}  // namespace hr::tflite
