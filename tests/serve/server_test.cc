// The server's races, for the sanitizers. tests/python/test_server_*.py try it with real clients.
#include <arpa/inet.h>
#include <sys/socket.h>

#include <atomic>
#include <random>
#include <thread>

#include "base/descriptor.h"
#include "base/numbers.h"
#include "formats/json.h"
#include "headrace/headrace.h"
#include "serve/offline_server.h"
#include "serve/transport/grpc_call.h"
#include "support.h"

namespace hr::serve {
namespace {

Model negating_model() {
  Graph graph;
  graph.output(graph.op("Neg", {graph.input("x", DType::kInt64, {"batch", "size"})}), "y");
  return Model(graph);
}

std::string inference_request(std::string_view model, int64_t value, int64_t size) {
  const Json input = {{"name", "x"},
                      {"datatype", "INT64"},
                      {"shape", Shape{1, size}},
                      {"data", std::vector<int64_t>(size, value)}};
  const std::string body = to_text({{"inputs", Json::array({input})}});
  return join("POST /v2/models/", model, "/infer HTTP/1.0\r\nContent-Length: ", body.size(), "\r\n\r\n",
              body);
}

// Empty if the server is gone, or the client does not stay for the answer.
std::string ask_server(uint16_t port, std::string_view request, bool stays) {
  const Descriptor client(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  if (connect(client.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) != 0) return "";
  send(client.get(), request.data(), request.size(), MSG_NOSIGNAL);
  std::string answer;
  char piece[4096];
  ssize_t size = 0;
  while (stays && (size = recv(client.get(), piece, sizeof(piece), 0)) > 0) answer.append(piece, size);
  return answer;
}

TEST(Server, GivesRightAnswersOrNoneWhileClientsLeaveAndItStops) {
  constexpr int kAnswersBeforeTheStop = 100;
  for (const bool cancels : {false, true}) {
    FlowGraph flow({FlowNode(negating_model(), {.replicas = 2})(FlowData("x"))});
    const std::unique_ptr<Server> server(
        hr_make_server({Entry{"model", negating_model()}, Entry{"flow", &flow}}, {.port = 0}, {}));
    server->start();
    const std::string url = server->url();
    const uint16_t port = parse_number<uint16_t>(url.substr(url.rfind(':') + 1)).value();

    std::atomic<int> answered = 0;
    std::atomic<bool> has_stopped = false;
    const auto call_until_stopped = [&](unsigned seed) {
      std::mt19937 random(seed);
      for (int64_t value = 1000 * seed; value < 1000 * (seed + 1) && !has_stopped; ++value) {
        // A large one is decoded and encoded on other threads.
        const int64_t size = random() % 8 == 0 ? 8000 : 2;
        const std::string request = inference_request(random() % 2 == 0 ? "model" : "flow", value, size);
        const std::string answer = ask_server(port, request, /*stays=*/random() % 8 != 0);
        if (answer.empty() || answer.starts_with("HTTP/1.1 503")) continue;
        EXPECT_THAT(answer, testing::EndsWith(join(",", -value, "]}]}")));
        ++answered;
      }
    };
    std::vector<std::jthread> clients;
    for (unsigned seed = 1; seed <= 6; ++seed) clients.emplace_back(call_until_stopped, seed);
    while (answered < kAnswersBeforeTheStop) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (cancels) server->cancel();
    server->stop();
    has_stopped = true;
  }
}

std::string grpc_frame(std::string_view message) {
  return join(std::string(4, '\0'), std::string(1, static_cast<char>(message.size())), message);
}

class GrpcCalls : public testing::Test {
 protected:
  void start(std::string_view method) {
    call_.emplace(server_.service(), wire_, [] {});
    call_->add_header(":method", "POST");
    call_->add_header(":authority", "localhost");
    call_->add_header(":path", join("/inference.GRPCInferenceService/", method));
    call_->end_headers();
  }

  GrpcCall::Outcome outcome() {
    server_.run_until([&] { return call_->outcome().has_value(); });
    return *call_->outcome();
  }

  OfflineServer server_{{Entry{"model", negating_model()}}, {}};
  RecordingWire wire_;
  std::optional<GrpcCall> call_;
};

TEST_F(GrpcCalls, AMessageThatStallsTimesOut) {
  constexpr int kDeadlineExceeded = 4;
  for (const size_t sent : {0, 3, 7}) {
    start("ModelInfer");
    call_->add_data(grpc_frame("\x0A\x05model").substr(0, sent));
    EXPECT_TRUE(call_->check_time(Clock::now() + std::chrono::seconds(19)));
    EXPECT_FALSE(call_->has_output());
    EXPECT_TRUE(call_->check_time(Clock::now() + std::chrono::seconds(21)));
    EXPECT_EQ(outcome().code, kDeadlineExceeded);
  }
}

TEST_F(GrpcCalls, AStreamThatIsNotReadIsHeldBackAndThenGivenUp) {
  const std::string frame = grpc_frame("");
  start("ModelStreamInfer");
  EXPECT_TRUE(call_->check_time(Clock::now() + std::chrono::hours(1)));
  for (int64_t i = 0; i < kMaxStreamedRequests + 3; ++i) call_->add_data(frame);
  call_->end_input();
  server_.run_until_no_request_is_left();
  EXPECT_EQ(call_->take_used_bytes(), kMaxStreamedRequests * frame.size());
  EXPECT_FALSE(call_->check_time(Clock::now() + std::chrono::seconds(21)));

  std::vector<char> answers(1 << 20);
  const size_t first_bytes = call_->read(answers);
  EXPECT_EQ(call_->take_used_bytes(), 3 * frame.size());
  server_.run_until_no_request_is_left();
  EXPECT_EQ(call_->read(answers), first_bytes / kMaxStreamedRequests * 3);
  EXPECT_EQ(outcome().code, 0);
}

}  // namespace
}  // namespace hr::serve
