#include "compat/profiling/profile_rounds.h"

#include <cstring>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "compat/common/status.h"
#include "compat/profiling/profile_options.h"
#include "ge/ge_prof.h"
#include "headrace/profile.h"
#include "profile/session.h"

namespace hr::compat {
namespace {

constexpr uint32_t kMaxPathLength = 4096;

/// A config's handle is only a number that is never given twice, so a stale one is an error.
using ConfigHandle = ge::aclgrphProfConfig*;

class ProfileRounds {
 public:
  static ProfileRounds& get() {
    static auto& rounds = *new ProfileRounds;  // Outlives threads at exit.
    return rounds;
  }

  void begin(const std::string& folder) {
    const std::lock_guard lock(mutex_);
    if (folder_)
      fail_with_status(ge::GE_PROF_MULTI_INIT,
                       "profiling is already initialised; call aclgrphProfFinalize first");
    folder_ = profile::writable_folder(folder);
  }

  void end() {
    const std::lock_guard lock(mutex_);
    folder_.reset();
    stop_profile();
  }

  void check_begun() {
    const std::lock_guard lock(mutex_);
    check_has_folder();
  }

  ConfigHandle add_config(const std::string& options) {
    const std::lock_guard lock(mutex_);
    ++config_count_;
    const auto config = reinterpret_cast<ConfigHandle>(config_count_);
    configs_[config] = options;
    return config;
  }

  void remove_config(ConfigHandle config) {
    const std::lock_guard lock(mutex_);
    check_config(config);
    if (started_ == config) fail<InputError>("the config is in use; call aclgrphProfStop first");
    configs_.erase(config);
  }

  void start(ConfigHandle config) {
    const std::lock_guard lock(mutex_);
    check_config(config);
    check_has_folder();
    profile_ = std::make_unique<Profile>(*folder_, configs_.at(config));
    started_ = config;
  }

  void stop(ConfigHandle config) {
    const std::lock_guard lock(mutex_);
    check_config(config);
    check_has_folder();
    if (started_ != config) fail<InputError>("the config has not been started; call aclgrphProfStart first");
    stop_profile();
  }

 private:
  void check_has_folder() const {
    if (!folder_)
      fail_with_status(ge::GE_PROF_NOT_INIT, "profiling is not initialised; call aclgrphProfInit first");
  }

  void check_config(ConfigHandle config) const {
    check_not_null(config, "the config");
    if (!configs_.contains(config)) fail<InputError>("the config has been destroyed");
  }

  // The round is over even if its files cannot be written.
  void stop_profile() {
    started_ = nullptr;
    const std::unique_ptr<Profile> profile = std::move(profile_);
    if (profile) profile->stop();
  }

  std::mutex mutex_;
  std::optional<std::filesystem::path> folder_;
  uintptr_t config_count_ = 0;
  /// The profiler's options for each.
  std::map<ConfigHandle, std::string> configs_;
  ConfigHandle started_ = nullptr;
  std::unique_ptr<Profile> profile_;
};

}  // namespace

void begin_profile_rounds(const char* folder, uint32_t length) {
  const bool is_in_range = length > 0 && length <= kMaxPathLength;
  if (is_in_range) check_not_null(folder, "the path");
  if (!is_in_range || strnlen(folder, length) < length)
    fail<InputError>("the path's length is given as ", length, ", but must be its own, from 1 to ",
                     kMaxPathLength);
  ProfileRounds::get().begin(std::string(folder, length));
}

void end_profile_rounds() { ProfileRounds::get().end(); }

}  // namespace hr::compat

namespace ge {

using namespace hr::compat;
using hr::fail, hr::InputError;

Status aclgrphProfFinalize() {
  return catch_errors("aclgrphProfFinalize", [] {
    ProfileRounds::get().check_begun();
    end_profile_rounds();
  });
}

aclgrphProfConfig* aclgrphProfCreateConfig(const uint32_t* devices, uint32_t device_count,
                                           ProfilingAicoreMetrics metrics, ProfAicoreEvents* events,
                                           uint64_t switches) {
  aclgrphProfConfig* config = nullptr;
  catch_errors("aclgrphProfCreateConfig", [&] {
    if (device_count != 1)
      fail<InputError>("it got ", hr::count_of(device_count, "device"), ", but there is exactly one");
    check_device(not_null(devices, "the list of devices"));
    if (events != nullptr) fail<InputError>("the events are reserved, and must be null");
    config = ProfileRounds::get().add_config(profile_options_from_switches(switches, metrics));
  });
  return config;
}

Status aclgrphProfDestroyConfig(aclgrphProfConfig* config) {
  return catch_errors("aclgrphProfDestroyConfig", [&] { ProfileRounds::get().remove_config(config); });
}

Status aclgrphProfStart(aclgrphProfConfig* config) {
  return catch_errors("aclgrphProfStart", [&] { ProfileRounds::get().start(config); });
}

Status aclgrphProfStop(aclgrphProfConfig* config) {
  return catch_errors("aclgrphProfStop", [&] { ProfileRounds::get().stop(config); });
}

}  // namespace ge
