#include "compat/sessions/runtime.h"

#include "base/log.h"
#include "compat/dataflow/data_flow.h"
#include "profile/session.h"

namespace hr::compat {
namespace {

struct Runtime {
  std::mutex mutex;
  std::optional<Options> options;
  bool has_profile = false;
  uint64_t sessions_made = 0;
  std::vector<std::weak_ptr<SessionState>> sessions;
};

Runtime& runtime() {
  static auto& kept = *new Runtime;  // Outlives sessions that are static.
  return kept;
}

const Options& global_options() {
  if (!runtime().options)
    refuse(ge::GE_CLI_GE_NOT_INITIALIZED, "the engine is not initialised; call GEInitialize first");
  return *runtime().options;
}

}  // namespace

void check_initialised() {
  const std::lock_guard lock(runtime().mutex);
  global_options();
}

std::shared_ptr<SessionState> SessionState::open(const OptionMap& options) {
  auto session = std::make_shared<SessionState>();
  const std::lock_guard lock(runtime().mutex);
  session->id_ = runtime().sessions_made++;
  try {
    session->options_ = global_options().with(options, Options::kSession);
    std::erase_if(runtime().sessions, [](const auto& weak) { return weak.expired(); });
    runtime().sessions.push_back(session);
  } catch (const Error& error) {
    session->failure_ = std::make_exception_ptr(
        Refusal(report("Session"), join("the session could not be made: ", error.what())));
    log(LogLevel::kWarning, message_of(session->failure_));
  }
  return session;
}

std::unique_lock<std::mutex> SessionState::usable() {
  std::unique_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  return lock;
}

void SessionState::add(uint32_t id, const ge::Graph& graph, const OptionMap& given) {
  usable();
  const Options options = options_.with(given, Options::kGraph);
  const std::shared_ptr<const Snapshot> snapshot = snapshot_of(graph);
  std::shared_ptr<Served> served;
  if (snapshot->flow) {
    served = std::make_shared<DataFlow>(snapshot, options, variables_);
  } else {
    served = std::make_shared<ServedGraph>(snapshot, options, variables_);
  }
  const auto lock = usable();
  if (!graphs_.emplace(id, served).second)
    refuse(ge::GE_GRAPH_GRAPH_ALREADY_EXIST, "graph id ", id,
           " is already in use; choose another, or call RemoveGraph first");
}

std::shared_ptr<Served> SessionState::find(uint32_t id) {
  const auto lock = usable();
  const auto found = graphs_.find(id);
  if (found == graphs_.end())
    refuse(ge::GE_GRAPH_GRAPH_NOT_EXIST, "there is no graph with id ", id, "; call AddGraph first");
  return found->second;
}

void SessionState::remove(uint32_t id) {
  const std::shared_ptr<Served> served = find(id);
  {
    const auto lock = usable();
    graphs_.erase(id);
  }
  served->close();
}

NamedVariables SessionState::variables() {
  usable();
  const std::lock_guard lock(variables_->mutex);
  return variables_->named;
}

void SessionState::close(const std::exception_ptr& reason) {
  std::unique_lock lock(mutex_);
  const auto graphs = std::exchange(graphs_, {});
  if (!failure_) failure_ = reason;
  lock.unlock();
  for (const auto& [id, served] : graphs) {
    try {
      if (const auto flow = std::dynamic_pointer_cast<DataFlow>(served)) flow->finish();
    } catch (const std::exception&) {
      // The wait was interrupted.
    }
    served->close();
  }
}

}  // namespace hr::compat

namespace ge {

using namespace hr::compat;

Status GEInitialize(const OptionMap& given) {
  return guarded("GEInitialize", [&] {
    const std::lock_guard lock(runtime().mutex);
    if (runtime().options)
      refuse(GE_CLI_GE_ALREADY_INITIALIZED, "the engine is already initialised; call GEFinalize first");
    const Options options = Options().with(given, Options::kGlobal);
    runtime().has_profile = start_profile(options);
    runtime().options = options;
  });
}

Status GEFinalize() {
  return guarded("GEFinalize", [] {
    std::unique_lock lock(runtime().mutex);
    global_options();
    runtime().options.reset();
    const auto sessions = std::exchange(runtime().sessions, {});
    const bool had_profile = runtime().has_profile;
    lock.unlock();
    const auto reason = std::make_exception_ptr(Refusal(
        GE_CLI_GE_NOT_INITIALIZED, "GEFinalize has ended this session; initialise again and make a new one"));
    for (const auto& weak : sessions) {
      if (const auto session = weak.lock()) session->close(reason);
    }
    end_profile_rounds();
    if (had_profile) hr::profile::stop_background();
  });
}

}  // namespace ge
