#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "headrace/export.h"
#include "headrace/tensor.h"

namespace hr {

class GraphBuilder;

using Attribute = std::variant<int64_t, double, std::string, Tensor, std::vector<int64_t>,
                               std::vector<double>, std::vector<std::string>>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// A tensor inside a Graph. A default-constructed Value stands for a skipped optional input.
class HR_API Value {
 public:
  Value() = default;
  const std::string& name() const { return name_; }
  DType dtype() const { return dtype_; }

  /// A scalar constant of this value's type. Throws InputError if an integer type cannot hold `number`.
  Value constant_like(double number) const;
  /// Applies an operator in the graph that this value belongs to.
  Value graph_op(const std::string& type, const std::vector<Value>& inputs) const;

 private:
  friend class GraphBuilder;
  std::shared_ptr<GraphBuilder> graph_;
  std::string name_;
  DType dtype_ = DType::kFloat32;
  bool is_sequence_ = false;
  std::optional<DType> key_dtype_;
};

/// A model in ONNX's vocabulary, built by hand or read from a file. Copies refer to the same graph.
class HR_API Graph {
 public:
  static constexpr int kDefaultOpset = 21;

  explicit Graph(int opset = kDefaultOpset);
  /// Reads an ONNX, TFLite or circle file, or an nnpackage. `signature` is as in ModelOptions.
  static Graph load(const std::filesystem::path& path, const std::string& signature = "");
  /// Copies `bytes`. Such a model cannot refer to external data.
  static Graph from_bytes(std::span<const std::byte> bytes, const std::string& signature = "");

  Value input(const std::string& name, DType dtype, std::vector<Dim> shape);
  /// Copies `tensor`.
  Value constant(const Tensor& tensor, const std::string& name = "");
  /// State that lasts between the runs of a model, and starts as a copy of `initial`.
  Value variable(const std::string& name, const Tensor& initial);
  /// After each run, `variable` holds `value`, which must have its type and shape.
  void assign(const Value& variable, const Value& value);
  /// Applies the ONNX operator `type`, as this graph's opset defines it. One of another domain is named
  /// like "com.microsoft.Gelu".
  Value op(const std::string& type, const std::vector<Value>& inputs, const Attributes& attributes = {},
           const std::string& name = "");
  /// The same for an operator with several outputs, or with subgraphs.
  std::vector<Value> multi_op(const std::string& type, const std::vector<Value>& inputs, size_t outputs,
                              const Attributes& attributes = {}, const std::string& name = "",
                              const std::map<std::string, Graph>& subgraphs = {});
  /// An empty graph for a branch or a loop's body. It can read this graph's values.
  Graph subgraph();
  void output(const Value& value, const std::string& name = "");

  /// Writes an ONNX file, atomically. Weights go to `<path>.data` if `external_data` is set, or if
  /// they exceed what one ONNX file can hold.
  void save(const std::filesystem::path& path, bool external_data = false) const;

 private:
  friend class GraphBuilder;
  friend class Model;
  explicit Graph(std::shared_ptr<GraphBuilder> builder) : builder_(std::move(builder)) {}
  std::shared_ptr<GraphBuilder> builder_;
};

inline Value operator-(const Value& a) { return a.graph_op("Neg", {a}); }
inline Value operator+(const Value& a, const Value& b) { return a.graph_op("Add", {a, b}); }
inline Value operator-(const Value& a, const Value& b) { return a.graph_op("Sub", {a, b}); }
inline Value operator*(const Value& a, const Value& b) { return a.graph_op("Mul", {a, b}); }
inline Value operator/(const Value& a, const Value& b) { return a.graph_op("Div", {a, b}); }
inline Value operator+(const Value& a, double b) { return a + a.constant_like(b); }
inline Value operator-(const Value& a, double b) { return a - a.constant_like(b); }
inline Value operator*(const Value& a, double b) { return a * a.constant_like(b); }
inline Value operator/(const Value& a, double b) { return a / a.constant_like(b); }
inline Value operator+(double a, const Value& b) { return b.constant_like(a) + b; }
inline Value operator-(double a, const Value& b) { return b.constant_like(a) - b; }
inline Value operator*(double a, const Value& b) { return b.constant_like(a) * b; }
inline Value operator/(double a, const Value& b) { return b.constant_like(a) / b; }

}  // namespace hr
