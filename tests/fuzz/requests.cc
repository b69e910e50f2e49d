// Requests to a server, through to their answers. No request may be the server's own fault.
#include <arpa/inet.h>

#include <algorithm>
#include <array>

#include "fuzz/targets.h"
#include "serve/models/repository.h"
#include "serve/offline_server.h"
#include "serve/transport/grpc_call.h"

namespace hr::fuzz {
namespace {

class FuzzedServer {
 public:
  static FuzzedServer& shared() {
    static auto& server = *new FuzzedServer;
    return server;
  }

  serve::Service& service() { return server_.service(); }
  template <class Condition>
  void run_until(const Condition& is_done) {
    server_.run_until(is_done);
  }

  void check_aftermath() {
    server_.run_until_no_request_is_left();
    const serve::Commons& commons = service().commons();
    if (commons.accepted != 0 || commons.budget.used != 0) report("a request has left something behind");
    check_ledger(commons.unrouted);
    for (const auto& endpoint : service().catalogue().all()) check_ledger(endpoint->ledger);
  }

 private:
  static void check_ledger(const serve::Ledger& ledger) {
    if (ledger.open != 0) report("a request is still counted as open");
    if (ledger.by_status.contains(serve::Status::kInternal)) report("a request got the status 500");
  }

  static FlowGraph flow_of(FunctionPp function) {
    return FlowGraph({FlowNode(std::move(function), {.name = "y"})(FlowData("x"))});
  }

  static LanguageModel talking_model() {
    const auto render = [](const std::string&, const std::string&) { return "ab"; };
    const std::filesystem::path folder = scratch() / "language";
    write_file(folder / "chat_template.jinja", "ab");
    return LanguageModel(folder, {.threads = 1, .context = 16, .tools = TextTools{render}});
  }

  FlowGraph echo_ = flow_of(FunctionPp([](const Message& x) { return x; }));
  FlowGraph embed_ = flow_of(FunctionPp([](const Message& x) {
    return Tensor::of<size_t>({x.as<std::string>().size(), 1});
  }));
  serve::OfflineServer server_{{serve::Entry{"dense", scratch() / "dense.onnx"}, serve::Entry{"echo", &echo_},
                                serve::Entry{"embed", &embed_}, serve::Entry{"chat", talking_model()}},
                               {.max_request_bytes = 1 << 20}};
};

// The bytes come in two pieces. Some clients leave without their answers, and some meet a stop.
void feed_session(decltype(serve::make_http_session) make_session, std::string_view bytes) {
  FuzzedServer& server = FuzzedServer::shared();
  serve::RecordingWire wire;
  std::unique_ptr<serve::Session> session = make_session(server.service(), wire);
  const size_t choice = std::hash<std::string_view>()(bytes);
  const size_t cut = (choice >> 8) % (bytes.size() + 1);
  for (const std::string_view piece : {bytes.substr(0, cut), bytes.substr(cut)}) {
    if (!wire.is_closed) session->receive(piece);
    if (choice % 4 != 0) server.run_until([&] { return !session->owes_answer(); });
  }
  if (choice % 3 == 0) session->fail_all(serve::client_too_slow());
  if (choice % 5 == 0) session->wind_down();
  server.service().commons().mailbox.run_all();
  session.reset();
  server.check_aftermath();
}

}  // namespace

void http_connection(std::string_view bytes) { feed_session(serve::make_http_session, bytes); }

void http2_connection(std::string_view bytes) { feed_session(serve::make_grpc_session, bytes); }

// JSON, a zero byte, the path, another, and any binary data.
void http_body(std::string_view bytes) {
  std::array<std::string_view, 2> fields;
  for (std::string_view& field : fields) {
    field = bytes.substr(0, bytes.find('\0'));
    bytes.remove_prefix(std::min(field.size() + 1, bytes.size()));
  }
  const auto& [json, path] = fields;
  FuzzedServer& server = FuzzedServer::shared();
  serve::Request head = {
      .method = "POST", .path = std::string(path), .host = "localhost", .json_length = join(json.size())};
  {
    serve::Arrival arrival(server.service(), std::move(head), [](const serve::Response&) {});
    arrival.add_body(join(json, bytes));
    arrival.finish();
  }
  server.check_aftermath();
}

// A ModelInferRequest, which the other methods can read too.
void grpc_message(std::string_view bytes) {
  FuzzedServer& server = FuzzedServer::shared();
  const uint32_t length = htonl(bytes.size());
  for (const char* method : {"ModelInfer", "ModelStreamInfer", "ModelConfig", "ModelStatistics"}) {
    serve::RecordingWire wire;
    serve::GrpcCall call(server.service(), wire, [] {});
    call.add_header(":method", "POST");
    call.add_header(":authority", "localhost");
    call.add_header(":path", join("/inference.GRPCInferenceService/", method));
    call.end_headers();
    call.add_data(join(std::string(1, '\0'),
                       std::string_view(reinterpret_cast<const char*>(&length), sizeof(length)), bytes));
    call.end_input();
    server.run_until([&] { return call.has_output(); });
  }
  server.check_aftermath();
}

void triton_config(std::string_view bytes) {
  const std::filesystem::path folder = scratch() / "versions";
  std::filesystem::create_directories(folder / "1");
  write_file(folder / "1/model.onnx", "");
  write_file(folder / "config.pbtxt", bytes);
  serve::read_versioned_model(folder);
}

}  // namespace hr::fuzz
