#pragma once

#include <map>
#include <string>
#include <vector>

#include "quantise/recipe/layer_writer.h"

namespace hr::quantise {

/// A calibrated model, which it can write with any forms that are at least as precise as the first ones.
class Recipe {
 public:
  /// Rounds the weights for `forms`.
  Recipe(Calibrated calibrated, const ValueShapes& shapes, Mode mode, const Forms& forms,
         bool shows_progress);
  Recipe(const Recipe&) = delete;
  Recipe& operator=(const Recipe&) = delete;

  const GraphDef& float_graph() const { return graph_; }
  const std::vector<Layer>& layers() const { return layers_; }
  /// Not for kFloat. They are computed once.
  const Codes& codes(size_t layer, Form form);
  LayerWriter writer_for(NodeList& list, LayerWriter::Stored& stored) const {
    return {list, stored, mode_, activations_};
  }

  GraphDef build(const Forms& forms);

 private:
  struct Writing;

  const Codes& codes(size_t layer, Form form, const Feedback* feedback);
  const Activation* input_of(const Layer& layer, Form form) const;
  std::vector<NodeDef> rewrite(const GraphDef& graph, Writing& writing);
  void write_node(const NodeDef& node, NodeList& list, LayerWriter& writer, Writing& writing);

  const GraphDef graph_;
  const ValueShapes& shapes_;
  const Mode mode_;
  const std::vector<Layer> layers_;
  std::multimap<const NodeDef*, size_t> layers_of_node_;
  std::map<std::string, Activation> activations_;
  std::map<std::string, Codes> codes_;
};

}  // namespace hr::quantise
