// A GraphDef as it is stored. All views point into its bytes. Damage throws protozero::exception.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/tensor.h"

namespace hr::tensorflow {

/// An output of a node.
struct Port {
  std::string node;
  size_t index = 0;
};

struct Node {
  std::string name;
  std::string_view op;
  std::vector<Port> inputs = {};
  /// The nodes that only have to run before it.
  std::vector<std::string> controls = {};
  /// Each is an AttrValue message, which is decoded when it is asked for.
  std::map<std::string_view, std::string_view> attributes = {};

  /// Serves for bools and types too. Without a fallback, a missing attribute throws ModelError.
  int64_t integer(std::string_view attribute, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view attribute, bool fallback = false) const {
    return integer(attribute, fallback ? 1 : 0) != 0;
  }
  double number(std::string_view attribute, double fallback) const;
  std::string_view text(std::string_view attribute, std::string_view fallback = {}) const;
  /// Empty if it is missing.
  Shape integers(std::string_view attribute) const;
  /// A size of -1 is unknown, and no shape is an unknown rank.
  std::optional<Shape> shape(std::string_view attribute) const;
  /// A TensorProto message.
  std::string_view tensor(std::string_view attribute) const;
  std::string_view function(std::string_view attribute) const;
};

struct Function {
  std::vector<std::string_view> arguments;
  std::vector<Node> nodes;
  std::vector<Port> results;
};

struct File {
  explicit File(std::string_view bytes);

  std::vector<Node> nodes;
  /// FunctionDef messages, by name.
  std::map<std::string_view, std::string_view> functions;
  /// The version of the format, or 0.
  int64_t producer = 0;
};

Function read_function(std::string_view message);
/// From a TensorShapeProto message.
std::optional<Shape> read_shape(std::string_view message);

}  // namespace hr::tensorflow
