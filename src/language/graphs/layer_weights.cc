#include "language/graphs/layer_weights.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"

namespace hr::language {

Linear Linear::part(int64_t first, int64_t count) const {
  const int64_t bytes = row_bytes(matrix.form->encoding, inputs());
  Linear part = {.matrix = matrix};
  part.matrix.shape[0] = count;
  part.matrix.bytes = matrix.bytes.substr(first * bytes, count * bytes);
  if (!bias.empty()) part.bias.assign(bias.begin() + first, bias.begin() + first + count);
  return part;
}

StoredTensor LayerWeights::take(const std::string& name, const Shape& shape) {
  auto found = tensors_.extract(name);
  if (!found) fail<ModelError>("it lacks tensor ", quote(name), ", as GGUF names it");
  const StoredTensor& tensor = found.mapped();
  form_of(tensor, name);
  const auto fits = [](int64_t size, int64_t wanted) {
    return size == wanted || (wanted == kAny && size > 0);
  };
  if (!std::ranges::equal(tensor.shape, shape, fits)) {
    fail<ModelError>("tensor ", quote(name), " has shape ", tensor.shape, ", but the model's sizes need ",
                     std::vector<Dim>(shape.begin(), shape.end()));
  }
  return tensor;
}

std::vector<float> LayerWeights::take_vector(const std::string& name, int64_t size) {
  return values_of(take(name, {size}), name);
}

Linear LayerWeights::take_linear(const std::string& layer, int64_t outputs, int64_t inputs,
                                 bool is_transposed) {
  const Shape shape = is_transposed ? Shape{inputs, outputs} : Shape{outputs, inputs};
  Linear linear = {.matrix = take(layer + ".weight", shape), .is_transposed = is_transposed};
  if (tensors_.contains(layer + ".bias")) linear.bias = take_vector(layer + ".bias", linear.outputs());
  return linear;
}

// In the layer's own encoding, or as float32 if it is transposed.
DecoderGraph::Name LayerWeights::rows_of(const Linear& layer) {
  // Small weights are read at every compile, long after the file may have changed.
  constexpr size_t kLargestCopied = 16 << 10;
  const StoredTensor& stored = layer.matrix;
  const ir::Encoding encoding = stored.form->encoding;
  const DType dtype = layer.is_transposed ? float_type_of(encoding) : DType::kUInt8;
  const Shape shape =
      layer.is_transposed ? stored.shape : Shape{stored.shape[0], row_bytes(encoding, stored.shape[1])};
  WeightDef weight = {.tensor = Tensor::view(dtype, shape, stored.bytes.data(), stored.file)};
  if (stored.file->is_mapped() && stored.bytes.size() > kLargestCopied) {
    weight.file = stored.file;
  } else {
    weight.tensor = weight.tensor.clone();
  }
  const DecoderGraph::Name name = graph_.weight(std::move(weight));
  return layer.is_transposed ? graph_.op("Transpose", {graph_.cast(name, DType::kFloat32)}) : name;
}

DecoderGraph::Name LayerWeights::stack(const std::vector<Linear>& layers, bool is_for_vocabulary) {
  const Linear& first = layers.front();
  const ir::Encoding stored = first.is_transposed ? ir::Encoding::kF32 : first.matrix.form->encoding;
  const ir::Encoding held = encoding_to_hold(stored, quantises_to_, first.inputs(), is_for_vocabulary);
  has_quantised_file_ |= !holds_floats(stored);
  has_quantised_any_ |= held != stored;
  DecoderGraph::Names parts;
  for (const Linear& layer : layers) parts.push_back(rows_of(layer));
  return graph_.matrix(std::move(parts), stored, held, first.inputs());
}

bool LayerWeights::finish() const {
  if (!tensors_.empty())
    fail<ModelError>("it has tensor ", quote(tensors_.begin()->first),
                     ", for which its architecture has no use");
  if (quantises_to_ && has_quantised_file_)
    fail<InputError>("the model is quantised already; leave out `weights`, or give it a model of floats");
  if (quantises_to_ && !has_quantised_any_)
    fail<InputError>("`weights` needs layers whose inputs are a multiple of 32, and the model has none");
  return has_quantised_file_ || has_quantised_any_;
}

}  // namespace hr::language
