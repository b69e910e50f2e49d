#pragma once

#include <optional>

#include "headrace/quantize.h"
#include "quantise/measure/comparison.h"

namespace hr::quantise {

/// How far a result may be from its source.
class Limits {
 public:
  explicit Limits(const QuantizeOptions& options);

  /// By what factor the outputs' error must fall. At most 1 if the verdict is acceptable.
  double excess(const Verdict& verdict) const;
  /// Whether a clear gain would be worth a little speed, though it may be acceptable already.
  bool is_worth_improving(const Verdict& verdict) const;

 private:
  struct Defaults {
    double harmless_error;
    double error;
    double disagreement;
    double accuracy_drop;
  };

  const std::optional<double> max_drop_;
  /// Absent if `max_drop_` allows more than they do.
  std::optional<Defaults> defaults_;
};

}  // namespace hr::quantise
