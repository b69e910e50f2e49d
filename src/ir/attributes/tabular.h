// The attributes of the operations of classical machine learning.
#pragma once

#include <cstdint>

namespace hr::ir {

/// Sends each row down each tree, and combines the values of the leaves in the order of the trees.
struct Forest {
  enum Combine : uint8_t { kSum, kMin, kMax };
  /// A target that no leaf has a value for keeps the identity: 0, infinity or minus infinity.
  Combine combine;
  int64_t targets;
  /// One more than the highest that a tree reads.
  int64_t features;
  /// About how many nodes a row passes in all the trees.
  int64_t steps;

  void fields(auto&& f) const {
    f("min", combine == kMin);
    f("max", combine == kMax);
    f("steps", steps);
  }
};

/// The keys are int64, float64 or string ids, like `x`. They are distinct and ascending. A NaN comes last,
/// and equals any NaN.
struct Find {
  /// An element that is no key is then an InputError.
  bool must_find = false;
  void fields(auto&& f) const { f("must_find", must_find); }
};

/// From the probability that the first class of each pair beats the second, to one for each class. The pairs
/// are (0, 1), (0, 2) ... (1, 2) and so on.
struct Coupling {
  int64_t classes;
  void fields(auto&&) const {}
};

}  // namespace hr::ir
