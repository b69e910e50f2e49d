#include "quantise/data/made_up.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <string>

#include "base/element.h"
#include "headrace/error.h"
#include "train/dataset.h"

namespace hr::quantise {
namespace {

struct MadeUpInput {
  TensorSpec spec;
  Shape shape;
  /// The rows of the table that it chooses from, or 0.
  int64_t vocabulary = 0;
};

bool mentions(const std::string& name, std::string_view word) { return name.find(word) != std::string::npos; }

// A batch is one sample, and a decoder's cache is empty.
Shape shape_with(const TensorSpec& spec, int64_t open_size) {
  const bool is_cache = mentions(spec.name, "past") || mentions(spec.name, "cache");
  Shape shape;
  for (const Dim& dim : spec.shape.value_or(std::vector<Dim>())) {
    const int64_t guess = shape.empty() ? 1 : is_cache ? 0 : open_size;
    shape.push_back(dim.size.value_or(guess));
  }
  return shape;
}

std::map<std::string, int64_t> vocabularies_of(const GraphDef& model, const std::vector<Layer>& layers) {
  const Uses uses(model);
  std::map<std::string, int64_t> vocabularies;
  for (const Layer& layer : layers) {
    if (layer.kind != LayerKind::kTable) continue;
    std::string indices = layer.input();
    while (uses.producer(indices) != nullptr &&
           is_op(*uses.producer(indices), {"Cast", "Reshape", "Identity"}))
      indices = uses.producer(indices)->inputs[0];
    int64_t& rows = vocabularies.try_emplace(indices, layer.layout.outputs).first->second;
    rows = std::min(rows, layer.layout.outputs);
  }
  return vocabularies;
}

double made_up_value(const MadeUpInput& input, int64_t index, std::mt19937_64& random) {
  if (mentions(input.spec.name, "mask")) return 1;
  // With a variance of 1.
  if (is_float(input.spec.dtype)) return train::signed_uniform(random) * std::sqrt(3);
  if (mentions(input.spec.name, "position") && !input.shape.empty())
    return static_cast<double>(index % input.shape.back());
  if (input.vocabulary > 0) return static_cast<double>(random() % input.vocabulary);
  const bool is_image = input.spec.dtype == DType::kUInt8;
  return is_image ? static_cast<double>(random() % 256) : 0;
}

Batch made_up_batch(const std::vector<MadeUpInput>& inputs, int64_t seed) {
  std::mt19937_64 random(seed);
  Batch batch;
  for (const MadeUpInput& input : inputs) {
    std::vector<double> values(checked_size(input.shape));
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = made_up_value(input, i, random);
    batch.inputs.push_back(convert(Tensor::of(values, input.shape), input.spec.dtype));
  }
  return batch;
}

}  // namespace

Batches made_up_batches(const GraphDef& model, const std::vector<Layer>& layers) {
  constexpr int64_t kBatches = 16;
  std::map<std::string, int64_t> vocabularies = vocabularies_of(model, layers);
  const Model runnable = open_temporary(model);
  // For a text, an image, one step and a sound.
  for (const int64_t open_size : {32, 224, 1, 16000}) {
    std::vector<MadeUpInput> inputs;
    try {
      constexpr int64_t kLargestInput = 1 << 24;
      for (const TensorSpec& spec : model.inputs)
        inputs.push_back({spec, shape_with(spec, open_size), vocabularies[spec.name]});
      const auto is_huge = [](const MadeUpInput& input) { return checked_size(input.shape) > kLargestInput; };
      if (std::ranges::any_of(inputs, is_huge)) continue;
      const std::vector<Tensor> trial = made_up_batch(inputs, 0).inputs;
      runnable.run_any(std::vector<Datum>(trial.begin(), trial.end()));
    } catch (const InputError&) {
      continue;
    }
    return {kBatches, kBatches, [inputs](int64_t index) { return made_up_batch(inputs, index); }};
  }
  return {};
}

}  // namespace hr::quantise
