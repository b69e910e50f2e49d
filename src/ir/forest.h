// The tables that a kForest reads. Lowering makes them when a model is opened, and kernels trust them.
//
// Every comparison has become tests of one form, `x <= limit` or `-x <= limit`, which a NaN always fails.
// Each x or -x that is tested is a column, and is compared as an integer key.
#pragma once

#include <bit>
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
    kColumns,
    kNodes,
    /// For the leaves of trees with several targets, a value for each, in the type of the rows.
    kLeaves,
    // The same trees again, as masks. Only sums of small trees over float32 have these.
    kWords,
    kTests,
    /// For each tree and each of its targets, the value of each bit of its words.
    kValuesOfBits,
    kCount
  };
};

struct Tree {
  /// The last of its nodes, which follow those of the tree before.
  uint32_t root;
  /// The most steps to a leaf.
  uint32_t depth;
  /// It adds to `targets` neighbouring ones.
  uint32_t first_target;
  uint32_t targets;
  uint32_t words;
};

template <class T>
using TreeKey = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

/// An integer that sorts as `x` does, and is never 0. Both zeros have the same, and a NaN has the greatest.
template <class T>
TreeKey<T> tree_key(T x) {
  using Key = TreeKey<T>;
  constexpr Key kSign = std::bit_cast<Key>(T{-0.0});
  const auto bits = std::bit_cast<Key>(x);
  const Key magnitude = bits & ~kSign;
  // Arithmetic on masks, since a branch on the sign could not be predicted.
  const Key if_negative = -static_cast<Key>(bits >= kSign);
  const Key if_nan = -static_cast<Key>(magnitude > std::bit_cast<Key>(std::numeric_limits<T>::infinity()));
  return (kSign + ((magnitude ^ if_negative) - if_negative)) | if_nan;
}

struct TreeColumn {
  uint32_t feature;
  /// 0 or 1. A bool would leave padding in a table that is hashed.
  uint32_t is_negated;

  template <class T>
  TreeKey<T> key_in(const T* row) const {
    const TreeKey<T> sign = TreeKey<T>{is_negated} << (8 * sizeof(T) - 1);
    return tree_key(std::bit_cast<T>(std::bit_cast<TreeKey<T>>(row[feature]) ^ sign));
  }
};

/// A row goes to node `next` if it passes the test, and to the one after that if not. Both come before this
/// one. A leaf leads back to itself, so a step too many does no harm.
template <class T>
struct TreeNode {
  /// A greater key fails. A leaf has its value's bits here, or with several targets the place of its values.
  TreeKey<T> limit;
  /// It counts from 1. Leaves test column 0, whose key is 0 and always passes.
  uint32_t column;
  uint32_t next;

  uint32_t step(TreeKey<T> key) const { return next + static_cast<uint32_t>(key > limit); }
  T leaf_value(const Tree& tree, const T* leaves, uint32_t target) const {
    return tree.targets == 1 ? std::bit_cast<T>(limit) : leaves[limit + target];
  }
};

// As masks, a tree has a bit for each leaf, with the side that passes a test before the side that fails it.
// Each test that a row fails rules out all of its passing side, and the row's leaf is the first that is left.
// So no test depends on another. This is Lucchese and others' QuickScorer.

inline constexpr int64_t kLeavesInWord = 32;

/// The words of all trees follow each other, and so do their tests.
struct MaskWord {
  uint32_t tests;
};

struct MaskTest {
  /// It counts from 0.
  uint32_t column;
  /// A key less 2^31, since vectors compare signed integers. A greater one fails.
  int32_t limit;
  uint32_t kept_on_failure;
};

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
