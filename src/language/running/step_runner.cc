#include "language/running/step_runner.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/fail.h"
#include "base/shape.h"
#include "language/graphs/decoder_graph.h"

namespace hr::language {

// Each number of rows needs a plan. Padding by up to an eighth keeps those few.
static int64_t padded_rows(int64_t rows) {
  constexpr int64_t kMaxExact = 8;
  if (rows <= kMaxExact) return std::max<int64_t>(rows, 1);
  return round_up(
      rows, std::max<int64_t>(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rows))) / 8, 2));
}

StepRunner::StepRunner(Model model, const Tensor& cache, int64_t context_pages)
    : model_(std::move(model)),
      cache_(cache),
      page_table_(Tensor::zeros(DType::kInt32, {kMaxSequences, context_pages})) {
  NamedShapes shapes;
  for (size_t i = 0; const Tensor& input : padded_inputs()) {
    shapes[DecoderInput::kNames[i]] = input.shape();
    ++i;
  }
  ModelSummary summary;
  try {
    summary = model_.compile(shapes);
  } catch (const InputError& error) {
    fail<ModelError>("its graph does not fit its configuration: ", error.what());
  }
  if (!summary.is_static) fail<ModelError>("its graph has a shape or a branch that depends on data");
  vocabulary_size_ = *summary.outputs[0].shape->back().size;
  if (vocabulary_size_ == 0) fail<ModelError>("it gives no logits");
}

void StepRunner::clear() {
  sequences_ = 0;
  for (std::vector<int32_t>* list : {&tokens_, &places_, &wanted_, &is_long_}) list->clear();
}

int64_t StepRunner::add(const Sequence& sequence, std::span<const int32_t> tokens, int64_t wanted) {
  const int64_t width = page_table_.shape()[1];
  HR_ASSERT(sequences_ < kMaxSequences && std::ssize(sequence.pages) <= width);
  std::ranges::copy(sequence.pages, page_table_.mutable_values<int32_t>().begin() + sequences_ * width);
  const int64_t first_wanted = std::ssize(wanted_);
  for (int64_t i = 0; i < std::ssize(tokens); ++i) {
    if (i >= std::ssize(tokens) - wanted) wanted_.push_back(static_cast<int32_t>(tokens_.size()));
    tokens_.push_back(tokens[i]);
    places_.insert(places_.end(), {sequences_, static_cast<int32_t>(std::ssize(sequence.tokens) + i)});
    is_long_.push_back(sequence.is_long ? 1 : 0);
  }
  ++sequences_;
  return first_wanted;
}

std::vector<Tensor> StepRunner::padded_inputs() {
  constexpr int32_t kNoSequence = -1;
  const int64_t rows = padded_rows(std::ssize(tokens_));
  while (std::ssize(places_) < 2 * rows) places_.insert(places_.end(), {kNoSequence, 0});
  tokens_.resize(rows);
  is_long_.resize(rows);
  wanted_.resize(padded_rows(std::ssize(wanted_)));

  std::vector<Tensor> inputs(DecoderInput::kCount);
  inputs[DecoderInput::kTokens] = Tensor::of(tokens_);
  inputs[DecoderInput::kPlaces] = Tensor::of(places_, {rows, 2});
  inputs[DecoderInput::kCache] = cache_;
  inputs[DecoderInput::kPageTable] = page_table_;
  inputs[DecoderInput::kWanted] = Tensor::of(wanted_);
  inputs[DecoderInput::kIsLong] = Tensor::of(is_long_);
  return inputs;
}

void StepRunner::run() {
  const std::vector<Tensor> inputs = padded_inputs();
  const Shape shape = {std::ssize(wanted_), vocabulary_size_};
  logits_.resize(std::max<size_t>(logits_.size(), product(shape)));
  Tensor output = Tensor::writable_view(DType::kFloat32, shape, logits_.data());
  model_.run_into(inputs, {&output, 1});
}

}  // namespace hr::language
