// The server's one thread of network work, with its ports and its connections.
#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "serve/transport/listener.h"

namespace hr::serve {

class EventLoop {
 public:
  EventLoop(const std::vector<Entry>& entries, const Settings& settings, const Host& host);

  const Listener& http() const { return http_; }
  const std::optional<Listener>& grpc() const { return grpc_; }
  const Catalogue& catalogue() const { return service_.catalogue(); }

  /// Returns after a stop, once no request is left anywhere.
  void run();

  // Any thread may call these two.

  void ask_to_stop();
  /// Also stops.
  void ask_to_cancel();

 private:
  void add_connection(Connection::Socket socket, bool is_grpc);
  void make_room();
  void schedule_check();
  void check();
  void begin_stop();
  /// A copy, since a connection may leave the list at any call.
  std::vector<std::shared_ptr<Connection>> connections() const {
    return {connections_.begin(), connections_.end()};
  }

  boost::asio::io_context context_{/*concurrency_hint=*/1};
  const boost::asio::ip::address address_;
  // The ports come before the models, which may take long to open.
  Listener http_;
  std::optional<Listener> grpc_;
  Service service_;

  const size_t max_connections_;
  std::list<std::shared_ptr<Connection>> connections_;
  boost::asio::steady_timer timer_{context_};
  bool is_check_due_ = false;
  bool has_closed_ports_ = false;
  /// After this, clients that have not read their errors are dropped.
  Clock::time_point cancel_deadline_ = Clock::time_point::max();
};

}  // namespace hr::serve
