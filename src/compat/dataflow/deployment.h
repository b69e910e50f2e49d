// A deploy file: on which devices each node of a FlowGraph has an instance.
#pragma once

#include "compat/graphs/definition.h"

namespace hr::compat {

inline constexpr const char* kDeployOption = "ge.experiment.data_flow_deploy_info_path";

struct Deployment {
  struct Node {
    /// The third number of each logical device, which is all that a function is told.
    std::vector<int32_t> devices = {0};
    /// By the closures' keys.
    std::map<std::string, std::shared_ptr<const Deployment>> closures = {};
  };
  std::map<std::string, Node> nodes = {};
  /// For all, where no node is listed.
  Node others = {};
  /// A message goes to any idle instance, instead of to each in turn.
  bool routes_by_load = false;

  const Node& of(const std::string& name) const { return nodes.contains(name) ? nodes.at(name) : others; }
  /// Throws ModelError unless it lists exactly the graph's nodes, or none.
  void check(const Snapshot& graph) const;
};

/// An empty path gives each node one instance. Throws FileError or InputError.
Deployment read_deployment(const std::filesystem::path& path, int depth = 0);

}  // namespace hr::compat
