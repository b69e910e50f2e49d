#include "cli/result_printer.h"

#include <unistd.h>

#include <algorithm>

#include "base/fail.h"
#include "cli/describing.h"

namespace hr::cli {
namespace {

Json value_json(const Message& value, const Host& host) {
  if (value.empty()) return nullptr;
  if (host.to_json) {
    if (const std::optional<std::string> text = host.to_json(value)) return parse_json(*text);
  }
  if (const auto* text = value.find<std::string>()) return *text;
  if (const auto* tensor = value.find<Tensor>()) return to_json(*tensor);
  if (const auto* map = value.find<Map>()) return to_json(*map);
  const auto* parts = value.find<Messages>();
  if (parts == nullptr)
    fail<InputError>("a result holds ", value.payload()->type_name(),
                     ", which cannot be printed; end the pipeline with tensors or strings");
  Json list = Json::array();
  for (const Message& part : *parts) list.push_back(value_json(part, host));
  return list;
}

std::string as_columns(const Json& result) {
  std::string line = to_text(result["id"]);
  if (result.contains("error")) return line + "\t(failed)";
  if (result.contains("skipped")) return line + "\t(skipped)";
  if (!result.contains("values")) return line;
  for (const Json& value : result["values"]) line += "\t" + printable(plain_text_of(value));
  return line;
}

}  // namespace

std::string place_of_failure(const NodeError& error, const Host& host) {
  const std::string place = host.locate_error ? host.locate_error(error.cause()) : "";
  return place.empty() ? "" : join(" (at ", place, ")");
}

ResultPrinter::ResultPrinter(const Host& host, bool as_json, bool prints_results)
    : host_(host),
      as_json_(as_json),
      prints_results_(prints_results),
      prints_to_terminal_(isatty(STDOUT_FILENO) != 0),
      progress_("messages") {}

int64_t ResultPrinter::printed_id(int64_t flow_id) const {
  const int64_t unreadable_before =
      std::ranges::lower_bound(unreadable_positions_, flow_id) - unreadable_positions_.begin();
  return flow_id + unreadable_before;
}

void ResultPrinter::print_line(const Json& result) {
  if (!prints_results_) return;
  if (prints_to_terminal_) progress_.hide();
  print((as_json_ ? to_text(result) : as_columns(result)) + "\n");
}

void ResultPrinter::report_failure(const std::string& problem) {
  if (failures_ == 0) first_problem_ = problem;
  ++failures_;
  progress_.hide();
  print_note(join("headrace: ", printable(problem), "\n"));
}

void ResultPrinter::print_unreadable_up_to(int64_t fed) {
  while (!unprinted_.empty() && unprinted_.front().fed <= fed) {
    print_line({{"id", unprinted_.front().printed_id}, {"error", unprinted_.front().problem}});
    unprinted_.pop_front();
  }
}

void ResultPrinter::add(const Result& result, std::optional<double> expected_messages) {
  // Before the lock, since this may wait for an interpreter.
  Json values = Json::array();
  if (prints_results_ && !result.error && !result.skipped) {
    for (const Message& value : result.values()) values.push_back(value_json(value, host_));
  }
  const std::string place = result.error ? place_of_failure(*result.error, host_) : "";
  const std::lock_guard lock(mutex_);
  print_unreadable_up_to(result.id - 1);
  Json line = {{"id", printed_id(result.id)}};
  paths_.erase(paths_.begin(), paths_.lower_bound(result.id));
  if (paths_.contains(result.id)) line["file"] = paths_.at(result.id);
  if (result.ids != std::vector{result.id}) {
    for (const int64_t id : result.ids) line["ids"].push_back(printed_id(id));
  }
  if (!result.path.empty()) line["path"] = result.path;
  if (const std::optional<NodeError>& error = result.error)
    line["error"] = NodeError(error->node(), printed_id(error->id()), error->cause()).what() + place;
  if (result.skipped) line["skipped"] = true;
  if (!values.empty()) line["values"] = std::move(values);
  print_line(line);
  if (result.error) report_failure(line["error"]);

  // More parts of the same message may follow.
  last_finished_id_ = result.path.empty() ? result.id : result.id - 1;
  print_unreadable_up_to(last_finished_id_);
  const auto done = static_cast<double>(result.id);
  progress_.show(result.id, expected_messages ? std::optional(done / *expected_messages) : std::nullopt);
}

void ResultPrinter::add_unreadable(int64_t fed, const std::string& problem) {
  const std::lock_guard lock(mutex_);
  report_failure(problem);
  unreadable_positions_.push_back(fed);
  unprinted_.push_back({fed, fed + std::ssize(unreadable_positions_), problem});
  print_unreadable_up_to(last_finished_id_);
}

void ResultPrinter::add_path(const std::string& path) {
  const std::lock_guard lock(mutex_);
  ++paths_added_;
  paths_[paths_added_] = path;
}

void ResultPrinter::finish() {
  const std::lock_guard lock(mutex_);
  print_unreadable_up_to(INT64_MAX);
  progress_.hide();
  if (failures_ > 0)
    fail<Error>(count_of(failures_, "message"), " failed. The first: ", printable(first_problem_));
}

}  // namespace hr::cli
