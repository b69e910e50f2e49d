#include "profile/analysis.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace hr::profile {

Analysis::Analysis(trace::Recording given, HostUsage usage, Options chosen)
    : recording(std::move(given)), host(std::move(usage)), options(std::move(chosen)) {
  std::erase_if(recording.lanes, [](const trace::Lane& lane) { return lane.events.empty(); });
  for (trace::Lane& lane : recording.lanes)
    std::ranges::stable_sort(lane.events, {},
                             [](const Event& event) { return std::pair(event.start, -event.end); });
  for (const trace::Lane& lane : recording.lanes) {
    for (const Event& event : lane.events) {
      if (event.kind == Kind::kTransfer || event.kind == Kind::kAllReduce)
        transfers[name_of(event)].add(event.duration());
    }
  }
  analyse_models(*this);
  analyse_flows(*this);
}

std::string Analysis::name_of(const Event& event) const {
  switch (event.kind) {
    case Kind::kKernel:
    case Kind::kShare:
      return joined(recording.about<trace::PlanInfo>(event.subject).steps[event.index].names);
    case Kind::kNodeCall:
    case Kind::kMember: return flow_info(event).nodes[event.index].name;
    case Kind::kQueueWait: return "wait for " + flow_info(event).queues[event.index].name;
    case Kind::kTransfer: return fmt::format("{} {}", event.name, flow_info(event).nodes[event.index].name);
    case Kind::kRange: return recording.about<std::string>(event.subject);
    default: return event.name;
  }
}

trace::Peak Analysis::peak_for(const KernelRun& run) const {
  if (run.step->device_peak) return *run.step->device_peak;
  return {peak.flops_per_second * run.plan->threads / peak.threads, peak.bytes_per_second};
}

bool has_node(const trace::StepInfo& step, const std::string& name) {
  return std::ranges::find(step.names, name) != step.names.end();
}

std::string joined(const std::vector<std::string>& parts) { return fmt::to_string(fmt::join(parts, ";")); }

std::string shapes_of(const std::vector<trace::StepInfo::Operand>& operands) {
  std::vector<std::string> shapes;
  for (const trace::StepInfo::Operand& operand : operands)
    shapes.push_back(fmt::to_string(fmt::join(operand.shape, ",")));
  return joined(shapes);
}

}  // namespace hr::profile
