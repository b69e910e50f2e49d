// What lasts from GEInitialize to GEFinalize.
#pragma once

#include "compat/graphs/served_graph.h"

namespace hr::compat {

class SessionState {
 public:
  /// A failure is kept for the calls that follow.
  static std::shared_ptr<SessionState> open(const OptionMap& options);

  uint64_t id() const { return id_; }
  void add(uint32_t id, const ge::Graph& graph, const OptionMap& options);
  std::shared_ptr<Served> find(uint32_t id);
  void remove(uint32_t id);
  NamedVariables variables();
  /// Later calls fail with `reason`.
  void close(const std::exception_ptr& reason);

 private:
  /// Takes the lock. Throws if the session could not be made, or is closed.
  std::unique_lock<std::mutex> usable();

  uint64_t id_ = 0;
  Options options_;
  const std::shared_ptr<SharedVariables> variables_ = std::make_shared<SharedVariables>();
  std::mutex mutex_;
  std::exception_ptr failure_;
  std::map<uint32_t, std::shared_ptr<Served>> graphs_;
};

/// Throws Refusal before GEInitialize, or after GEFinalize.
void check_initialised();

/// Starts the profile that global options ask for, and says whether they do.
bool start_profile(const Options& options);
/// Ends what aclgrphProfInit began, if anything.
void end_profile_rounds();

}  // namespace hr::compat
