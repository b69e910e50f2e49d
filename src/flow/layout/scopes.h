// The proof that a flow cannot stall or mispair. Queues are read in lock step, without looking at ids,
// which is sound if all that one reader pairs carry the same sequence of messages.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "flow/layout/layout.h"

namespace hr::flow {

class Scopes {
 public:
  explicit Scopes(Layout& layout) : layout_(layout) {}

  int depth_of(const Outlet& outlet) const;
  /// Checks the newest stage of the layout. Throws ModelError.
  void add_stage();
  void add_outputs();

 private:
  // What has shaped the sequence of messages on an edge. Stages are named by their index.
  struct Scope {
    /// The open generators and the windows, outermost first.
    std::vector<int> levels;
    /// The generators that must finish a message before this edge gets it.
    std::set<int> gathered;
    std::set<size_t> flow_inputs;
  };

  Scope scope_of(const Outlet& outlet) const;
  Scope pair(std::span<const Inlet> inlets, const std::string& reader);
  Scope pair_by_order(const StageLayout& stage);
  void note_waits(const Scope& scope, const std::set<int>& gathered, const std::string& reader);
  void note_wait(int generator, int awaited, const std::string& reader);

  Layout& layout_;
  std::vector<Scope> scopes_;
  /// The parts of a generator cannot move on until these others have finished.
  std::map<int, std::set<int>> waits_for_;
};

}  // namespace hr::flow
