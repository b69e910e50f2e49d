#include "serve/transport/listener.h"

#include <fcntl.h>

#include <algorithm>
#include <chrono>

#include "base/fail.h"

namespace hr::serve {

namespace ip = boost::asio::ip;

ip::address resolve_host(boost::asio::io_context& loop, const std::string& host) {
  const bool has_brackets = host.starts_with('[') && host.ends_with(']');
  const std::string name = has_brackets ? host.substr(1, host.size() - 2) : host;
  boost::system::error_code error;
  const auto found = ip::tcp::resolver(loop).resolve(name, "0", ip::tcp::resolver::numeric_service, error);
  if (name.empty() || error || found.empty())
    fail<InputError>("the host ", quote(host),
                     " is not known; give an address of this machine, such as 127.0.0.1");
  // Where a name has both kinds of address, more clients try this one.
  const auto older = std::find_if(found.begin(), found.end(),
                                  [](const auto& entry) { return entry.endpoint().address().is_v4(); });
  return (older != found.end() ? older : found.begin())->endpoint().address();
}

static std::string authority_of(ip::address address, int port) {
  if (address.is_unspecified())
    address = address.is_v4() ? ip::address(ip::address_v4::loopback()) : ip::address_v6::loopback();
  return address.is_v4() ? join(address.to_string(), ":", port) : join("[", address.to_string(), "]:", port);
}

Listener::Listener(boost::asio::io_context& loop, const ip::address& address, int port,
                   std::string_view option)
    : acceptor_(loop), pause_(loop) {
  try {
    acceptor_ = ip::tcp::acceptor(loop, {address, static_cast<uint16_t>(port)});
  } catch (const boost::system::system_error& error) {
    const bool is_taken = error.code() == boost::asio::error::address_in_use;
    fail<Error>("cannot listen on port ", port, " of ", address.to_string(), ": ", error.code().message(),
                is_taken ? join("; choose another ", option, ", or 0 for a free one") : "");
  }
  fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);
  authority_ = authority_of(address, acceptor_.local_endpoint().port());
}

void Listener::start(std::function<void(Connection::Socket)> on_client, std::function<void()> on_no_room) {
  on_client_ = std::move(on_client);
  on_no_room_ = std::move(on_no_room);
  accept_next();
}

void Listener::accept_next() {
  if (!acceptor_.is_open()) return;
  acceptor_.async_accept([this](boost::system::error_code error, Connection::Socket socket) {
    if (!acceptor_.is_open()) return;
    if (!error) {
      accept_next();
      return on_client_(std::move(socket));
    }
    on_no_room_();
    pause_.expires_after(std::chrono::milliseconds(5));
    pause_.async_wait([this](boost::system::error_code) { accept_next(); });
  });
}

void Listener::close() {
  if (!acceptor_.is_open()) return;
  // Otherwise the port would stay open in a forked child.
  shutdown(acceptor_.native_handle(), SHUT_RDWR);
  boost::system::error_code ignored;
  acceptor_.close(ignored);
  pause_.cancel();
}

}  // namespace hr::serve
