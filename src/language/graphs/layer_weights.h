// Hands a model's stored tensors to its graph, each once and with its shape checked.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "language/graphs/decoder_graph.h"

namespace hr::language {

/// A matrix [outputs, inputs] and its bias, which may be empty.
struct Linear {
  StoredTensor matrix;
  std::vector<float> bias;
  /// `matrix` is [inputs, outputs] instead.
  bool is_transposed = false;

  int64_t outputs() const { return matrix.shape[is_transposed ? 1 : 0]; }
  int64_t inputs() const { return matrix.shape[is_transposed ? 0 : 1]; }
  /// So many of its outputs. It must not be transposed.
  Linear part(int64_t first, int64_t count) const;
};

class LayerWeights {
 public:
  /// For a size that the tensor decides.
  static constexpr int64_t kAny = -1;

  LayerWeights(DecoderGraph& graph, StoredTensors tensors, std::optional<ir::Encoding> quantises_to)
      : graph_(graph), tensors_(std::move(tensors)), quantises_to_(quantises_to) {}

  bool has(const std::string& layer) const { return tensors_.contains(layer + ".weight"); }

  // These throw ModelError if the tensor is missing, or has another shape.
  std::vector<float> take_vector(const std::string& name, int64_t size);
  Linear take_linear(const std::string& layer, int64_t outputs, int64_t inputs, bool is_transposed = false);

  /// The matrices of layers that have the same inputs and encoding, as one [outputs, inputs].
  DecoderGraph::Name stack(const std::vector<Linear>& layers, bool is_for_vocabulary = false);

  /// Says whether any weights are held quantised. Throws if a tensor was not taken, or none could be
  /// quantised.
  bool finish() const;

 private:
  StoredTensor take(const std::string& name, const Shape& shape);
  DecoderGraph::Name rows_of(const Linear& layer);

  DecoderGraph& graph_;
  StoredTensors tensors_;
  std::optional<ir::Encoding> quantises_to_;
  bool has_quantised_file_ = false;
  bool has_quantised_any_ = false;
};

}  // namespace hr::language
