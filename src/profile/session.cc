// Starting and stopping a profile.
#include "profile/session.h"

#include <fmt/chrono.h>
#include <pthread.h>
#include <strings.h>
#include <unistd.h>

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

// Only one recording can run. The one that the environment asked for stands aside for any other.
struct Turns {
  std::mutex mutex;
  bool is_taken = false, has_read_environment = false;
  std::optional<Options> environment;
  std::unique_ptr<Session> background;
};

Turns*& turns() {
  static Turns* current = [] {
    pthread_atfork(nullptr, nullptr, [] { turns() = new Turns{.has_read_environment = true}; });
    return new Turns;
  }();
  return current;
}

// The summary claims the time in the files' names: now, or later if another process has taken that.
Files write_summary(const std::filesystem::path& folder, const Json& summary) {
  AtomicFile file(folder / "summary_.json");
  file.write(summary.dump(1, ' ', false, Json::error_handler_t::replace));
  for (auto time = std::chrono::system_clock::now();; time += std::chrono::milliseconds(1)) {
    Files files = {
        folder, fmt::format("{:%Y%m%d%H%M%S}{:03}", fmt::gmtime(std::chrono::system_clock::to_time_t(time)),
                            time.time_since_epoch() / std::chrono::milliseconds(1) % 1000)};
    if (file.try_save_as(files("summary", ".json"))) return files;
  }
}

// A copy, so that the report itself is replaced as any file is: in one step, with its mode and its links.
void keep_earlier_report(const std::filesystem::path& report, const std::filesystem::path& name) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(report, ignored)) return;
  AtomicFile copy(name);
  copy.copy_access_from(report);
  copy.write(FileBytes(report).bytes());
  copy.commit();
}

void finish_or_warn(std::unique_ptr<Session> session) {
  try {
    if (session) log(LogLevel::kInfo, join("the profile is in ", quote(session->finish().report.native())));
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
    Options options =
        by_mode || text.starts_with('{') ? parse_options(text.empty() ? "{}" : text) : Options{text};
    if (options.output.empty()) fail<InputError>("it must name a folder as \"output\"");
    options.output = writable_folder(options.output);
    return options;
  } catch (const Error&) {
    rethrow_at(name);
  }
}

void resume_background(Turns& state) {
  if (state.environment) state.background = std::make_unique<Session>(*state.environment);
}

void keep_in_background(Turns& state, const Options& options) {
  finish_or_warn(std::move(state.background));
  state.environment = options;
  if (!state.is_taken) resume_background(state);
  [[maybe_unused]] static const int kHandler = std::atexit([] {
    const std::lock_guard held(turns()->mutex);
    turns()->environment.reset();
    finish_or_warn(std::move(turns()->background));
  });
}

}  // namespace

std::filesystem::path writable_folder(const std::filesystem::path& given) {
  if (given.empty()) fail<InputError>("a profile needs a folder");
  std::error_code error;
  std::filesystem::path folder = std::filesystem::absolute(given, error);
  std::filesystem::create_directories(folder, error);
  errno = error.value();
  if (error) fail_on_file("make the folder", given);
  const AtomicFile trial(folder / "report.html");
  return folder;
}

ProfileResult Session::finish() {
  trace::Recording recording = trace::stop();
  if (recording.was_forwarded)
    return {options_.output / "report.html", {"Rank 0 writes the profile of all ranks."}};
  const Analysis analysis(std::move(recording), monitor_.stop(), options_);
  const Json summary = summary_of(analysis);
  const Files files = write_summary(writable_folder(options_.output), summary);
  write_trace(analysis, files("msprof", ".json"));
  write_tables(analysis, files);
  const std::filesystem::path report = files.folder / "report.html";
  keep_earlier_report(report, files("report_before", ".html"));
  write_report(analysis, summary, report);
  return {report, summary["findings"]};
}

bool is_asked_by_mode() {
  return strcasecmp(environment_variable("PROFILING_MODE").c_str(), "true") == 0 &&
         environment_variable("HEADRACE_PROFILE").empty();
}

void start_from_environment() {
  Turns& state = *turns();
  const std::lock_guard lock(state.mutex);
  if (state.has_read_environment) return;
  if (const std::optional<Options> options = options_in_environment()) keep_in_background(state, *options);
  state.has_read_environment = true;
}

void start_in_background(Options options) {
  options.output = writable_folder(options.output);
  Turns& state = *turns();
  const std::lock_guard lock(state.mutex);
  keep_in_background(state, options);
  state.has_read_environment = true;
}

void stop_background() {
  Turns& state = *turns();
  const std::lock_guard lock(state.mutex);
  state.environment.reset();
  if (state.background) std::exchange(state.background, nullptr)->finish();
}

}  // namespace profile

Profile::Profile(const std::filesystem::path& folder, std::string_view options) {
  profile::Options chosen = profile::parse_options(options);
  if (!chosen.output.empty() && !folder.empty() && chosen.output != folder)
    fail<InputError>("the profile has a folder, and another as \"output\"");
  chosen.output = profile::writable_folder(folder.empty() ? chosen.output : folder);
  profile::Turns& state = *profile::turns();
  const std::lock_guard lock(state.mutex);
  if (state.is_taken)
    fail<Error>("a profile is already running; stop it first, or mark this part with a range");
  profile::finish_or_warn(std::move(state.background));
  session_ = std::make_unique<profile::Session>(std::move(chosen));
  state.is_taken = true;
}

Profile::~Profile() {
  try {
    stop();
  } catch (const std::exception& error) {
    log(LogLevel::kWarning, join("the profile was not written: ", error.what()));
  }
}

ProfileResult Profile::stop() {
  profile::Turns& state = *profile::turns();
  const std::lock_guard lock(state.mutex);
  // A forked child lacks the session's thread, and leaves the files to its parent.
  if (session_ && session_->is_forked()) std::ignore = session_.release();
  if (!session_) return result_;
  state.is_taken = false;
  try {
    result_ = std::exchange(session_, nullptr)->finish();
  } catch (...) {
    profile::resume_background(state);
    throw;
  }
  profile::resume_background(state);
  return result_;
}

ProfileRange::ProfileRange(const std::string& name) {
  if (trace::is_on(trace::kRanges))
    span_ = std::make_unique<trace::Span>(trace::kRanges, [&] {
      return trace::Event{trace::Kind::kRange, 0, "", trace::subject_for(name)};
    });
}

ProfileRange::~ProfileRange() = default;

}  // namespace hr
