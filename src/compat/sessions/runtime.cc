#include "compat/sessions/runtime.h"

#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "base/log.h"
#include "compat/common/status.h"
#include "compat/profiling/profile_options.h"
#include "compat/profiling/profile_rounds.h"
#include "ge/ge_api.h"
#include "ge/ge_prof.h"
#include "profile/session.h"

namespace hr::compat {
namespace {

struct Runtime {
  /// Throws StatusError unless it is initialised.
  void check_initialised() const {
    if (!options)
      fail_with_status(ge::GE_CLI_GE_NOT_INITIALIZED,
                       "the engine is not initialised; call GEInitialize first");
  }

  std::mutex mutex;
  /// The global ones, while it is initialised.
  std::optional<OptionSet> options;
  /// Whether those have started a profile.
  bool has_profile = false;
  uint64_t session_count = 0;
  std::vector<std::weak_ptr<SessionState>> sessions;
};

Runtime& the_runtime() {
  static auto& runtime = *new Runtime;  // Outlives a program's static sessions.
  return runtime;
}

void open_or_warn(SessionState& session, const OptionSet& global) {
  try {
    session.open(global);
  } catch (const Error& error) {
    const StatusError reason(record_error("Session"), join("the session could not be made: ", error.what()));
    log(LogLevel::kWarning, reason.what());
    session.close(std::make_exception_ptr(reason));
  }
}

void initialise(const OptionMap& given) {
  Runtime& runtime = the_runtime();
  const std::lock_guard lock(runtime.mutex);
  if (runtime.options)
    fail_with_status(ge::GE_CLI_GE_ALREADY_INITIALIZED,
                     "the engine is already initialised; call GEFinalize first");
  const OptionSet options = OptionSet().with(given, OptionSet::kGlobal);
  runtime.has_profile = start_profile_if_asked(options);
  runtime.options = options;
  // A session that is a member of a class is made before that class's constructor can initialise.
  for (const std::weak_ptr<SessionState>& weak : runtime.sessions) {
    if (const auto session = weak.lock()) open_or_warn(*session, options);
  }
}

void check_initialised() {
  Runtime& runtime = the_runtime();
  const std::lock_guard lock(runtime.mutex);
  runtime.check_initialised();
}

void finalise() {
  Runtime& runtime = the_runtime();
  std::unique_lock lock(runtime.mutex);
  runtime.check_initialised();
  runtime.options.reset();
  const auto sessions = std::exchange(runtime.sessions, {});
  const bool had_profile = runtime.has_profile;
  lock.unlock();

  const StatusError reason(ge::GE_CLI_GE_NOT_INITIALIZED,
                           "GEFinalize has ended this session; initialise again and make a new one");
  for (const std::weak_ptr<SessionState>& weak : sessions) {
    if (const auto session = weak.lock()) session->close(std::make_exception_ptr(reason));
  }
  end_profile_rounds();
  if (had_profile) profile::stop_background();
}

}  // namespace

std::shared_ptr<SessionState> open_session(const OptionMap& options) {
  Runtime& runtime = the_runtime();
  const std::lock_guard lock(runtime.mutex);
  auto session = std::make_shared<SessionState>(runtime.session_count, options);
  ++runtime.session_count;
  std::erase_if(runtime.sessions, [](const auto& weak) { return weak.expired(); });
  runtime.sessions.push_back(session);
  if (runtime.options) open_or_warn(*session, *runtime.options);
  return session;
}

}  // namespace hr::compat

namespace ge {

using namespace hr::compat;

Status GEInitialize(const OptionMap& options) {
  return catch_errors("GEInitialize", [&] { initialise(options); });
}

Status GEFinalize() { return catch_errors("GEFinalize", finalise); }

// The only profiling call that needs GEInitialize. The others are in profiling/profile_rounds.cc.
Status aclgrphProfInit(const char* folder, uint32_t length) {
  return catch_errors("aclgrphProfInit", [&] {
    check_initialised();
    begin_profile_rounds(folder, length);
  });
}

}  // namespace ge
