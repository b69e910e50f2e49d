#include "train/feeds/feed.h"

#include <bit>
#include <string>
#include <utility>
#include <vector>

#include "formats/json.h"

namespace hr::train {

Metrics sum_over_ranks(ProcessGroup* group, const std::function<Metrics()>& compute) {
  if (group == nullptr) return compute();
  // The values travel as their bits, since JSON has no NaN.
  using MetricBits = std::vector<std::pair<std::string, uint64_t>>;
  const auto contribute = [&](ProcessGroup::Contribution& local) {
    MetricBits entries;
    for (const auto& [name, value] : compute()) entries.emplace_back(name, std::bit_cast<uint64_t>(value));
    local.text = to_text(Json(entries));
  };
  Metrics total;
  for (const auto& contribution : group->rendezvous(ProcessGroup::Action::kValidate, contribute)) {
    for (const auto& [name, bits] : Json::parse(contribution.text).get<MetricBits>())
      total[name] += std::bit_cast<double>(bits);
  }
  return total;
}

}  // namespace hr::train
