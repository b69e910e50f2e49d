// The tables that a kForest reads. Lowering makes them when a model is opened, and kernels trust them.
//
// Every comparison has become tests of one form, `x <= limit` or `-x <= limit`, which a NaN always fails.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <type_traits>

#include "base/fail.h"
#include "ir/reference.h"

namespace hr::ir {

/// Each table of structs is a tensor of bytes.
struct ForestOperand {
  enum : uint8_t {
    /// [rows, features], of float32 or float64.
    kRows,
    kTrees,
    kNodes,
    /// Each leaf has a value for each of its tree's targets, in the type of the rows.
    kLeaves,
    // The same trees again, as masks. Only sums of small trees over float32 have these.
    kColumns,
    kWords,
    kTests,
    /// For each tree and each of its targets, the value of each bit of its words.
    kValuesOfBits,
    kCount
  };
};

struct Tree {
  uint32_t root;
  /// It adds to `targets` neighbouring ones.
  uint32_t first_target;
  uint32_t targets;
  uint32_t words;
};

/// A row goes to node `next` if it passes the test, and to the one after that if not. A leaf's test always
/// fails and leads back to the leaf, so a step too many does no harm.
template <class T>
struct TreeNode {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

  T limit;
  /// The sign bit, to test -x. A leaf has the place of its values here instead.
  Bits flip;
  uint32_t feature;
  uint32_t next;

  uint32_t step(const T* row) const {
    const T x = std::bit_cast<T>(std::bit_cast<Bits>(row[feature]) ^ flip);
    return next + static_cast<uint32_t>(!(x <= limit));
  }
  bool is_leaf_at(uint32_t own_index) const { return next + 1 == own_index; }
};

// As masks, a tree has a bit for each leaf, with the side that passes a test before the side that fails it.
// Each test that a row fails rules out all of its passing side, and the row's leaf is the first that is left.
// So no test depends on another. This is Lucchese and others' QuickScorer.

inline constexpr int64_t kLeavesInWord = 32;

struct MaskColumn {
  uint32_t feature;
  /// 0 or 1. A bool would leave padding in a table that is hashed.
  uint32_t is_negated;
};

/// The words of all trees follow each other, and so do their tests.
struct MaskWord {
  uint32_t tests;
};

struct MaskTest {
  uint32_t column;
  /// An `ordered_key`. A row whose key is greater fails.
  int32_t limit;
  uint32_t kept_on_failure;
};

/// An integer that sorts as `x` does. Both zeros are 0. `x` must not be NaN.
inline int32_t ordered_key(float x) {
  const auto magnitude = std::bit_cast<int32_t>(std::abs(x));
  return x < 0 ? -magnitude : magnitude;
}

template <class Row>
std::span<const Row> table_in(const Operand& operand) {
  return {static_cast<const Row*>(operand.data), static_cast<size_t>(operand.type->bytes()) / sizeof(Row)};
}

template <class T>
T identity_of(Forest::Combine combine) {
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  if (combine == Forest::kSum) return 0;
  return combine == Forest::kMin ? kInfinity : -kInfinity;
}

template <class T>
T combined(Forest::Combine combine, T so_far, T value) {
  if (combine == Forest::kSum) return so_far + value;
  const bool is_better = combine == Forest::kMin ? value < so_far : value > so_far;
  return is_better ? value : so_far;
}

/// The rows have fewer features than the trees read.
class MissingFeatureError : public ShapeError {
 public:
  MissingFeatureError(const std::string& message, int64_t features)
      : ShapeError(message), features(features) {}

  int64_t features;
};

}  // namespace hr::ir
