#include "train/state_bounds.h"

#include <algorithm>

namespace hr::train {
namespace {

// Far enough below float32's largest number that rounding does not matter.
constexpr double kSafe = 1e36;
// A first moment this small may have a second one that has underflowed.
constexpr double kTinyMoment = 1e-15;

double larger(double bound, double value) { return std::isnan(value) ? INFINITY : std::max(bound, value); }

template <class T>
void include_as(StateBounds& bounds, const Tensor& parameter, const Tensor& first, const Tensor& second,
                const Tensor& sums) {
  const auto elements = [](const Tensor& tensor) {
    return tensor.size() > 0 ? tensor.values<T>() : std::span<const T>();
  };
  for (const T value : elements(parameter)) bounds.weight = larger(bounds.weight, std::abs(value));
  const std::span<const T> firsts = elements(first);
  const std::span<const T> seconds = elements(second);
  for (const T value : firsts) bounds.first = larger(bounds.first, std::abs(value));
  for (size_t i = 0; i < seconds.size(); ++i) {
    bounds.second = larger(bounds.second, seconds[i] < 0 ? INFINITY : seconds[i]);
    if (std::abs(firsts[i]) > kTinyMoment)
      bounds.ratio = larger(bounds.ratio, std::abs(firsts[i]) / std::sqrt(seconds[i]));
  }
  double squares = bounds.sum * bounds.sum;
  for (const double value : elements(sums)) squares += value * value;
  bounds.sum = std::sqrt(squares);
}

bool are_safe(std::initializer_list<double> values) {
  return std::ranges::all_of(values, [](double value) { return std::abs(value) < kSafe; });
}

}  // namespace

void StateBounds::include(const Tensor& parameter, const Tensor& first_moment, const Tensor& second_moment,
                          const Tensor& sums) {
  const auto widen = parameter.dtype() == DType::kFloat64 ? include_as<double> : include_as<float>;
  widen(*this, parameter, first_moment, second_moment, sums);
}

// It follows the formulas at ir::UpdateOperand.
StateBounds StateBounds::updated(const ir::Coefficients& c, size_t moments, double gradient) const {
  const double g = gradient + c.penalty * weight;
  StateBounds next;
  double step = g;
  if (moments > 0) {
    next.first = c.first_decay * first + c.first_share * g;
    step = next.first;
  }
  if (moments > 1) {
    next.second = c.second_decay * second + c.second_share * g * g;
    // Whatever adds to the first moment adds its square to the second.
    next.ratio =
        c.first_decay / std::sqrt(c.second_decay) * ratio + c.first_share / std::sqrt(c.second_share);
    step = std::fmin(next.first / c.epsilon, next.ratio / c.correction + kTinyMoment / c.epsilon);
    if (!are_safe({g * g, c.epsilon, 1 / c.epsilon})) return {};
  }
  if (!are_safe({g, step, c.rate, c.keep, c.penalty, c.first_decay})) return {};
  next.weight = std::max(std::abs(c.keep), 1.0) * weight + c.rate * step;
  return next;
}

bool StateBounds::is_safe() const { return are_safe({weight, first, second, sum * sum}); }

}  // namespace hr::train
