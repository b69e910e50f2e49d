#include <unistd.h>

#include <cstdio>
#include <future>

#include "base/fail.h"
#include "base/progress.h"
#include "cli/message_source.h"
#include "cli/values.h"
#include "flow/ports.h"

namespace hr::cli {
namespace {

Json value_json(const Message& value, const Host& host) {
  if (value.empty()) return nullptr;
  if (const std::optional<std::string> text = host.to_json ? host.to_json(value) : std::nullopt)
    return parse_json(*text);
  if (const auto* text = value.find<std::string>()) return *text;
  if (const auto* tensor = value.find<Tensor>()) return to_json(*tensor);
  const auto* parts = value.find<Messages>();
  if (parts == nullptr)
    fail<InputError>("a result holds ", value.payload()->type_name(),
                     ", which cannot be printed; end the pipeline with tensors or strings");
  Json list = Json::array();
  for (const Message& part : *parts) list.push_back(value_json(part, host));
  return list;
}

std::string result_line(const Result& result, bool as_json, const Host& host) {
  Json values = Json::array();
  for (const Message& value : result.error || result.skipped ? Messages() : result.values())
    values.push_back(value_json(value, host));
  if (!as_json) {
    std::string line = join(result.id, result.error ? "\t(failed)" : result.skipped ? "\t(skipped)" : "");
    for (const Json& value : values)
      line += "\t" + printable(value.is_string() ? value.get<std::string>() : to_text(value));
    return line + "\n";
  }
  Json json = {{"id", result.id}};
  if (result.ids != std::vector{result.id}) json["ids"] = result.ids;
  if (!result.path.empty()) json["path"] = result.path;
  if (result.error) json["error"] = result.error->what();
  if (result.skipped) json["skipped"] = true;
  if (!values.empty()) json["values"] = values;
  return to_text(json) + "\n";
}

}  // namespace

int run_flow(const Arguments& arguments, const Host& host, bool prints_results) {
  FlowGraph graph = FlowGraph::load(arguments.file, host.load_python, arguments.cache_dir, arguments.key);
  MessageSource source(arguments, flow::Access::runtime_of(graph).layout().inputs);
  graph.start();
  // On a thread of its own, so that results appear while a pipe is silent.
  std::future<void> feeder = std::async(std::launch::async, [&] {
    try {
      source.read_all([&](Messages values) { graph.feed(std::move(values)); });
    } catch (const std::exception&) {
      graph.close();
      throw;
    }
    graph.close();
  });

  int64_t failures = 0;
  try {
    Progress progress("messages");
    const bool shares_terminal = isatty(STDOUT_FILENO) != 0;
    while (const std::optional<Result> result = graph.fetch()) {
      if (shares_terminal || result->error) progress.hide();
      if (prints_results) print(result_line(*result, arguments.json, host));
      if (result->error)
        ++failures, std::fputs(join("headrace: ", printable(result->error->what()), "\n").c_str(), stderr);
      const std::optional<double> expected = source.expected_messages();
      progress.show(result->id,
                    expected ? std::optional(static_cast<double>(result->id) / *expected) : std::nullopt);
    }
  } catch (const std::exception&) {
    source.stop();
    graph.cancel();
    throw;
  }
  graph.join();
  feeder.get();
  if (failures > 0) fail<Error>(count_of(failures, "message"), " failed");
  return 0;
}

}  // namespace hr::cli
