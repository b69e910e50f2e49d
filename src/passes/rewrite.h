#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "ir/builder.h"

namespace hr::ir {

/// The builder of a pass's new program. It also knows how often the old program read each value.
class Rewriter : public Builder {
 public:
  /// Whether the node being rewritten is the only reader of `value`, so that absorbing it repeats no work.
  bool used_once(Value value) const { return use_count(value) <= 1; }
  int32_t use_count(Value value) const { return value.id < std::ssize(uses_) ? uses_[value.id] : 0; }
  /// The node behind `value`, if it is an `op`.
  const Node* made_by(Op op, Value value) const { return node(value).op == op ? &node(value) : nullptr; }

  void add_uses(Value value, int32_t count) {
    if (value.id >= std::ssize(uses_)) uses_.resize(2 * static_cast<size_t>(value.id) + 64);
    uses_[value.id] += count;
  }

 private:
  std::vector<int32_t> uses_;
};

using Replacement = std::optional<Value>;

/// Gives a replacement of the same type for a node, or nothing to keep it. The node's inputs already
/// refer to the new program.
using Rule = std::function<Replacement(Rewriter& b, const Node& node)>;

/// Copies the live nodes of `program` in order, offering each to `rule`.
Program rewrite(Program program, const Rule& rule);

}  // namespace hr::ir
