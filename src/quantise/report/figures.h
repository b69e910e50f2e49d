// What the report's table and its page both say.
#pragma once

#include <string>
#include <vector>

#include "headrace/quantize.h"

namespace hr::quantise {

struct Figure {
  std::string name;
  std::string value;
  std::string meaning;
};

/// Such as "static int8".
std::string title_of(const QuantizeReport& report);
std::vector<Figure> figures_of(const QuantizeReport& report);
/// Which samples the figures come from.
std::string describe_samples(const QuantizeReport& report);
/// The largest error first.
std::vector<const QuantizedLayer*> worst_first(const QuantizeReport& report);
/// With a decimal place, or with two if it is small.
std::string percent(double share);

}  // namespace hr::quantise
