// What a rule sees of the operator that it translates.
//
// A tensor has two forms. It is "stored" in the file's own type. Between operators it is "held", which is the
// same except that int8 becomes uint8 that is 128 larger, because that is what the fast products read.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/tflite/file.h"
#include "formats/tflite/frame.h"
#include "formats/translation/nodes.h"
#include "headrace/error.h"

namespace hr::tflite {

using namespace translation;

/// What a tensor stands for: data in its held form, or the key of a resource variable.
struct Binding {
  Value value;
  std::string resource = {};

  bool is_data() const { return is_given(value); }
};
using Bindings = std::vector<Binding>;

/// Where a subgraph comes from, and where its nodes go.
struct Scope {
  const File& file;
  Frame& frame;
  /// Tells the models of a package apart.
  std::string prefix = {};
  /// How many subgraphs enclose it.
  int depth = 0;
  /// Under CALL_ONCE, where assignments give variables their first values.
  bool is_initialiser = false;
};

/// What int8 data gains when it is held.
inline constexpr int kInt8Offset = 128;

Value as_held(const Value& stored);
Value as_stored(const Value& held, DType dtype);
inline DType held_type(DType dtype) { return dtype == DType::kInt8 ? DType::kUInt8 : dtype; }

/// An operator's operands and options. Asking for an operand that is missing throws ModelError.
class OperatorContext {
 public:
  OperatorContext(const Scope& scope, int64_t subgraph, const Operator& op, FlatTable options,
                  Bindings& bindings);

  size_t input_count() const { return op_.inputs.size(); }
  size_t output_count() const { return op_.outputs.size(); }
  bool has(size_t input) const;

  /// What the file declares about an input, an output, or an intermediate tensor.
  const TensorInfo& tensor(size_t input) const;
  const TensorInfo& result(size_t output = 0) const;
  const TensorInfo& intermediate(size_t index) const;
  bool is_quantised(size_t input) const { return tensor(input).is_quantised(); }
  bool is_complex(size_t input) const { return tensor(input).kind == TensorInfo::kComplex; }
  /// A run may have other sizes, and even another rank, so rules use these only where nothing else tells.
  int64_t declared_rank(size_t input) const { return std::ssize(tensor(input).shape); }
  int64_t declared_size(size_t input, int64_t axis) const;

  /// An input in its held form.
  Value input(size_t index) const;
  /// In the file's own type.
  Value stored(size_t input) const;
  /// The same, but dequantised to float32 if it is quantised.
  Value real(size_t input) const;
  Value as_int64(size_t input) const { return cast(stored(input), DType::kInt64); }
  /// The contents of an input. Throws Unsupported unless it is constant.
  Shape constant_integers(size_t input) const;
  int64_t constant_integer(size_t input) const;

  const Binding& binding(size_t input) const;
  /// For an output that the rule does not return, such as a resource variable.
  void bind(size_t output, Binding binding) const;
  /// Gives a state input its next value, if it is a variable.
  void update_state(size_t input, const Value& held) const;
  /// Declares a variable like `tensor`. It starts at zero unless that has data.
  void declare_variable(const std::string& key, const std::string& name, const TensorInfo& tensor) const;

  /// Options of type int, float, enum and bool. options.h names the slots.
  int64_t integer(int slot, int32_t fallback = 0) const { return options.number<int32_t>(slot, fallback); }
  double number(int slot) const { return options.number<float>(slot); }
  int choice(int slot) const { return options.number<uint8_t>(slot); }
  bool flag(int slot, bool fallback = false) const { return options.flag(slot, fallback); }
  std::string_view custom_options() const { return op_.custom_options; }

  const Scope& scope;
  const FlatTable options;

 private:
  int64_t tensor_index(const std::vector<int64_t>& operands, size_t position, std::string_view noun) const;
  Value read_state(size_t input) const;
  std::string state_key(size_t input) const;

  int64_t subgraph_;
  const std::vector<TensorInfo>& tensors_;
  const Operator& op_;
  Bindings& bindings_;
};

}  // namespace hr::tflite
