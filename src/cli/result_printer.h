#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "cli/commands.h"

namespace hr::cli {

/// Such as " (at stages.py:12)", or nothing if the host's code did not raise it.
std::string place_of_failure(const NodeError& error, const Host& host);

/// Prints a line for each of a pipeline's results, and for each message that could not be read. Those never
/// enter the flow but keep their places, so the ids that are printed count them. Thread-safe.
class ResultPrinter {
 public:
  /// Failures go to standard error even without `prints_results`.
  ResultPrinter(const Host& host, bool as_json, bool prints_results);

  void add(const Result& result, std::optional<double> expected_messages);
  /// The next message that enters the flow is this path. Its results then name it.
  void add_path(const std::string& path);
  /// It came after `fed` messages that did enter the flow.
  void add_unreadable(int64_t fed, const std::string& problem);
  /// Prints what is still waiting, and throws Error if any message has failed.
  void finish();

 private:
  struct Unreadable {
    /// The number of messages that entered the flow before it.
    int64_t fed;
    int64_t printed_id;
    std::string problem;
  };

  int64_t printed_id(int64_t flow_id) const;
  void print_unreadable_up_to(int64_t fed);
  void report_failure(const std::string& problem);
  void print_line(const Json& result);

  const Host& host_;
  const bool as_json_;
  const bool prints_results_;
  /// Then the progress line must be hidden before each result.
  const bool prints_to_terminal_;
  std::mutex mutex_;
  Progress progress_;
  /// The `fed` of every unreadable message so far.
  std::vector<int64_t> unreadable_positions_;
  std::deque<Unreadable> unprinted_;
  /// All the results up to this id of the flow's have been printed.
  int64_t last_finished_id_ = 0;
  int64_t failures_ = 0;
  std::string first_problem_;
  /// By the flow's ids, of the messages that may still have results.
  std::map<int64_t, std::string> paths_;
  int64_t paths_added_ = 0;
};

}  // namespace hr::cli
