// A port that clients connect to.
#pragma once

#include <functional>
#include <string>

#include "serve/transport/connection.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/steady_timer.hpp>

namespace hr::serve {

/// The address that `host` names. Throws InputError.
boost::asio::ip::address resolve_host(boost::asio::io_context& loop, const std::string& host);

class Listener {
 public:
  /// Takes the port, or throws Error. `option` names it to the user.
  Listener(boost::asio::io_context& loop, const boost::asio::ip::address& address, int port,
           std::string_view option);

  /// Such as "127.0.0.1:8000", by which a client on this machine reaches it.
  const std::string& authority() const { return authority_; }

  /// `on_no_room` is called when the process has no descriptor left for a client.
  void start(std::function<void(Connection::Socket)> on_client, std::function<void()> on_no_room);
  void close();

 private:
  void accept_next();

  boost::asio::ip::tcp::acceptor acceptor_;
  boost::asio::steady_timer pause_;
  std::string authority_;
  std::function<void(Connection::Socket)> on_client_;
  std::function<void()> on_no_room_;
};

}  // namespace hr::serve
