#include "compat/functions/balance.h"

#include <algorithm>

#include "base/fail.h"

namespace hr::compat {

void check_balance(const FlowFunc::BalanceConfig& config, size_t messages) {
  if (config.GetDataPos().size() != messages)
    fail<InputError>("the balance config has ", count_of(config.GetDataPos().size(), "position"), " for ",
                     count_of(messages, "message"));
  const FlowFunc::BalanceWeight& grid = config.GetBalanceWeight();
  for (const auto& [row, column] : config.GetDataPos()) {
    if (row < 0 || column < 0 || row >= grid.rowNum || column >= grid.colNum)
      fail<InputError>("the position (", row, ", ", column, ") is outside the balance config's grid");
  }
}

double share_of(const FlowFunc::BalanceConfig& config, std::pair<int32_t, int32_t> cell) {
  using FlowFunc::AffinityPolicy;
  const auto [rows, columns, weights] = config.GetBalanceWeight();
  const AffinityPolicy policy = config.GetAffinityPolicy();
  const auto group_of = [&, columns = columns](int64_t row, int64_t column) {
    return policy == AffinityPolicy::ROW_AFFINITY   ? row
           : policy == AffinityPolicy::COL_AFFINITY ? column
                                                    : row * columns + column;
  };
  const int64_t own = group_of(cell.first, cell.second);
  double before = 0, all = 0;
  for (int64_t i = 0; weights != nullptr && i < int64_t{rows} * columns; ++i) {
    const int64_t group = group_of(i / columns, i % columns);
    const double weight = std::max(weights[i], 0);
    all += weight, before += group < own ? weight : group == own ? weight / 2 : 0;
  }
  return all > 0
             ? before / all
             : (static_cast<double>(own) + 0.5) / static_cast<double>(group_of(rows - 1, columns - 1) + 1);
}

}  // namespace hr::compat
