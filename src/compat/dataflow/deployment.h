// A deploy file: on which devices each node of a FlowGraph has an instance.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "compat/graphs/snapshot.h"

namespace hr::compat {

struct Deployment {
  struct Node {
    /// One for each instance: the third number of its logical device, which is all that a function is told.
    std::vector<int32_t> devices = {0};
    /// By the closures' keys.
    std::map<std::string, std::shared_ptr<const Deployment>> closures = {};
  };

  std::map<std::string, Node> nodes = {};
  /// For every node, if `nodes` is empty.
  Node default_node = {};
  /// A message goes to the instance with the least to do, instead of by its id.
  bool routes_by_load = false;

  const Node& of(const std::string& name) const {
    return nodes.contains(name) ? nodes.at(name) : default_node;
  }
  /// Throws ModelError unless it lists exactly the graph's nodes, or none.
  void check(const Snapshot& graph) const;
};

/// An empty path gives each node one instance. Throws FileError or InputError.
Deployment read_deployment(const std::filesystem::path& path);

}  // namespace hr::compat
