#include "cli/message_source.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <utility>

#include "base/fail.h"
#include "base/file.h"
#include "cli/values.h"

namespace hr::cli {

static constexpr size_t kLongestLine = size_t{256} << 20;

// The rest of a file cannot be read as lines. Unlike an error of the flow's, this does not end the run.
class UnreadableFile : public InputError {
 public:
  using InputError::InputError;
};

static std::string device_for(const std::string& path) { return path == "-" ? "/dev/stdin" : path; }

static std::string name_of_source(const std::string& path) {
  return path == "-" ? "standard input" : quote(path);
}

static std::string_view without_mark(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    fail<UnreadableFile>("it is UTF-16; save it as UTF-8");
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

static std::string checked_text(std::string_view text) {
  if (text.find('\0') != std::string_view::npos || !is_utf8(text))
    fail<UnreadableFile>("it is not UTF-8 text; convert it, or use --as path");
  return std::string(text);
}

MessageSource::MessageSource(const Arguments& arguments, std::vector<std::string> input_names)
    : paths_(arguments.inputs), input_names_(std::move(input_names)), read_as_(arguments.read_as) {
  if (paths_.empty()) paths_ = {"-"};
  for (const std::string& path : paths_) {
    if (path != "-" && access(path.c_str(), R_OK) != 0) fail_on_file("open", path);
    if (input_names_.size() > 1 && kind_of(path) != "arrays" && kind_of(path) != "json") {
      fail<InputError>(name_of_source(path), ": the pipeline has inputs ", quote_all(input_names_),
                       ", so it needs .npz files, or lines of JSON with --as json");
    }
    std::error_code error;
    const uintmax_t size = std::filesystem::file_size(device_for(path), error);
    total_bytes_ = total_bytes_ && !error ? std::optional(*total_bytes_ + size) : std::nullopt;
  }
}

std::optional<double> MessageSource::expected_messages() const {
  if (!total_bytes_ || bytes_read_ == 0) return std::nullopt;
  return static_cast<double>(messages_) * static_cast<double>(*total_bytes_) /
         static_cast<double>(bytes_read_);
}

// With poll, so that `stop` is noticed while a pipe is silent.
void MessageSource::read_lines(const std::string& path,
                               const std::function<void(int64_t, std::string_view)>& on_line) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
      path == "-" ? nullptr : std::fopen(path.c_str(), "rbe"), std::fclose);
  if (path != "-" && !file) fail<UnreadableFile>(std::generic_category().message(errno));
  pollfd wanted = {file ? fileno(file.get()) : STDIN_FILENO, POLLIN, 0};
  std::string pending;
  int64_t number = 0;
  const auto end_line = [&] {
    bytes_read_ += pending.size() + 1;
    ++number;
    on_line(number, number == 1 ? without_mark(pending) : std::string_view(pending));
    pending.clear();
  };
  for (char block[1 << 16], previous = 0; !is_stopped_;) {
    if (poll(&wanted, 1, /*timeout=*/100) <= 0) continue;
    const ssize_t count = read(wanted.fd, block, sizeof(block));
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (count < 0) fail<UnreadableFile>(std::generic_category().message(errno));
    if (count == 0) break;
    for (const char letter : std::string_view(block, count)) {
      if (letter != '\n' && letter != '\r') pending += letter;
      if (letter == '\r' || (letter == '\n' && previous != '\r')) end_line();
      previous = letter;
    }
    if (pending.size() > kLongestLine)
      fail<UnreadableFile>("line ", number + 1, " is longer than ", kLongestLine >> 20, " MiB");
  }
  if (!pending.empty() && !is_stopped_) end_line();
}

Messages MessageSource::from_json(std::string_view line) const {
  const auto convert = [](const Json& value) {
    return value.is_string() ? Message(value.get<std::string>()) : Message(tensor_from_json(value));
  };
  const Json json = parse_json(checked_text(line));
  if (!json.is_object() && input_names_.size() == 1) return {convert(json)};
  if (!json.is_object()) fail<InputError>("expected an object with the keys ", quote_all(input_names_));
  Messages values;
  for (const std::string& name : input_names_) {
    const auto found = json.find(name);
    if (found == json.end()) {
      std::vector<std::string> keys;
      for (const auto& item : json.items()) keys.push_back(item.key());
      fail<InputError>("it has no ", quote(name), keys.empty() ? "" : ", only ", quote_all(keys));
    }
    try {
      values.push_back(convert(*found));
    } catch (const InputError&) {
      rethrow_at(quote(name));
    }
  }
  return values;
}

Messages MessageSource::from_arrays(const std::string& path) const {
  const NamedTensors arrays = read_inputs({device_for(path)}, input_names_);
  Messages values;
  for (const std::string& name : input_names_) {
    if (arrays.contains(name)) values.emplace_back(arrays.at(name));
  }
  if (values.size() != input_names_.size() || arrays.size() != values.size())
    fail<InputError>("its arrays must be named ", quote_all(input_names_));
  return values;
}

Messages MessageSource::from_file(const std::string& path) {
  std::error_code error;
  if (const uintmax_t size = std::filesystem::file_size(device_for(path), error); !error) bytes_read_ += size;
  if (kind_of(path) == "arrays") return from_arrays(path);
  if (kind_of(path) == "path") return {path};
  const FileBytes file(device_for(path));
  std::string text = checked_text(without_mark(file.bytes()));
  file.check_read_whole();
  return {std::move(text)};
}

std::string MessageSource::kind_of(const std::string& path) const {
  if (!read_as_.empty()) return read_as_;
  if (has_extension(path, ".npy") || has_extension(path, ".npz")) return "arrays";
  return has_extension(path, ".jsonl") || has_extension(path, ".ndjson") ? "json" : "lines";
}

void MessageSource::deliver(const std::string& place, const Parser& parse, const Sink& sink) {
  std::optional<Messages> values;
  try {
    values = parse();
  } catch (const Error& error) {
    const std::string problem = error.what();
    sink.on_unreadable(problem.starts_with(place) ? problem : join(place, ": ", problem));
  }
  if (!values) return;
  ++messages_;
  sink.on_message(std::move(*values));
}

void MessageSource::read_line_messages(const std::string& path, const Sink& sink) {
  const bool is_json = kind_of(path) == "json";
  const std::string name = name_of_source(path);
  try {
    read_lines(path, [&](int64_t number, std::string_view line) {
      // Any file is taken for lines by default, and some lines of a binary one would pass for messages.
      if (!is_json && number == 1 && line.find('\0') != std::string_view::npos) checked_text(line);
      if (is_json && line.find_first_not_of(" \t") == std::string_view::npos) return;
      const auto parse = [&] { return is_json ? from_json(line) : Messages{checked_text(line)}; };
      deliver(join(name, ": line ", number), parse, sink);
    });
  } catch (const UnreadableFile& error) {
    sink.on_unreadable(join(name, ": ", error.what()));
  }
}

void MessageSource::read_all(const Sink& sink) {
  for (const std::string& path : paths_) {
    if (is_stopped_) return;
    if (kind_of(path) == "lines" || kind_of(path) == "json") {
      read_line_messages(path, sink);
    } else {
      deliver(
          name_of_source(path), [&] { return from_file(path); }, sink);
    }
  }
}

}  // namespace hr::cli
