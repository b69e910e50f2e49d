#include "quantise/measure/limits.h"

#include <algorithm>
#include <cmath>

namespace hr::quantise {

// The share of the source's accuracy that is lost.
static double accuracy_drop_of(const Verdict& verdict) {
  const double lost = *verdict.source_accuracy - *verdict.accuracy;
  return lost > 0 ? lost / std::abs(*verdict.source_accuracy) : 0;
}

static double over(double found, double allowed) { return found > allowed ? found / allowed : 0; }

Limits::Limits(const QuantizeOptions& options) : max_drop_(options.max_drop) {
  constexpr Defaults kEightBits = {
      .harmless_error = 0.06, .error = 0.1, .disagreement = 0.1, .accuracy_drop = 0.01};
  constexpr Defaults kFourBits = {
      .harmless_error = 0.2, .error = 0.3, .disagreement = 0.4, .accuracy_drop = 0.05};
  const Defaults& defaults = options.bits == 4 ? kFourBits : kEightBits;
  if (max_drop_.value_or(0) <= (options.labels ? defaults.accuracy_drop : defaults.disagreement))
    defaults_ = defaults;
}

// Wrong classes grow with the error, and any other loss with its square.
double Limits::excess(const Verdict& verdict) const {
  const auto classes = static_cast<double>(verdict.compared_classes);
  const auto as_error = [&](double excess) { return classes > 0 ? excess : std::sqrt(excess); };
  // A share of counted samples is not exact in binary.
  constexpr double kRounding = 1e-12;
  const double disagreement = 1 - verdict.agreement;
  double excess = 0;
  if (max_drop_)
    excess =
        as_error(over(verdict.accuracy ? accuracy_drop_of(verdict) : disagreement, *max_drop_ + kRounding));
  if (!defaults_) return excess;
  excess = std::max(excess, over(verdict.error, defaults_->error));
  constexpr double kExcessOfLostClass = 2;
  if (verdict.loses_a_class) excess = std::max(excess, kExcessOfLostClass);

  // Few samples differ by chance. The default limits count only what is two standard errors beyond them.
  const double chance = classes > 0 ? 2 * std::sqrt(disagreement / classes) : 0;
  excess = std::max(excess, over(disagreement, defaults_->disagreement + chance));
  const double accuracy_lost = verdict.accuracy ? *verdict.source_accuracy - *verdict.accuracy : 0;
  return std::max(excess, as_error(over(accuracy_lost, defaults_->accuracy_drop + chance)));
}

bool Limits::is_worth_improving(const Verdict& verdict) const {
  return defaults_ && verdict.error > defaults_->harmless_error;
}

}  // namespace hr::quantise
