#include "flow/stages/padding.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include "base/element.h"
#include "engine/engine.h"
#include "engine/row_independence.h"
#include "flow/stages/stacking.h"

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

// What is small for this output: the lower quartile of its magnitudes, without zeros and masked scores.
double small_magnitude(std::span<const double> values) {
  constexpr double kMinMaskedScore = 1000;
  std::vector<double> sizes;
  for (const double value : values) {
    if (value != 0 && std::abs(value) < kMinMaskedScore) sizes.push_back(std::abs(value));
  }
  if (sizes.empty()) return 0;
  const auto quartile = sizes.begin() + (std::ssize(sizes) - 1) / 4;
  std::ranges::nth_element(sizes, quartile);
  return *quartile;
}

bool agree(const Tensor& alone, const Tensor& padded, bool is_coarse) {
  if (alone.shape() != padded.shape()) return false;
  const Tensor first = convert(alone, DType::kFloat64);
  const Tensor second = convert(padded, DType::kFloat64);
  // Sums of other lengths round differently, and an element near zero keeps the error of its terms.
  const double tolerance = is_coarse || is_half(alone.dtype()) ? 1e-2 : 1e-4;
  const double floor = small_magnitude(first.values<double>());
  return std::ranges::equal(first.values<double>(), second.values<double>(), [&](double a, double b) {
    if (!std::isfinite(a)) return a == b || (std::isnan(a) && std::isnan(b));
    return std::abs(a - b) <= tolerance * (std::abs(a) + floor);
  });
}

// An output that is clipped or saturated has none, and would hide a difference.
bool has_a_fraction(const Tensor& output) {
  const Tensor wide = convert(output, DType::kFloat64);
  return std::ranges::any_of(wide.values<double>(),
                             [](double value) { return std::isfinite(value) && value != std::trunc(value); });
}

// How a value comes from the inputs: element by element, from several elements, or in steps from such a one.
enum class Dependence : uint8_t { kDirect, kMixed, kStepped };

bool makes_steps(const ir::Program& program, const ir::Node& node) {
  using enum ir::Op;
  if (node.op == kCast) return is_float(program[node.inputs[0]].type.dtype) && !is_float(node.type.dtype);
  return ir::is_comparison(node.op) || ir::traits(node.op).is_step_function;
}

Dependence dependence_of(const ir::Program& program, const ir::Node& node,
                         std::span<const Dependence> earlier) {
  using enum ir::Op;
  if (node.is_constant || node.inputs.empty()) return Dependence::kDirect;
  if (node.op == kArgMax || node.op == kTopK) return Dependence::kStepped;
  // An activation chooses between smooth branches, for each element.
  if (node.op == kSelect && program[node.inputs[0]].type.shape == node.type.shape) {
    const Dependence branches = std::max(earlier[node.inputs[1].id], earlier[node.inputs[2].id]);
    if (branches != Dependence::kDirect) return branches;
  }
  const bool is_direct = ir::traits(node.op).kind != ir::OpKind::kOther;
  Dependence most = is_direct ? Dependence::kDirect : Dependence::kMixed;
  for (const ir::Value input : node.inputs) most = std::max(most, earlier[input.id]);
  return most == Dependence::kMixed && makes_steps(program, node) ? Dependence::kStepped : most;
}

// Such an output, as a label is, stays the same in most trials though the padding moves what it comes from.
bool has_stepped_output(const ir::Program& program) {
  std::vector<Dependence> found;
  found.reserve(program.nodes.size());
  for (const ir::Node& node : program.nodes) found.push_back(dependence_of(program, node, found));
  return std::ranges::any_of(program.outputs, [&](ir::Value output) {
    return !is_float(program[output].type.dtype) || found[output.id] == Dependence::kStepped;
  });
}

}  // namespace

Shape unpadded_shape(const StageLayout& stage, std::span<const Tensor> inputs, std::span<const Shape> padded,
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
                                            const Run& run) {
  std::vector<Tensor> longer;
  for (size_t i = 0; i < inputs.size(); ++i)
    longer.push_back(padded_to(inputs[i], padded[i], *stage_.batch->pad));
  std::vector<Tensor> alone;
  std::vector<Tensor> with_padding;
  try {
    alone = run(inputs);
    with_padding = run(longer);
  } catch (const std::exception&) {
    return Outcome::kCannotRun;
  }
  const bool is_coarse = Engine::of(std::get<Model>(stage_.task)).options().precision != Precision::kFloat32;
  for (size_t i = 0; i < alone.size(); ++i) {
    const Shape shape = unpadded_shape(stage_, inputs, padded, i, with_padding[i].shape());
    const Tensor cut = cut_out(with_padding[i], 0, shape);
    if (!agree(alone[i], cut, is_coarse)) return Outcome::kDifferent;
    if (has_a_fraction(alone[i])) fractional_outputs_.insert(i);
  }
  return Outcome::kSame;
}

bool PaddingTrial::passes(Record& record, const std::vector<Tensor>& inputs, std::span<const Shape> padded,
                          const Run& run) {
  constexpr int64_t kGrowthOfPause = 8;
  // The trial makes up numbers, and so can show nothing about strings.
  const auto holds_strings = [](const TensorSpec& spec) { return spec.dtype == DType::kString; };
  if (record.has_failed || std::ranges::any_of(stage_.model_inputs, holds_strings)) return false;
  ++record.batches;
  if (record.batches <= record.next_trial) return true;
  const Outcome outcome = attempt(inputs, padded, run);
  // A bad message says nothing about the model.
  if (outcome == Outcome::kCannotRun) return false;
  const Model& model = std::get<Model>(stage_.task);
  std::vector<Shape> shapes;
  for (const Tensor& input : inputs) shapes.push_back(input.shape());
  record.has_failed = outcome == Outcome::kDifferent || has_stepped_output(lower_at(model, shapes));
  // A message of integers may be meant for a model of floats, which can be tried with fractions.
  std::vector<Tensor> typed = inputs;
  for (size_t i = 0; i < typed.size(); ++i) {
    if (const DType dtype = stage_.model_inputs[i].dtype; is_float(dtype))
      typed[i] = convert(typed[i], dtype);
  }
  for (const double sign : {1, -1}) {
    if (record.has_failed) break;
    const std::vector<Tensor> made_up = made_up_inputs(typed, padded, *stage_.batch->pad, sign);
    record.has_failed = attempt(made_up, padded, run) == Outcome::kDifferent;
  }
  record.has_failed |= fractional_outputs_.size() < model.outputs().size();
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
    if (std::ranges::count(axes, true) == 0 || seen.contains(axes)) continue;
    seen.insert(axes);
    if (!passes(records_[axes], inputs, padded, run)) return false;
  }
  return true;
}

}  // namespace hr::flow
