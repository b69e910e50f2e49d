#pragma once
#include <cstdlib>
namespace hr::quantise {
inline double tune(const char* name, double fallback) {
  const char* v = std::getenv(name);
  return v ? std::atof(v) : fallback;
}
}  // namespace hr::quantise
