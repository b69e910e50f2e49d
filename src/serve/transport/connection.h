// A client's socket, under its session. Only the loop uses it.
#pragma once

// Boost 1.81's Asio uses std::exchange without this.
#include <utility>

#include <boost/asio/ip/tcp.hpp>

#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "serve/transport/session.h"

namespace hr::serve {

class Connection final : public Wire, public std::enable_shared_from_this<Connection> {
 public:
  using Socket = boost::asio::ip::tcp::socket;

  Connection(Socket socket, Service& service, bool is_grpc);

  /// `on_closed` is called once, when it has let go of its socket and its requests.
  void start(std::function<void()> on_closed);
  void check_time(Clock::time_point now);
  void fail_all(const Refusal& refusal);
  /// Closes it once its client has all that it is owed.
  void wind_down();
  /// Closes it at once.
  void drop();
  /// The same, with a word to the client if that fits, to make room for another.
  void evict();

  /// Whether its client waits for an answer, or is getting one.
  bool is_busy() const { return !unsent_.empty() || session_->owes_answer(); }
  Clock::time_point last_active() const { return last_active_; }

  const std::string& peer() const override { return peer_; }
  void write(std::string bytes) override;
  bool is_congested() const override;
  void resume_reading() override;
  void close(bool may_get_more) override;
  void guard(const std::function<void()>& action) override;

 private:
  void on_read(boost::system::error_code error, size_t size);
  void send();
  void on_sent(boost::system::error_code error, size_t size);
  void end_output();
  bool has_peer_got_all();

  Socket socket_;
  Commons& commons_;
  const bool is_grpc_;
  std::string peer_;
  std::function<void()> on_closed_;
  /// Null once it is closed.
  std::unique_ptr<Session> session_;

  std::unique_ptr<char[]> input_;
  bool is_reading_ = false;
  /// The first is being sent, from `sent_` on.
  std::deque<std::string> unsent_;
  size_t sent_ = 0;
  size_t unsent_bytes_ = 0;
  Charge charge_;

  Patience writing_, lingering_;
  Clock::time_point last_active_ = Clock::now();
  bool has_been_used_ = false;
  bool is_closing_ = false;
  bool may_get_more_ = false;
  bool has_input_ended_ = false;
};

}  // namespace hr::serve
