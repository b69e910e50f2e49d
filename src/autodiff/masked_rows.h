// A softmax gives NaN for a row that is wholly masked, and so does all that follows from that row. If the
// loss ignores it, its gradient is 0, but 0 times NaN would still spoil the weights' gradients.
#pragma once

#include <optional>
#include <vector>

#include "ir/builder.h"

namespace hr::autodiff {

/// Gives the rules zeros in place of those NaNs. A model that cannot have such a row pays nothing.
class MaskedRows {
 public:
  MaskedRows(ir::Builder& b, ir::Value loss, const ir::Values& weights);

  /// 1, or NaN for a loss that does not ignore such a row.
  ir::Value gradient_of_loss() const;
  /// A copy of the node of `value` that reads cleared operands, if its rule could meet such a row.
  std::optional<ir::Node> with_cleared_operands(ir::Value value) const;
  /// `value` with zeros for its NaNs, if it can hold such a row.
  ir::Value cleared(ir::Value value) const;

 private:
  bool reads_masked_row(const ir::Node& node) const;
  bool may_mask_a_row(ir::Value scores) const;

  ir::Builder& b_;
  ir::Value loss_;
  /// For each value up to the loss.
  std::vector<bool> is_weight_;
  std::vector<bool> follows_mask_;
};

}  // namespace hr::autodiff
