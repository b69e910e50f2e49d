#include "flow/padding.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include "base/element.h"
#include "engine/engine.h"
#include "flow/stacking.h"

namespace hr::flow {
namespace {

bool is_padded(const Tensor& input, const Shape& padded) {
  return !std::equal(padded.begin() + 1, padded.end(), input.shape().begin() + 1);
}

Tensor padded_to(const Tensor& input, Shape shape, double pad) {
  shape[0] = 0;
  const Tensor parts[] = {input, Tensor::empty(input.dtype(), shape)};
  return join_along(parts, 0, pad);
}

bool could_be_mask(const Tensor& input) {
  const Tensor wide = convert(input, DType::kFloat64);
  return std::ranges::all_of(wide.values<double>(), [](double value) { return value == 0 || value == 1; });
}

// Real data can hide the padding by chance, as positive values do from a maximum. These lie all on one side
// of it, and whole ones stay small, since they may be indices.
Tensor made_up_like(const Tensor& input, double pad, double sign) {
  constexpr double kLargestOrdinaryPad = 1000;
  const double least = 1 + (std::abs(pad) <= kLargestOrdinaryPad ? std::abs(pad) : 0);
  Tensor made = Tensor::empty(DType::kFloat64, input.shape());
  double fraction = 0;
  for (double& value : made.mutable_values<double>()) {
    fraction = std::fmod(fraction + std::numbers::phi, 1);
    value = sign * (least + 2 * fraction);
  }
  return convert(made, input.dtype());
}

std::vector<Tensor> made_up_inputs(std::vector<Tensor> inputs, std::span<const Shape> padded, double pad,
                                   double sign) {
  std::vector<Tensor*> changed;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (is_padded(inputs[i], padded[i])) changed.push_back(&inputs[i]);
  }
  // A mask keeps its meaning. If all could be masks, one is not, and that is most often the first.
  std::vector<Tensor*> data;
  std::ranges::copy_if(changed, std::back_inserter(data),
                       [](const Tensor* input) { return !could_be_mask(*input); });
  if (data.empty()) data.push_back(changed.at(0));
  for (Tensor* input : data) *input = made_up_like(*input, pad, sign);
  return inputs;
}

bool agree(const Tensor& alone, const Tensor& padded, bool is_coarse) {
  if (alone.shape() != padded.shape()) return false;
  const Tensor first = convert(alone, DType::kFloat64), second = convert(padded, DType::kFloat64);
  double largest = 0;
  for (const double value : first.values<double>())
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  // Sums of other lengths round differently.
  const double share = is_coarse || is_half(alone.dtype()) ? 1e-2 : 1e-4;
  const double tolerance = is_float(alone.dtype()) ? share * largest : 0;
  return std::ranges::equal(first.values<double>(), second.values<double>(), [&](double a, double b) {
    return a == b || std::abs(a - b) <= tolerance || (std::isnan(a) && std::isnan(b));
  });
}

}  // namespace

Shape own_shape(const StageLayout& stage, std::span<const Tensor> inputs, std::span<const Shape> padded,
                size_t output, Shape shape) {
  shape[0] = inputs[0].shape()[0];
  const auto* model = std::get_if<Model>(&stage.task);
  if (model == nullptr || !model->outputs()[output].shape) return shape;
  const std::vector<Dim>& declared = *model->outputs()[output].shape;
  for (size_t i = 0; i < padded.size(); ++i) {
    const std::optional<std::vector<Dim>>& dims = stage.model_inputs[i].shape;
    for (size_t from = 1; dims && from < dims->size(); ++from) {
      for (size_t axis = 1; axis < std::min(shape.size(), declared.size()); ++axis) {
        const bool is_same = !declared[axis].name.empty() && declared[axis].name == (*dims)[from].name;
        if (is_same && shape[axis] == padded[i][from]) shape[axis] = inputs[i].shape()[from];
      }
    }
  }
  return shape;
}

PaddingTrial::Outcome PaddingTrial::attempt(const std::vector<Tensor>& inputs, std::span<const Shape> padded,
                                            const Run& run) const {
  std::vector<Tensor> longer;
  for (size_t i = 0; i < inputs.size(); ++i)
    longer.push_back(padded_to(inputs[i], padded[i], *stage_.batch->pad));
  std::vector<Tensor> alone, seen;
  try {
    alone = run(inputs);
    seen = run(longer);
  } catch (const std::exception&) {
    return Outcome::kCannotRun;
  }
  const bool is_coarse = Engine::of(std::get<Model>(stage_.task)).options().precision != Precision::kFloat32;
  for (size_t i = 0; i < alone.size(); ++i) {
    const Tensor cut = cut_out(seen[i], 0, own_shape(stage_, inputs, padded, i, seen[i].shape()));
    if (!agree(alone[i], cut, is_coarse)) return Outcome::kDifferent;
  }
  return Outcome::kSame;
}

bool PaddingTrial::passes(Record& record, const std::vector<Tensor>& inputs, std::span<const Shape> padded,
                          const Run& run) {
  constexpr int64_t kGrowthOfPause = 8;
  if (record.has_failed) return false;
  if (record.batches++ < record.next_trial) return true;
  const Outcome outcome = attempt(inputs, padded, run);
  // A bad message says nothing about the model.
  if (outcome == Outcome::kCannotRun) return false;
  record.has_failed = outcome == Outcome::kDifferent;
  for (const double sign : {1, -1}) {
    if (record.has_failed) break;
    const std::vector<Tensor> made_up = made_up_inputs(inputs, padded, *stage_.batch->pad, sign);
    record.has_failed = attempt(made_up, padded, run) == Outcome::kDifferent;
  }
  record.next_trial = record.batches * kGrowthOfPause;
  return !record.has_failed;
}

bool PaddingTrial::allows(std::span<const std::vector<Tensor>> messages, std::span<const Shape> padded,
                          const Run& run) {
  std::set<std::vector<bool>> seen;
  for (const std::vector<Tensor>& inputs : messages) {
    std::vector<bool> axes;
    for (size_t i = 0; i < inputs.size(); ++i) {
      for (size_t axis = 1; axis < padded[i].size(); ++axis)
        axes.push_back(inputs[i].shape()[axis] != padded[i][axis]);
    }
    if (std::ranges::count(axes, true) == 0 || !seen.insert(axes).second) continue;
    if (!passes(records_[axes], inputs, padded, run)) return false;
  }
  return true;
}

}  // namespace hr::flow
