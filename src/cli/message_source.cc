#include "cli/message_source.h"

#include <unistd.h>

#include <filesystem>
#include <utility>

#include "base/fail.h"
#include "base/file.h"
#include "cli/describing.h"
#include "cli/line_reader.h"
#include "cli/values.h"

namespace hr::cli {

static std::string path_to_open(const std::string& path) { return path == "-" ? "/dev/stdin" : path; }

static std::string name_of_source(const std::string& path) {
  return path == "-" ? "standard input" : quote(path);
}

// Nothing for a pipe.
static std::optional<uint64_t> size_of_source(const std::string& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path_to_open(path), error);
  return error ? std::nullopt : std::optional<uint64_t>(size);
}

static std::string_view without_byte_order_mark(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    fail<UnreadableFile>("it is UTF-16; save it as UTF-8");
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

static void check_has_no_nul(std::string_view text) {
  if (text.find('\0') != std::string_view::npos)
    fail<UnreadableFile>("it has a NUL byte, so it is not UTF-8 text; convert it, or use --as path");
}

static std::string checked_text(std::string_view text) {
  check_has_no_nul(text);
  if (!is_utf8(text)) fail<UnreadableFile>("it is not UTF-8 text; convert it, or use --as path");
  return std::string(text);
}

bool is_json_lines_name(const std::string& path) {
  return has_extension(path, ".jsonl") || has_extension(path, ".ndjson");
}

void check_readable(const std::string& path) {
  if (access(path.c_str(), R_OK) != 0) fail_on_file("open", path);
}

MessageSource::MessageSource(std::vector<std::string> paths, std::string read_as,
                             std::vector<std::string> input_names)
    : paths_(std::move(paths)), input_names_(std::move(input_names)), read_as_(std::move(read_as)) {
  if (paths_.empty()) paths_ = {"-"};
  for (const std::string& path : paths_) {
    if (path != "-") check_readable(path);
    if (input_names_.size() > 1 && format_of(path) != "arrays" && format_of(path) != "json") {
      fail<InputError>(name_of_source(path), ": the pipeline has inputs ", quote_all(input_names_),
                       ", so it needs .npz files, or lines of JSON with --as json");
    }
    const std::optional<uint64_t> size = size_of_source(path);
    total_bytes_ = total_bytes_ && size ? std::optional(*total_bytes_ + *size) : std::nullopt;
  }
}

std::optional<double> MessageSource::expected_messages() const {
  if (!total_bytes_ || bytes_read_ == 0) return std::nullopt;
  return static_cast<double>(messages_) * static_cast<double>(*total_bytes_) /
         static_cast<double>(bytes_read_);
}

Messages MessageSource::from_json(std::string_view line) const {
  const auto to_message = [](const Json& value) {
    if (value.is_object()) return Message::of(map_from_json(value, DType::kString));
    return value.is_string() ? Message(value.get<std::string>()) : Message(tensor_from_json(value));
  };
  const bool opens_indented_document = line == "[" || line == "{";
  if (opens_indented_document)
    fail<InputError>("its JSON goes on past the line's end; put each message on one line, as jq -c does");
  const Json json = parse_json(checked_text(line));
  if (!json.is_object() && input_names_.size() == 1) return {to_message(json)};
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
      values.push_back(to_message(*found));
    } catch (const InputError&) {
      rethrow_at(quote(name));
    }
  }
  return values;
}

Messages MessageSource::from_arrays(const std::string& path) const {
  const NamedTensors arrays = read_inputs({path_to_open(path)}, input_names_);
  Messages values;
  for (const std::string& name : input_names_) {
    if (arrays.contains(name)) values.emplace_back(arrays.at(name));
  }
  if (values.size() != input_names_.size() || arrays.size() != values.size())
    fail<InputError>("its arrays must be named ", quote_all(input_names_));
  return values;
}

Messages MessageSource::from_file(const std::string& path) {
  bytes_read_ += size_of_source(path).value_or(0);
  if (format_of(path) == "arrays") return from_arrays(path);
  if (format_of(path) == "path") return {path};
  if (is_folder(path))
    fail<UnreadableFile>("it is a folder; name its files, or pipe their paths from find and give --as path");
  const FileBytes file(path_to_open(path));
  std::string text = checked_text(without_byte_order_mark(file.bytes()));
  file.check_read_whole();
  return {std::move(text)};
}

std::string MessageSource::format_of(const std::string& path) const {
  if (!read_as_.empty()) return read_as_;
  if (has_extension(path, ".npy") || has_extension(path, ".npz")) return "arrays";
  return is_json_lines_name(path) ? "json" : "lines";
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
  sink.on_message(std::move(*values), place);
}

Messages MessageSource::from_line(const std::string& format, std::string_view line) const {
  if (format == "json") return from_json(line);
  if (format == "lines") return {checked_text(line)};
  if (line.find('\0') != std::string_view::npos)
    fail<UnreadableFile>("it has a NUL byte; put each path on a line, as find does without -print0");
  return {std::string(line)};
}

void MessageSource::read_line_messages(const std::string& path, const Sink& sink) {
  const std::string format = format_of(path);
  const std::string name = name_of_source(path);
  try {
    read_lines(path, is_stopped_, [&](int64_t number, std::string_view line) {
      bytes_read_ += line.size() + 1;
      if (number == 1) line = without_byte_order_mark(line);
      // Any file is taken for lines by default, and some lines of a binary one would pass for messages.
      if (number == 1 && (format == "lines" || (format == "json" && !is_utf8(line)))) check_has_no_nul(line);
      if (format != "lines" && line.find_first_not_of(" \t") == std::string_view::npos) return;
      const auto parse = [&] { return from_line(format, line); };
      deliver(join(name, ": line ", number), parse, sink);
    });
  } catch (const UnreadableFile& error) {
    sink.on_unreadable(join(name, ": ", error.what()));
  }
}

void MessageSource::read_all(const Sink& sink) {
  for (const std::string& path : paths_) {
    if (is_stopped_) return;
    const std::string format = format_of(path);
    const bool has_lines = format == "lines" || format == "json" || (format == "path" && path == "-");
    if (has_lines && !is_folder(path)) {
      read_line_messages(path, sink);
    } else {
      const auto parse = [&] { return from_file(path); };
      deliver(name_of_source(path), parse, sink);
    }
  }
}

}  // namespace hr::cli
