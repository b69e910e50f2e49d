#pragma once

#include <atomic>
#include <functional>

#include "cli/commands.h"

namespace hr::cli {

/// Reads a pipeline's messages from files or standard input.
class MessageSource {
 public:
  using Sink = std::function<void(Messages values)>;

  /// Throws FileError at once if a file is missing.
  MessageSource(const Arguments& arguments, std::vector<std::string> input_names);

  /// Runs to the end, or until `stop`. Throws InputError, with the file and the line, on bad input.
  void read_all(const Sink& sink);
  void stop() { is_stopped_ = true; }
  /// An estimate from the bytes read so far; nothing for a pipe. Any thread may ask.
  std::optional<double> expected_messages() const;

 private:
  void read_file(const std::string& path, const Sink& sink);
  void read_lines(const std::string& path, const std::function<void(std::string_view)>& on_line);
  Messages from_json(std::string_view line) const;
  Messages from_arrays(const std::string& path) const;

  std::vector<std::string> paths_, input_names_;
  std::string read_as_;
  std::optional<uint64_t> total_bytes_ = 0;
  std::atomic<uint64_t> bytes_read_ = 0, messages_ = 0;
  std::atomic<bool> is_stopped_ = false;
};

}  // namespace hr::cli
