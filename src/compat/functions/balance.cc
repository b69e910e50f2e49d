#include "compat/functions/balance.h"

#include <algorithm>

#include "base/fail.h"

namespace hr::compat {
namespace {

int64_t group_of(const FlowFunc::BalanceConfig& config, int64_t row, int64_t column) {
  switch (config.GetAffinityPolicy()) {
    case FlowFunc::AffinityPolicy::ROW_AFFINITY: return row;
    case FlowFunc::AffinityPolicy::COL_AFFINITY: return column;
    default: return row * config.GetBalanceWeight().colNum + column;
  }
}

}  // namespace

void check_balance(const FlowFunc::BalanceConfig& config, size_t message_count) {
  if (config.GetDataPos().size() != message_count)
    fail<InputError>("the balance config has ", count_of(config.GetDataPos().size(), "position"), " for ",
                     count_of(message_count, "message"));
  const FlowFunc::BalanceWeight& grid = config.GetBalanceWeight();
  for (const auto& [row, column] : config.GetDataPos()) {
    if (row < 0 || column < 0 || row >= grid.rowNum || column >= grid.colNum)
      fail<InputError>("the position (", row, ", ", column, ") is outside the balance config's grid");
  }
}

double balance_position(const FlowFunc::BalanceConfig& config, std::pair<int32_t, int32_t> cell) {
  const FlowFunc::BalanceWeight& grid = config.GetBalanceWeight();
  const int64_t target = group_of(config, cell.first, cell.second);
  double weight_before = 0;
  double total_weight = 0;
  const int64_t weighted_cells = grid.matrix != nullptr ? int64_t{grid.rowNum} * grid.colNum : 0;
  for (int64_t i = 0; i < weighted_cells; ++i) {
    const int64_t group = group_of(config, i / grid.colNum, i % grid.colNum);
    const double weight = std::max(grid.matrix[i], 0);
    total_weight += weight;
    if (group < target) weight_before += weight;
    if (group == target) weight_before += weight / 2;
  }
  if (total_weight > 0) return weight_before / total_weight;

  // Without weights, all groups count alike.
  const int64_t group_count = group_of(config, grid.rowNum - 1, grid.colNum - 1) + 1;
  return (static_cast<double>(target) + 0.5) / static_cast<double>(group_count);
}

}  // namespace hr::compat
