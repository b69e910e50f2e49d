#include "train/state_bounds.h"

#include <algorithm>
#include <span>

namespace hr::train {
namespace {

// Far enough below float32's largest number that rounding does not matter.
constexpr double kLargestSafeValue = 1e36;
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
  for (const T value : firsts) bounds.first_moment = larger(bounds.first_moment, std::abs(value));
  for (size_t i = 0; i < seconds.size(); ++i) {
    bounds.second_moment = larger(bounds.second_moment, seconds[i] < 0 ? INFINITY : seconds[i]);
    if (std::abs(firsts[i]) > kTinyMoment)
      bounds.moment_ratio = larger(bounds.moment_ratio, std::abs(firsts[i]) / std::sqrt(seconds[i]));
  }
  double squares = bounds.gradient_sum * bounds.gradient_sum;
  for (const double value : elements(sums)) squares += value * value;
  bounds.gradient_sum = std::sqrt(squares);
}

bool are_safe(std::initializer_list<double> values) {
  return std::ranges::all_of(values, [](double value) { return std::abs(value) < kLargestSafeValue; });
}

}  // namespace

void StateBounds::include(const Tensor& parameter, const Tensor& first, const Tensor& second,
                          const Tensor& sums) {
  if (parameter.dtype() == DType::kFloat64) {
    include_as<double>(*this, parameter, first, second, sums);
  } else {
    include_as<float>(*this, parameter, first, second, sums);
  }
}

// It follows the formulas at ir::UpdateOperand.
StateBounds StateBounds::updated(const ir::Coefficients& c, size_t moments, double gradient) const {
  const double g = gradient + c.penalty * weight;
  StateBounds next;
  double step = g;
  if (moments > 0) {
    next.first_moment = c.first_decay * first_moment + c.first_share * g;
    step = next.first_moment;
  }
  if (moments > 1) {
    next.second_moment = c.second_decay * second_moment + c.second_share * g * g;
    // Whatever adds to the first moment adds its square to the second.
    next.moment_ratio =
        c.first_decay / std::sqrt(c.second_decay) * moment_ratio + c.first_share / std::sqrt(c.second_share);
    step =
        std::fmin(next.first_moment / c.epsilon, next.moment_ratio / c.correction + kTinyMoment / c.epsilon);
    if (!are_safe({g * g, c.epsilon, 1 / c.epsilon})) return {};
  }
  if (!are_safe({g, step, c.rate, c.keep, c.penalty, c.first_decay})) return {};
  next.weight = std::max(std::abs(c.keep), 1.0) * weight + c.rate * step;
  return next;
}

bool StateBounds::is_safe() const {
  return are_safe({weight, first_moment, second_moment, gradient_sum * gradient_sum});
}

}  // namespace hr::train
