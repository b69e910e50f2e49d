#include "cli/message_source.h"

#include <poll.h>
#include <unistd.h>

#include <cstdio>
#include <utility>

#include "base/fail.h"
#include "base/file.h"
#include "cli/values.h"

namespace hr::cli {

static constexpr size_t kLongestLine = size_t{256} << 20;

static std::string device_for(const std::string& path) { return path == "-" ? "/dev/stdin" : path; }

static std::string_view without_mark(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    fail<InputError>("it is UTF-16; save it as UTF-8");
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

static std::string checked_text(std::string_view text) {
  if (text.find('\0') != std::string_view::npos || !is_utf8(text))
    fail<InputError>("it is not UTF-8 text; convert it, or use --as path");
  return std::string(text);
}

MessageSource::MessageSource(const Arguments& arguments, std::vector<std::string> input_names)
    : paths_(arguments.inputs), input_names_(std::move(input_names)), read_as_(arguments.read_as) {
  if (paths_.empty()) paths_ = {"-"};
  for (const std::string& path : paths_) {
    if (path != "-" && access(path.c_str(), R_OK) != 0) fail_on_file("open", path);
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
                               const std::function<void(std::string_view)>& on_line) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
      path == "-" ? nullptr : std::fopen(path.c_str(), "rbe"), std::fclose);
  if (path != "-" && !file) fail_on_file("open", path);
  pollfd wanted = {file ? fileno(file.get()) : STDIN_FILENO, POLLIN, 0};
  std::string pending;
  int64_t number = 0;
  const auto deliver = [&](std::string_view line) {
    bytes_read_ += line.size() + 1;
    try {
      on_line(++number == 1 ? without_mark(line) : line);
    } catch (const InputError&) {
      rethrow_at(join("line ", number));
    }
  };
  for (char block[1 << 16], previous = 0; !is_stopped_;) {
    if (poll(&wanted, 1, /*timeout=*/100) <= 0) continue;
    const ssize_t count = read(wanted.fd, block, sizeof(block));
    if (count < 0) fail_on_file("read", path);
    if (count == 0) break;
    for (const char letter : std::string_view(block, count)) {
      if (letter != '\n' && letter != '\r') pending += letter;
      if (letter == '\r' || (letter == '\n' && previous != '\r')) deliver(std::exchange(pending, {}));
      previous = letter;
    }
    if (pending.size() > kLongestLine)
      fail<InputError>("line ", number + 1, " is longer than ", kLongestLine >> 20, " MiB");
  }
  if (!pending.empty() && !is_stopped_) deliver(pending);
}

Messages MessageSource::from_json(std::string_view line) const {
  const auto convert = [](const Json& value) {
    return value.is_string() ? Message(value.get<std::string>()) : Message(tensor_from_json(value));
  };
  const Json json = parse_json(line);
  if (!json.is_object() && input_names_.size() == 1) return {convert(json)};
  const JsonObject object(json, input_names_);
  Messages values;
  for (const std::string& name : input_names_) {
    if (object.find(name) == nullptr) fail<InputError>("it has no ", quote(name));
    values.push_back(convert(*object.find(name)));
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

void MessageSource::read_file(const std::string& path, const Sink& sink) {
  const bool has_arrays = has_extension(path, ".npy") || has_extension(path, ".npz");
  const std::string kind = !read_as_.empty()               ? read_as_
                           : has_arrays                    ? "arrays"
                           : has_extension(path, ".jsonl") ? "json"
                                                           : "lines";
  if (input_names_.size() > 1 && kind != "arrays" && kind != "json") {
    fail<InputError>("the pipeline has inputs ", quote_all(input_names_),
                     ", so it needs .npz files, or lines of JSON with --as json");
  }
  if (kind == "lines") return read_lines(path, [&](std::string_view line) { sink({checked_text(line)}); });
  if (kind == "json") {
    return read_lines(path, [&](std::string_view line) {
      if (line.find_first_not_of(" \t") != std::string_view::npos) sink(from_json(line));
    });
  }
  std::error_code error;
  if (const uintmax_t size = std::filesystem::file_size(device_for(path), error); !error) bytes_read_ += size;
  sink(kind == "arrays"
           ? from_arrays(path)
           : Messages{kind == "path" ? path
                                     : checked_text(without_mark(FileBytes(device_for(path)).bytes()))});
}

void MessageSource::read_all(const Sink& sink) {
  for (const std::string& path : paths_) {
    try {
      read_file(path, [&](Messages values) {
        ++messages_;
        sink(std::move(values));
      });
    } catch (const InputError& error) {
      const std::string name = path == "-" ? "standard input" : quote(path);
      if (std::string_view(error.what()).starts_with(name)) throw;
      rethrow_at(name);
    }
  }
}

}  // namespace hr::cli
