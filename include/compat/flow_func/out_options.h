// How a scatter node spreads its messages over the instances of the next: each gets a run of the grid's rows,
// columns or cells, of about equal weight.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace FlowFunc {

enum class AffinityPolicy { NO_AFFINITY, ROW_AFFINITY, COL_AFFINITY };

struct BalanceWeight {
  int32_t rowNum;
  int32_t colNum;
  const int32_t* matrix;
};

class BalanceConfig {
 public:
  void SetAffinityPolicy(AffinityPolicy policy) { policy_ = policy; }
  AffinityPolicy GetAffinityPolicy() const { return policy_; }
  void SetBalanceWeight(const BalanceWeight& weight) { weight_ = weight; }
  const BalanceWeight& GetBalanceWeight() const { return weight_; }
  /// A row and a column for each message.
  void SetDataPos(const std::vector<std::pair<int32_t, int32_t>>& cells) { cells_ = cells; }
  const std::vector<std::pair<int32_t, int32_t>>& GetDataPos() const { return cells_; }

 private:
  AffinityPolicy policy_ = AffinityPolicy::NO_AFFINITY;
  BalanceWeight weight_ = {0, 0, nullptr};
  std::vector<std::pair<int32_t, int32_t>> cells_;
};

class OutOptions {
 public:
  BalanceConfig* MutableBalanceConfig() {
    has_config_ = true;
    return &config_;
  }
  const BalanceConfig* GetBalanceConfig() const { return has_config_ ? &config_ : nullptr; }

 private:
  bool has_config_ = false;
  BalanceConfig config_;
};

}  // namespace FlowFunc
