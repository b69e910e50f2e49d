// What the workers of one node have reported.
#pragma once

#include <mutex>

#include "base/archive.h"
#include "flow/layout.h"

namespace hr::flow {

/// From a Server to its Link.
struct Report {
  struct Node {
    std::string name;
    int64_t processed = 0, failed = 0, skipped = 0;
    double busy_s = 0;
    std::string cache;
  };
  /// What they have done since the last report.
  std::vector<Node> nodes;
  std::string events;
};

template <class Direction>
struct ReportArchive : Direction {
  HR_MEMBERS(Report::Node, name, processed, failed, skipped, busy_s, cache)
  HR_MEMBERS(Report, nodes, events)
};

class Ledger {
 public:
  Site site;
  /// For each node and queue of a worker's flow, the one that stands for it in the profile, or -1.
  std::vector<int32_t> nodes, queues;

  void add(const Report::Node& news);
  /// Adds the nodes inside `placed`, or else that node's use of the cache.
  void add_to(FlowStats& stats, const std::string& placed);

 private:
  std::mutex mutex_;
  std::map<std::string, FlowStats::Node> counts_;
};

}  // namespace hr::flow
