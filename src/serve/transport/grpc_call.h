// One gRPC call: the messages that come in on a stream of HTTP/2, and their answers in the same order.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "serve/transport/session.h"

namespace hr::serve {

class GrpcCall {
 public:
  /// What its trailers say.
  struct Outcome {
    int code = 0;
    /// Percent-encoded.
    std::string message = {};
  };

  /// `on_ready` is called when `read` may have more to give, but never from within a method here.
  GrpcCall(Service& service, Wire& wire, std::function<void()> on_ready);
  /// Abandons its requests.
  ~GrpcCall();
  GrpcCall(const GrpcCall&) = delete;
  GrpcCall& operator=(const GrpcCall&) = delete;

  void add_header(std::string_view name, std::string_view value);
  void end_headers();
  void add_data(std::string_view bytes);
  void end_input();
  /// The bytes that it has used since it was last asked. The client may send as many more.
  size_t take_used_bytes() { return std::exchange(used_bytes_, 0); }

  /// Whether `read` has bytes to give, or the call has its outcome.
  bool has_output() const;
  /// Gives how many bytes of its answers it has copied.
  size_t read(std::span<char> buffer);
  /// Once all that it will give has been read.
  std::optional<Outcome> outcome() const;

  bool owes_answer() const;
  /// Gives false if the call is stuck where not even an error could reach the client.
  bool check_time(Clock::time_point now);
  void fail_all(const Refusal& refusal);
  /// Takes no more messages.
  void wind_down();

 private:
  struct Message {
    explicit Message(Budget& budget) : charge(budget) {}

    /// Until it is answered.
    std::optional<Arrival> arrival;
    /// With its prefix.
    std::string answer;
    size_t sent = 0;
    /// In place of an answer.
    std::optional<Outcome> failure;
    /// Its failure is the whole call's.
    bool is_fatal = false;
    Charge charge;
  };

  bool is_stream() const { return head_.path.ends_with("/ModelStreamInfer"); }
  bool has_room_for_message() const;
  size_t split_messages(std::string_view bytes);
  void take_up_backlog();
  void add_message(std::optional<Refusal> refusal);
  void begin_message();
  void end_message();
  void fail_input(const Refusal& refusal);
  void stop_input();
  void keep_answer(Message& message, const Response& response);

  Service& service_;
  Wire& wire_;
  const std::function<void()> on_ready_;
  Request head_;
  size_t head_bytes_ = 0;
  bool has_head_ = false;

  /// What a stream has sent ahead of its answers, from `backlog_start_` on. Its window bounds that.
  std::string backlog_;
  size_t backlog_start_ = 0;
  Charge backlog_charge_;
  size_t used_bytes_ = 0;
  bool has_input_ended_ = false;

  /// The part of the next message's prefix that has come.
  std::string prefix_;
  /// Whether the last message is still coming in.
  bool is_in_message_ = false;
  uint32_t missing_bytes_ = 0;
  bool has_had_message_ = false;
  bool takes_input_ = true;
  /// Its end, after all messages.
  Outcome last_outcome_;
  std::deque<Message> messages_;
  Patience reading_, writing_;
};

}  // namespace hr::serve
