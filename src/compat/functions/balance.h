// Where a scatter's messages go among the instances of the next node.
//
// Each message has a cell in a grid of weights. The affinity policy puts the cells into groups (rows, columns
// or single cells), and each instance gets a run of groups of about equal weight.
#pragma once

#include <cstddef>
#include <utility>

#include "flow_func/out_options.h"

namespace hr::compat {

/// Throws InputError unless it has a cell of its grid for each message.
void check_balance(const FlowFunc::BalanceConfig& config, size_t message_count);
/// From 0 to 1: the fraction of the grid's weight that lies before the middle of the cell's group.
double balance_position(const FlowFunc::BalanceConfig& config, std::pair<int32_t, int32_t> cell);

}  // namespace hr::compat
