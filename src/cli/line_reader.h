// Reading a file or a pipe line by line.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "headrace/error.h"

namespace hr::cli {

/// The rest of a file cannot be read. Unlike an error of the flow's, this does not end the run.
class UnreadableFile : public InputError {
 public:
  using InputError::InputError;
};

/// Gets the line's number, from 1, and its bytes without the ending.
using LineHandler = std::function<void(int64_t number, std::string_view line)>;

/// Lines may end with LF, CRLF or CR, and "-" is standard input. Returns at the end of the file, or soon
/// after `is_stopped` is set, even if a pipe is silent. Throws UnreadableFile.
void read_lines(const std::string& path, const std::atomic<bool>& is_stopped, const LineHandler& on_line);

}  // namespace hr::cli
