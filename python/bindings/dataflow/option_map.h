#pragma once

#include "graph/types.h"
#include "values.h"

namespace hr::python::dataflow {

/// From a dict of strings.
inline compat::OptionMap options_from(const nb::dict& given) {
  compat::OptionMap options;
  for (const auto [key, value] : given) options[to_bytes(key)] = to_bytes(value);
  return options;
}

}  // namespace hr::python::dataflow
