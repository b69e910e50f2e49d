// Recording what runs, and leaving a timeline, tables and a report.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/export.h"

namespace hr {

namespace profile {
class Session;
}
namespace trace {
class Span;
}

struct ProfileResult {
  std::filesystem::path report;
  /// In plain sentences, the most important first.
  std::vector<std::string> findings;
};

/// Records all threads of the process, from its construction to `stop`. One runs at a time.
class HR_API Profile {
 public:
  /// `options` is a JSON object, such as R"({"task_time": "l0"})"; docs/reference/profiles.md lists the keys.
  /// Throws InputError if one is wrong, and FileError if the folder cannot be written.
  explicit Profile(const std::filesystem::path& folder, std::string_view options = "{}");
  /// Stops, if that has not been done. A failure is then only logged.
  ~Profile();
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;

  /// The files are there when it returns. A second call gives the same.
  ProfileResult stop();

 private:
  std::unique_ptr<profile::Session> session_;
  ProfileResult result_;
};

/// Puts the time for which it lives on the timeline, under a name.
class HR_API ProfileRange {
 public:
  explicit ProfileRange(const std::string& name);
  ~ProfileRange();
  ProfileRange(const ProfileRange&) = delete;
  ProfileRange& operator=(const ProfileRange&) = delete;

 private:
  std::unique_ptr<trace::Span> span_;
};

}  // namespace hr
