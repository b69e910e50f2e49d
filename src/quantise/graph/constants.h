// The values of a graph that follow from its weights alone.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "headrace/model.h"
#include "quantise/graph/edits.h"

namespace hr::quantise {

/// A model that leaves nothing in the compile cache, since it is thrown away soon.
Model open_temporary(GraphDef graph);

/// A weight, or what nodes make of weights. It is computed when it is read, so a large model is never copied.
class Constant {
 public:
  /// `recipe` has one output, whose type and shape it declares.
  explicit Constant(GraphDef recipe);

  DType dtype() const { return recipe_.outputs[0].dtype; }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return product(shape_); }
  /// The same for constants that are made from the same weights in the same way.
  std::string key() const;
  /// A copy, as float32.
  Tensor read() const;
  Floats values() const;

 private:
  GraphDef recipe_;
  Shape shape_;
};

/// The constants of a graph, whose nodes are sorted, and of those around it.
class Constants {
 public:
  explicit Constants(const GraphDef& graph, const Constants* outer = nullptr);

  bool contains(const std::string& value) const { return owner_of(value) != nullptr; }
  /// Nothing unless the value is a constant of floats.
  std::optional<Constant> find_floats(const std::string& value) const;
  /// The same for one that has a value for each place along `axis` of a tensor of that shape, or one for all.
  std::optional<Floats> find_along(const std::string& value, const Shape& shape, int64_t axis) const;

 private:
  const Constants* owner_of(const std::string& value) const;
  GraphDef recipe_for(const std::string& value) const;

  const GraphDef& graph_;
  const Constants* outer_;
  std::unordered_map<std::string, const WeightDef*> weights_;
  std::unordered_map<std::string, const NodeDef*> producers_;
};

}  // namespace hr::quantise
