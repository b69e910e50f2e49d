#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/commands.h"

namespace hr::cli {

bool is_json_lines_name(const std::string& path);
/// Throws FileError.
void check_readable(const std::string& path);

/// Reads messages from files or standard input.
class MessageSource {
 public:
  struct Sink {
    /// `place` names the file and the line.
    std::function<void(Messages values, const std::string& place)> on_message;
    /// For a line or a file that is no message. `problem` names the file and the line.
    std::function<void(const std::string& problem)> on_unreadable;
  };

  /// `read_as` is a value of --as, or empty. Throws FileError at once if a file is missing.
  MessageSource(std::vector<std::string> paths, std::string read_as, std::vector<std::string> input_names);

  /// Runs to the end, or until `stop`.
  void read_all(const Sink& sink);
  void stop() { is_stopped_ = true; }
  /// An estimate from the bytes read so far; nothing for a pipe. Any thread may ask.
  std::optional<double> expected_messages() const;

 private:
  /// Throws Error.
  using Parser = std::function<Messages()>;

  /// A value of --as: the one that was given, or the default for this file.
  std::string format_of(const std::string& path) const;
  void deliver(const std::string& place, const Parser& parse, const Sink& sink);
  void read_line_messages(const std::string& path, const Sink& sink);
  Messages from_line(const std::string& format, std::string_view line) const;
  Messages from_file(const std::string& path);
  Messages from_json(std::string_view line) const;
  Messages from_arrays(const std::string& path) const;

  std::vector<std::string> paths_;
  std::vector<std::string> input_names_;
  std::string read_as_;
  /// Unknown if a source is a pipe.
  std::optional<uint64_t> total_bytes_ = 0;
  std::atomic<uint64_t> bytes_read_ = 0;
  std::atomic<uint64_t> messages_ = 0;
  std::atomic<bool> is_stopped_ = false;
};

}  // namespace hr::cli
