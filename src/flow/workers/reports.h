// What the workers of one node have reported.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "base/archive.h"
#include "flow/layout/layout.h"

namespace hr::flow {

/// From a WorkerFlow to its WorkerLink.
struct WorkerReport {
  struct Node {
    std::string name;
    int64_t processed = 0;
    int64_t failed = 0;
    int64_t skipped = 0;
    double busy_s = 0;
    std::string cache;
  };
  /// What they have done since the last report.
  std::vector<Node> nodes;
  std::string events;
};

template <class Direction>
struct ReportArchive : Direction {
  HR_MEMBERS(WorkerReport::Node, name, processed, failed, skipped, busy_s, cache)
  HR_MEMBERS(WorkerReport, nodes, events)
};

class WorkerStats {
 public:
  Site site;
  /// For each node and queue of a worker's flow, the one that stands for it in the profile, or -1.
  std::vector<int32_t> nodes;
  std::vector<int32_t> queues;

  void add(const WorkerReport::Node& news);
  /// Adds the nodes inside `placed`, or else that node's use of the cache.
  void add_to(FlowStats& stats, const std::string& placed);

 private:
  std::mutex mutex_;
  std::map<std::string, FlowStats::Node> counts_;
};

}  // namespace hr::flow
