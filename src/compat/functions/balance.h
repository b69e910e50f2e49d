// Where a scatter's messages go among the instances of the next node.
#pragma once

#include <cstddef>

#include "flow_func/out_options.h"

namespace hr::compat {

/// Throws InputError unless it has a cell of its grid for each message.
void check_balance(const FlowFunc::BalanceConfig& config, size_t messages);
/// From 0 to 1: where the middle of the cell, or of its row or column, lies in the weight of the whole grid.
double share_of(const FlowFunc::BalanceConfig& config, std::pair<int32_t, int32_t> cell);

}  // namespace hr::compat
