#include "cli/line_reader.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/descriptor.h"
#include "base/fail.h"

namespace hr::cli {

static constexpr size_t kLongestLine = size_t{256} << 20;
static constexpr int kMillisecondsBetweenStopChecks = 100;

void read_lines(const std::string& path, const std::atomic<bool>& is_stopped, const LineHandler& on_line) {
  const bool is_standard_input = path == "-";
  const Descriptor file(is_standard_input ? -1 : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!is_standard_input && !file.is_open()) fail<UnreadableFile>(std::generic_category().message(errno));
  pollfd source = {is_standard_input ? STDIN_FILENO : file.get(), POLLIN, 0};

  std::string line;
  int64_t number = 1;
  char previous = '\0';
  char block[1 << 16];
  while (!is_stopped) {
    if (poll(&source, 1, kMillisecondsBetweenStopChecks) <= 0) continue;
    const ssize_t count = read(source.fd, block, sizeof(block));
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (count < 0) fail<UnreadableFile>(std::generic_category().message(errno));
    if (count == 0) break;
    for (const char letter : std::string_view(block, count)) {
      const bool completes_crlf = letter == '\n' && previous == '\r';
      previous = letter;
      if (letter != '\n' && letter != '\r') {
        line += letter;
      } else if (!completes_crlf) {
        on_line(number, line);
        line.clear();
        ++number;
      }
    }
    if (line.size() > kLongestLine)
      fail<UnreadableFile>("line ", number, " is longer than ", kLongestLine >> 20, " MiB");
  }
  if (!line.empty() && !is_stopped) on_line(number, line);
}

}  // namespace hr::cli
