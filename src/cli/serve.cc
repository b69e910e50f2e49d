// `headrace serve`.
#include <semaphore.h>

#include <csignal>
#include <filesystem>

#include "base/fail.h"
#include "cli/commands.h"
#include "serve/server.h"

namespace hr::cli {
namespace {

// From its construction on, SIGTERM and Ctrl-C ask for a stop. A second Ctrl-C ends the process.
class StopSignals {
 public:
  StopSignals() {
    sem_init(&has_come_, /*pshared=*/0, /*value=*/0);
    std::signal(SIGTERM, handle);
    std::signal(SIGINT, handle);
    // The reader of the log may leave.
    std::signal(SIGPIPE, SIG_IGN);
  }

  void wait() const {
    while (sem_wait(&has_come_) != 0) {
    }
  }

 private:
  static void handle(int) {
    std::signal(SIGINT, SIG_DFL);
    sem_post(&has_come_);
  }

  static inline sem_t has_come_;
};

// PATH, or NAME=PATH.
serve::Entry entry_of(const std::string& argument) {
  const size_t equals = argument.find('=');
  std::error_code unreadable;
  if (equals == std::string::npos || std::filesystem::exists(argument, unreadable)) return {"", argument};
  return {argument.substr(0, equals), argument.substr(equals + 1)};
}

serve::Settings settings_of(const Arguments& arguments) {
  serve::Settings settings = arguments.serving;
  settings.model = arguments.model_options();
  settings.context = arguments.language.context;
  settings.weights = arguments.language.weights;
  if (!arguments.max_size.empty())
    settings.max_request_bytes = parse_size(arguments.max_size, "--max-request-size");
  return settings;
}

}  // namespace

int serve_models(const Arguments& arguments, const Host& host) {
  std::vector<serve::Entry> entries;
  for (const std::string& argument : arguments.inputs) entries.push_back(entry_of(argument));
  print_note(join("Opening ", quote_all(arguments.inputs), "\n"));
  const std::unique_ptr<serve::Server> server = serve::make_server(entries, settings_of(arguments), host);

  const StopSignals signals;
  server->start();
  for (const std::string& line : server->summary()) print_note(line + "\n");
  const std::optional<std::string> grpc_address = server->grpc_address();
  print(join(server->url(), "\n", grpc_address ? *grpc_address + "\n" : ""));
  signals.wait();
  server->stop();
  return 0;
}

}  // namespace hr::cli
