// The server, as the command and the Python package see it. All that is in the folders here is a library of
// its own.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "headrace/flow.h"
#include "headrace/language_model.h"
#include "headrace/model.h"
#include "serve/host.h"

namespace hr::serve {

/// Something to serve.
struct Entry {
  /// A path can do without one. The models of a repository keep their own.
  std::string name;
  /// A flow must outlive the server's `stop`.
  std::variant<std::filesystem::path, Model, FlowGraph*, LanguageModel> source;
};

struct Settings {
  std::string host = "127.0.0.1";
  int port = 8000;
  std::optional<int> grpc_port = {};
  /// By default, HEADRACE_API_KEY.
  std::optional<std::string> api_key = {};
  /// Further names that a Host or Origin header may have.
  std::vector<std::string> allowed_hosts = {};
  int64_t max_request_bytes = 64 << 20;
  /// The most requests that one model has open.
  int64_t max_queue = 256;
  /// The seconds for which a client may stall in the middle of a request or its answer.
  double client_timeout = 20;

  /// For what is opened from a path.
  ModelOptions model = {};
  std::optional<int64_t> context = {};
  std::string weights = {};
};

/// Any thread may call any method.
class Server {
 public:
  /// Cancels, and stops.
  virtual ~Server() = default;

  virtual std::string url() const = 0;
  virtual std::optional<std::string> grpc_address() const = 0;
  /// A line for each model, for people.
  virtual std::vector<std::string> summary() const = 0;

  /// Until then, clients wait.
  virtual void start() = 0;
  /// Refuses new work, answers all that was accepted, and lets go of the ports and the models. It can be
  /// interrupted, and called again.
  virtual void stop() = 0;
  /// Fails all that is still open, so that `stop` is quick.
  virtual void cancel() = 0;
};

/// Takes the ports, and opens the models.
HR_API std::unique_ptr<Server> make_server(const std::vector<Entry>& entries, const Settings& settings,
                                           const Host& host);

/// The same, as the one function of the server's library. The caller owns the result.
extern "C" HR_API Server* hr_make_server(const std::vector<Entry>& entries, const Settings& settings,
                                         const Host& host);

}  // namespace hr::serve
