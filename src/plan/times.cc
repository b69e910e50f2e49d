#include "plan/times.h"

#include <algorithm>

#include "base/text.h"
#include "plan/cost.h"

namespace hr {

Work Work::of(const ir::Program& program, const ir::Node& node, bool on_device) {
  if (node.op == ir::Op::kTransfer) return of_transfer(node.type.bytes(), on_device);
  const DType dtype = (node.inputs.empty() ? node : program[node.inputs[0]]).type.dtype;
  std::string kind = join(on_device ? "device " : "cpu ", name_of(node.op), " ", dtype);
  if (const auto* conv = node.attrs.get_if<ir::Conv>())
    kind += join(" ", conv->window.taps, conv->groups > 1 ? " grouped" : "");
  if (const auto* correlation = node.attrs.get_if<ir::WeightGradient>())
    kind += join(" ", correlation->window.taps, correlation->groups > 1 ? " grouped" : "");
  const int64_t size = is_product(node) ? flops_of(program, node) : bytes_moved_by(program, node);
  return {kind, std::max<int64_t>(size, 1)};
}

void Times::add(const Work& work, double microseconds) {
  double& time = by_kind[work.kind].emplace(work.size, microseconds).first->second;
  time = (time + microseconds) / 2;
}

void Times::add(const Times& more) {
  for (const auto& [kind, samples] : more.by_kind) {
    for (const auto& [size, time] : samples) add({kind, size}, time);
  }
}

bool Times::has(const Work& work) const {
  return by_kind.contains(work.kind) && by_kind.at(work.kind).contains(work.size);
}

std::optional<double> Times::find(const Work& work) const {
  const auto samples = by_kind.find(work.kind);
  if (samples == by_kind.end()) return std::nullopt;
  const auto above = samples->second.lower_bound(work.size);
  if (above == samples->second.begin()) return above->second;
  const auto [size, time] = *std::prev(above);
  const double slope = above == samples->second.end()
                           ? time / static_cast<double>(size)
                           : (above->second - time) / static_cast<double>(above->first - size);
  return time + slope * static_cast<double>(work.size - size);
}

}  // namespace hr
