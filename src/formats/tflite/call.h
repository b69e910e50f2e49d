// How one operator becomes ONNX nodes: a short function and a table row.
//
// Between operators, int8 data is held as uint8 that is 128 larger, because that is what the fast products
// read.
#pragma once

#include <span>
#include <stdexcept>

#include "formats/tflite/frame.h"

namespace hr::tflite {

/// Thrown for what Headrace lacks. The reader goes on, so that one error can list it all.
class Unsupported : public ModelError {
 public:
  /// The message serves where no operator is to blame.
  explicit Unsupported(const std::string& lack)
      : ModelError("Headrace does not support a graph " + lack), lack(lack) {}
  /// Such as "with strings", or nothing if the whole operator is missing.
  std::string lack;
};

/// What a tensor stands for: data, or the key of a variable.
struct Binding {
  Value value;
  std::string resource = {};
};
using Bindings = std::vector<Binding>;

/// Where a subgraph is laid out.
struct Site {
  const File& file;
  Frame& frame;
  /// Tells the models of a package apart.
  std::string prefix = {};
  int depth = 0;
  /// Assignments give variables their first values.
  bool initialises = false;
};

/// Adds a subgraph's nodes to the frame, and gives its outputs.
Bindings lay_out(Site site, int64_t subgraph, const Bindings& inputs);

Value as_held(const Value& stored);
Value as_stored(const Value& held, DType dtype);
inline DType held_type(DType dtype) { return dtype == DType::kInt8 ? DType::kUInt8 : dtype; }

/// One operator, as its rule sees it. All of this throws ModelError on an operand that is missing.
class Call {
 public:
  Call(const Site& site, int64_t subgraph, const Operator& op, FlatTable options, Bindings& bindings);

  size_t inputs() const { return op_.inputs.size(); }
  size_t outputs() const { return op_.outputs.size(); }
  bool has(size_t input) const;
  const TensorInfo& tensor(size_t input) const;
  const TensorInfo& result(size_t output = 0) const;
  const TensorInfo& intermediate(size_t index) const;
  const Binding& binding(size_t input) const;
  /// For an output that is no data.
  void bind(size_t output, Binding binding) const;

  /// As it is held.
  Value operator[](size_t input) const;
  /// In the file's own type.
  Value stored(size_t input) const;
  /// The same, or float32 if it is quantised.
  Value real(size_t input) const;
  /// As int64.
  Value integers(size_t input) const { return cast(stored(input), DType::kInt64); }
  /// The contents of a constant.
  Shape known(size_t input) const;
  int64_t known_number(size_t input) const;
  /// As the file declares them.
  int64_t rank(size_t input) const { return std::ssize(tensor(input).shape); }
  int64_t size(size_t input, int64_t axis) const;

  /// Gives a state input its next value, if it is a variable.
  void update(size_t input, const Value& held) const;
  /// Declares a variable like `tensor`, which holds zeros unless it has data.
  void declare(const std::string& key, const std::string& name, const TensorInfo& tensor) const;

  int64_t integer(int slot, int32_t fallback = 0) const { return options.number<int32_t>(slot, fallback); }
  double number(int slot) const { return options.number<float>(slot); }
  int choice(int slot) const { return options.number<uint8_t>(slot); }
  bool flag(int slot, bool fallback = false) const { return options.flag(slot, fallback); }

  std::string_view custom_options() const { return op_.custom_options; }

  const Site& site;
  const FlatTable options;

 private:
  int64_t index_of(const std::vector<int64_t>& list, size_t position, std::string_view noun) const;
  Value state(size_t input) const;
  std::string state_key(size_t input) const;

  int64_t subgraph_;
  const std::vector<TensorInfo>& tensors_;
  const Operator& op_;
  Bindings& bindings_;
};

struct Rule {
  std::string_view name;
  /// A float result for a quantised output is quantised, and any other is cast to the output's type.
  Values (*translate)(const Call& call);
  /// The tag of its options in the schema. With another, they all have their defaults.
  int options = 0;
};

using RuleTable = std::span<const Rule>();
RuleTable activation_rules, arithmetic_rules, circle_rules, control_rules, image_rules, indexing_rules,
    product_rules, recurrent_rules, reduction_rules, shape_rules, source_rules;
/// The custom operators that need no registered function.
RuleTable mediapipe_rules;

/// Throws Unsupported if the operator's options have a field that is newer than the rules.
void refuse_unknown_options(const Operator& op);

}  // namespace hr::tflite
