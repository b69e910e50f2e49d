// The source form: a model as its file or its builder states it, in ONNX's vocabulary.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/file.h"
#include "headrace/graph.h"

namespace hr {

struct GraphDef;

struct NodeDef {
  std::string op;
  /// Empty for ONNX's own operators.
  std::string domain;
  std::string name;
  /// An empty name skips an optional input or output.
  std::vector<std::string> inputs, outputs;
  Attributes attributes;
  std::map<std::string, std::shared_ptr<const GraphDef>> subgraphs;
  /// Attributes that hold a type, as encoded. Nothing reads them; they are kept so that saving loses nothing.
  std::map<std::string, std::string> types;
  /// Until functions are inlined: which of the functions with its name it calls.
  std::string overload;
  /// Inside a function: for each attribute that the caller supplies, the function's name for it.
  std::map<std::string, std::string> references;
};

struct WeightDef {
  std::string name;
  /// If `file` is set, this points into it and may be misaligned.
  Tensor tensor;
  std::shared_ptr<const FileBytes> file;
  /// An ONNX file holds it in a Constant node.
  bool is_inline = false;
  /// If it comes from a TFLite or circle file: the index of its subgraph, and that of its tensor.
  std::optional<std::pair<size_t, size_t>> stored_as = {};

  struct Packed {
    DType dtype;
    Shape shape;
  };
  /// Set if `tensor` is a list of bytes that each hold several elements, as base/packed_bits.h describes.
  std::optional<Packed> packed = {};

  DType dtype() const { return packed ? packed->dtype : tensor.dtype(); }
  const Shape& shape() const { return packed ? packed->shape : tensor.shape(); }
};

/// State that lasts between runs. A run reads it like an input.
struct VariableDef {
  std::string name;
  Tensor initial;
  /// The value that replaces it after each run, if any.
  std::string next;
};

/// What an ONNX file says about itself. It is kept to be written again.
struct ModelMetadata {
  std::string description;
  std::string domain;
  int64_t version = 0;
  /// Its `metadata_props`, in the file's order.
  std::vector<std::pair<std::string, std::string>> properties;
  /// A saved file has its own of these two.
  std::string producer;
  int64_t ir_version = 0;
};

struct GraphDef {
  std::string name;
  /// The version of each operator domain.
  std::map<std::string, int64_t> opsets;
  std::vector<TensorSpec> inputs, outputs;
  /// The outputs, and a subgraph's inputs, that declare no type.
  std::set<std::string> untyped;
  /// The inputs that declare a batch of 1, but take any other too.
  std::set<std::string> any_batch;
  std::vector<WeightDef> weights;
  /// The weights that the file also lists as inputs, which a caller may therefore replace.
  std::vector<TensorSpec> overridable;
  /// Only the outermost graph has any.
  std::vector<VariableDef> variables;
  std::vector<NodeDef> nodes;
  /// What the reader met and could not represent. It is reported along with unknown operators.
  std::vector<std::string> unsupported;
  /// For those of them that only some values need, the values.
  std::map<std::string, std::vector<std::string>> needing_unsupported;
  /// The `doc_string` of an ONNX graph.
  std::string description;
  ModelMetadata metadata;
  /// The number of threads that a package's configuration asks for, or 0.
  int threads = 0;
  /// A LanguageModel has built it, so it may use kDecoderDomain.
  bool is_decoder = false;
  /// The bytes of the TFLite or circle file, if the graph was read from one and has not been changed.
  std::optional<WeightDef> flatbuffer;
};

/// The property that holds a DataDescription, as JSON.
inline constexpr const char* kDataDescriptionKey = "headrace.data";

/// The domain of Headrace's own operators, for what ONNX has none for.
inline constexpr const char* kOwnDomain = "headrace";
/// That of the standard's operators for classical machine learning.
inline constexpr const char* kMlDomain = "ai.onnx.ml";
/// That of the operators which only a LanguageModel may use, because one of them changes an input.
inline constexpr const char* kDecoderDomain = "headrace.decoder";

/// `node "conv1" (Conv)`, or `the Conv node that makes "y"` if it has no name.
std::string describe(const NodeDef& node);

/// Sorts nodes, in subgraphs too, so that each follows those that it reads, keeping their order where it
/// can. Gives the names that are read but not defined. Throws ModelError on a cycle or a repeated name.
std::set<std::string> sort_nodes(GraphDef& graph);

/// ONNX's TensorProto.DataType, which attributes such as Cast's `to` hold.
std::optional<DType> dtype_from_onnx(int64_t code);
int32_t onnx_code_of(DType dtype);
/// For a message about a type that has no DType.
std::string onnx_type_name(int64_t code);

}  // namespace hr
