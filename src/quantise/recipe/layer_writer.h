// The ONNX nodes that stand for a quantised layer.
#pragma once

#include <map>
#include <string>

#include "quantise/recipe/codes.h"

namespace hr::quantise {

/// Writes into one graph or subgraph. Each value is quantised once, however many nodes read it.
class LayerWriter {
 public:
  struct CodeNames {
    std::string values;
    std::string scales;
    /// Empty if they have none.
    std::string zero_points;
  };
  /// The weights that the model has got so far. All its graphs share them.
  using Stored = std::map<const Codes*, CodeNames>;

  LayerWriter(NodeList& list, Stored& stored, Mode mode, const std::map<std::string, Activation>& activations)
      : list_(list), stored_(stored), mode_(mode), activations_(activations) {}

  /// Adds the nodes that compute a product or a table's rows. The last gives the result, under a new name.
  std::string write(const Layer& layer, Form form, const Codes& codes);
  /// Adds nodes that turn codes with a scale for each output back into the layer's weights, and names those.
  std::string dequantised_weights(const Layer& layer, const Codes& codes);
  /// A value of float32 after it has been bytes.
  std::string rounded(const std::string& value);

 private:
  const CodeNames& names_of(const Layer& layer, const Codes& codes);
  std::string smoothed_input(const Layer& layer);
  std::string add_rounding(const std::string& value, const Range& range);
  std::string add_dequantising(const Layer& layer, Form form, const Codes& codes);
  std::string add_main_node(const Layer& layer, NodeDef node);
  std::string add_bias(const Layer& layer, const std::string& value, const Floats& bias);
  std::string add_float_product(const Layer& layer, Names inputs);
  std::string add_outliers(const Layer& layer, const Codes& codes, const std::string& product);
  std::string write_table(const Layer& layer, const Codes& codes);
  std::string write_blocks(const Layer& layer, const Codes& codes);
  std::string write_stored_bytes(const Layer& layer, const Codes& codes);
  std::string write_static(const Layer& layer, const Codes& codes);
  std::string write_dynamic(const Layer& layer, const Codes& codes);

  NodeList& list_;
  Stored& stored_;
  const Mode mode_;
  const std::map<std::string, Activation>& activations_;
  /// By the original value: the dequantised one, or the three results of DynamicQuantizeLinear.
  std::map<std::string, Names> quantised_;
};

}  // namespace hr::quantise
