// `headrace run` for a pipeline.
#include <future>

#include "cli/message_source.h"
#include "cli/result_printer.h"
#include "flow/layout/layout.h"

namespace hr::cli {

// Closes the flow at the end, and on a failure too, so that fetching comes to an end.
static void feed_all(FlowGraph& graph, MessageSource& source, ResultPrinter& printer, bool are_paths) {
  int64_t fed = 0;
  const auto feed = [&](Messages values, const std::string& /*place*/) {
    if (are_paths) printer.add_path(values[0].as<std::string>());
    fed = graph.feed(std::move(values));
  };
  try {
    source.read_all({.on_message = feed, .on_unreadable = [&](const std::string& problem) {
                       printer.add_unreadable(fed, problem);
                     }});
  } catch (const std::exception&) {
    graph.close();
    throw;
  }
  graph.close();
}

int run_flow(const Arguments& arguments, const Host& host, bool prints_results) {
  FlowGraph graph = FlowGraph::load(arguments.file, host.load_python, arguments.cache_dir, arguments.key);
  MessageSource source(arguments.inputs, arguments.read_as, flow::layout_of(graph).inputs);
  graph.start();
  ResultPrinter printer(host, arguments.json, prints_results);
  // On a thread of its own, so that results appear while a pipe is silent.
  std::future<void> feeder =
      std::async(std::launch::async, [&] { feed_all(graph, source, printer, arguments.read_as == "path"); });

  try {
    while (const std::optional<Result> result = graph.fetch())
      printer.add(*result, source.expected_messages());
  } catch (const std::exception&) {
    source.stop();
    graph.cancel();
    throw;
  }
  graph.join();
  feeder.get();
  printer.finish();
  return 0;
}

}  // namespace hr::cli
