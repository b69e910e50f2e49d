// The graph of one step of a decoder, and what the two ways of making one share.
//
// A step has rows, each of which is a token at some position of some sequence. Every decoder's graph has the
// inputs of DecoderInput, and gives float32 logits [wanted, vocabulary].
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph_def.h"
#include "language/models/model_files.h"

namespace hr::language {

struct DecoderInput {
  /// All but the cache are int32.
  enum : uint8_t {
    /// [rows]
    kTokens,
    /// These three are as ir::CachedAttention has them.
    kPlaces,
    kCache,
    kPageTable,
    /// [wanted]: the rows whose logits are needed.
    kWanted,
    /// [rows]: 1 where the sequence is past Decoder::short_length, and otherwise 0.
    kIsLong,
    kCount,
  };
  static constexpr const char* kNames[] = {"step.tokens",     "step.places", "step.cache",
                                           "step.page_table", "step.wanted", "step.is_long"};
};

/// Adds nodes to a graph. A value is its name.
class DecoderGraph {
 public:
  using Name = std::string;
  using Names = std::vector<Name>;

  /// It gets the inputs of a decoder in place of its own.
  explicit DecoderGraph(GraphDef graph);

  GraphDef& graph() { return graph_; }
  /// Profiles show the nodes that follow under this label.
  void set_label(std::string label) { label_ = std::move(label); }

  Name op(const std::string& type, Names inputs, Attributes attributes = {}, const std::string& domain = "");
  Name weight(WeightDef weight);
  Name constant(const Tensor& tensor) { return weight({.tensor = tensor}); }
  Name scalar(double number) { return constant(Tensor::scalar(static_cast<float>(number))); }
  Name reshape(const Name& x, const Shape& shape) { return op("Reshape", {x, constant(Tensor::of(shape))}); }
  Name cast(const Name& x, DType to) { return op("Cast", {x}, {{"to", int64_t{onnx_code_of(to)}}}); }
  /// Of a matrix.
  Name columns(const Name& x, int64_t first, int64_t count);

  /// The position of each row, as int32 [rows].
  const Name& positions() const { return positions_; }
  /// `parts` hold whole rows in the encoding `stored`, and are stacked. Gives float32 [rows, depth], which is
  /// only ever held in the encoding `held`.
  Name matrix(Names parts, ir::Encoding stored, ir::Encoding held, int64_t depth);
  /// `rotation` is empty, or the cosines and the sines.
  Name attend(const Names& queries_keys_values, const Names& rotation, Attributes attributes);

  /// The cache is float16 if any weights are quantised, since they lose far more. Otherwise it is float32.
  GraphDef finish(const Name& logits, bool has_quantised_weights) &&;

 private:
  Name new_name();

  GraphDef graph_;
  std::string label_ = "step";
  int64_t names_ = 0;
  Name positions_;
};

/// What a matrix of floats is held as, if it is to be quantised to `wanted`. A vocabulary's matrix keeps 8
/// bits.
ir::Encoding encoding_to_hold(ir::Encoding stored, std::optional<ir::Encoding> wanted, int64_t depth,
                              bool is_for_vocabulary);

struct Decoder {
  GraphDef graph;
  /// If not 0, DecoderInput::kIsLong is for the sequences that have more tokens than this.
  int64_t short_length = 0;
};

// Both throw ModelError, and InputError if `weights` finds nothing to quantise.

Decoder build_transformer(const Architecture& architecture, StoredTensors tensors,
                          std::optional<ir::Encoding> weights);
/// The past and the present of its attention become the cache.
Decoder adapt_exported_decoder(const Architecture& architecture, GraphDef exported,
                               std::optional<ir::Encoding> weights);

}  // namespace hr::language
