// Starting and stopping a profile.
#include "profile/session.h"

#include <fmt/chrono.h>
#include <pthread.h>
#include <strings.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <mutex>
#include <tuple>
#include <utility>

#include "base/environment.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "headrace/profile.h"
#include "profile/outputs.h"

namespace hr {
namespace profile {

/// One recording, from its start to its files.
class Session {
 public:
  explicit Session(Options options) : options_(std::move(options)), monitor_(options_) {
    trace::start(options_.switches(), options_.most_events());
  }

  bool is_forked() const { return process_ != getpid(); }
  ProfileResult finish();

 private:
  const Options options_;
  const int process_ = getpid();
  HostMonitor monitor_;
};

namespace {

// Only one recording can run in a process. The background one writes its files when an hr::Profile starts,
// and starts again when that stops.
struct ProfilerState {
  std::mutex mutex;
  bool is_profile_running = false;
  bool has_read_environment = false;
  std::optional<Options> background_options;
  std::unique_ptr<Session> background;
};

ProfilerState* new_profiler_state();

// Never destroyed, since a handler uses it at exit.
ProfilerState*& profiler_state() {
  static ProfilerState* state = new_profiler_state();
  return state;
}

ProfilerState* new_profiler_state() {
  // A forked child starts afresh: its parent's lock may be held, and the parent writes the files.
  const auto reset_in_child = [] { profiler_state() = new ProfilerState{.has_read_environment = true}; };
  pthread_atfork(nullptr, nullptr, reset_in_child);
  return new ProfilerState;
}

// Such as 20240131235959999, in UTC.
std::string timestamp_of(std::chrono::system_clock::time_point time) {
  const int64_t milliseconds = time.time_since_epoch() / std::chrono::milliseconds(1) % 1000;
  return fmt::format("{:%Y%m%d%H%M%S}{:03}", fmt::gmtime(std::chrono::system_clock::to_time_t(time)),
                     milliseconds);
}

// Saving the summary reserves the time in the files' names: now, or later if another process has taken that.
ProfileFiles write_summary(const std::filesystem::path& folder, const Json& summary) {
  AtomicFile file(folder / "summary_.json");
  file.write(summary.dump(/*indent=*/1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace));
  for (auto time = std::chrono::system_clock::now();; time += std::chrono::milliseconds(1)) {
    ProfileFiles files = {folder, timestamp_of(time)};
    if (file.try_save_as(files.path_of("summary", ".json"))) return files;
  }
}

// A copy, so that the report itself is replaced as any file is: in one step, with its mode and its links.
void keep_earlier_report(const std::filesystem::path& report, const std::filesystem::path& name) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(report, ignored)) return;
  AtomicFile copy(name);
  copy.copy_access_from(report);
  copy.write(FileBytes(report).bytes());
  copy.commit();
}

void finish_or_warn(std::unique_ptr<Session> session) {
  if (!session) return;
  try {
    const ProfileResult result = session->finish();
    log(LogLevel::kInfo, join("the profile is in ", quote(result.report.native())));
  } catch (const std::exception& error) {
    log(LogLevel::kWarning, join("the profile was not written: ", error.what()));
  }
}

std::optional<Options> options_in_environment() {
  const bool by_mode = is_asked_by_mode();
  if (!by_mode && environment_variable("HEADRACE_PROFILE").empty()) return std::nullopt;
  const char* name = by_mode ? "PROFILING_OPTIONS" : "HEADRACE_PROFILE";
  const std::string text = environment_variable(name);
  try {
    const bool is_json = by_mode || text.starts_with('{');
    const std::string json = text.empty() ? "{}" : text;
    Options options = is_json ? parse_options(json) : Options{.output = text};
    if (options.output.empty()) fail<InputError>("it must name a folder as \"output\"");
    options.output = writable_folder(options.output);
    return options;
  } catch (const Error&) {
    rethrow_at(name);
  }
}

void resume_background(ProfilerState& state) {
  if (state.background_options) state.background = std::make_unique<Session>(*state.background_options);
}

void finish_background_at_exit() {
  ProfilerState& state = *profiler_state();
  const std::lock_guard lock(state.mutex);
  state.background_options.reset();
  finish_or_warn(std::move(state.background));
}

void replace_background(ProfilerState& state, const Options& options) {
  finish_or_warn(std::move(state.background));
  state.background_options = options;
  if (!state.is_profile_running) resume_background(state);
  [[maybe_unused]] static const int kRegisteredOnce = std::atexit(finish_background_at_exit);
}

}  // namespace

std::filesystem::path writable_folder(const std::filesystem::path& given) {
  if (given.empty()) fail<InputError>("a profile needs a folder");
  std::error_code error;
  std::filesystem::path folder = std::filesystem::absolute(given, error);
  std::filesystem::create_directories(folder, error);
  if (error) {
    errno = error.value();
    fail_on_file("make the folder", given);
  }
  // Throws now if the folder cannot be written. It is never committed.
  const AtomicFile trial(folder / "report.html");
  return folder;
}

ProfileResult Session::finish() {
  trace::Recording recording = trace::stop();
  if (recording.was_forwarded)
    return {options_.output / "report.html", {"Rank 0 writes the profile of all ranks."}};
  const Analysis analysis(std::move(recording), monitor_.stop(), options_);
  const Json summary = summary_of(analysis);
  const ProfileFiles files = write_summary(writable_folder(options_.output), summary);
  write_trace(analysis, files.path_of("msprof", ".json"));
  write_tables(analysis, files);
  const std::filesystem::path report = files.folder / "report.html";
  keep_earlier_report(report, files.path_of("report_before", ".html"));
  write_report(analysis, summary, report);
  return {report, summary["findings"]};
}

bool is_asked_by_mode() {
  return strcasecmp(environment_variable("PROFILING_MODE").c_str(), "true") == 0 &&
         environment_variable("HEADRACE_PROFILE").empty();
}

void start_from_environment() {
  ProfilerState& state = *profiler_state();
  const std::lock_guard lock(state.mutex);
  if (state.has_read_environment) return;
  if (const std::optional<Options> options = options_in_environment()) replace_background(state, *options);
  state.has_read_environment = true;
}

void start_in_background(Options options) {
  options.output = writable_folder(options.output);
  ProfilerState& state = *profiler_state();
  const std::lock_guard lock(state.mutex);
  replace_background(state, options);
  state.has_read_environment = true;
}

void stop_background() {
  ProfilerState& state = *profiler_state();
  const std::lock_guard lock(state.mutex);
  state.background_options.reset();
  const std::unique_ptr<Session> session = std::move(state.background);
  if (session) session->finish();
}

}  // namespace profile

Profile::Profile(const std::filesystem::path& folder, std::string_view options) {
  profile::Options chosen = profile::parse_options(options);
  if (!chosen.output.empty() && !folder.empty() && chosen.output != folder)
    fail<InputError>("the profile has a folder, and another as \"output\"");
  chosen.output = profile::writable_folder(folder.empty() ? chosen.output : folder);
  profile::ProfilerState& state = *profile::profiler_state();
  const std::lock_guard lock(state.mutex);
  if (state.is_profile_running)
    fail<Error>("a profile is already running; stop it first, or mark this part with a range");
  profile::finish_or_warn(std::move(state.background));
  session_ = std::make_unique<profile::Session>(std::move(chosen));
  state.is_profile_running = true;
}

Profile::~Profile() {
  try {
    stop();
  } catch (const std::exception& error) {
    log(LogLevel::kWarning, join("the profile was not written: ", error.what()));
  }
}

ProfileResult Profile::stop() {
  profile::ProfilerState& state = *profile::profiler_state();
  const std::lock_guard lock(state.mutex);
  // A forked child lacks the session's thread, and leaves the files to its parent.
  if (session_ && session_->is_forked()) std::ignore = session_.release();
  if (!session_) return result_;
  state.is_profile_running = false;
  try {
    const std::unique_ptr<profile::Session> session = std::move(session_);
    result_ = session->finish();
  } catch (...) {
    profile::resume_background(state);
    throw;
  }
  profile::resume_background(state);
  return result_;
}

ProfileRange::ProfileRange(const std::string& name) {
  if (!trace::is_on(trace::kRanges)) return;
  const auto make_event = [&] {
    return trace::Event{.kind = trace::Kind::kRange, .subject = trace::subject_for(name)};
  };
  span_ = std::make_unique<trace::Span>(trace::kRanges, make_event);
}

ProfileRange::~ProfileRange() = default;

}  // namespace hr
