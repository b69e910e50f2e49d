#include "serve/transport/event_loop.h"

#include <sys/resource.h>

#include <boost/asio/post.hpp>

#include <algorithm>
#include <chrono>

#include "base/thread_pool.h"

namespace hr::serve {
namespace {

// The rest of the process needs descriptors too.
size_t connection_limit() {
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  return std::min<rlim_t>(kMaxConnections, files.rlim_cur - files.rlim_cur / 8);
}

// Nothing may listen on a wide address before it is known that there is a key.
boost::asio::ip::address checked_address(boost::asio::io_context& context, const Settings& settings) {
  boost::asio::ip::address address = resolve_host(context, settings.host);
  Access::expect_key_if_wide(settings, address.is_loopback());
  return address;
}

std::optional<Listener> grpc_listener(boost::asio::io_context& context,
                                      const boost::asio::ip::address& address, const Settings& settings) {
  if (!settings.grpc_port) return std::nullopt;
  return std::optional<Listener>(std::in_place, context, address, *settings.grpc_port, "gRPC port");
}

}  // namespace

EventLoop::EventLoop(const std::vector<Entry>& entries, const Settings& settings, const Host& host)
    : address_(checked_address(context_, settings)),
      http_(context_, address_, settings.port, "port"),
      grpc_(grpc_listener(context_, address_, settings)),
      service_(entries, settings, host, address_.is_loopback(),
               [this] { boost::asio::post(context_, [this] { service_.commons().mailbox.run_all(); }); }),
      max_connections_(connection_limit()) {}

void EventLoop::run() {
  const auto listen = [this](Listener& listener, bool is_grpc) {
    listener.start([this, is_grpc](Connection::Socket socket) { add_connection(std::move(socket), is_grpc); },
                   [this] { make_room(); });
  };
  listen(http_, /*is_grpc=*/false);
  if (grpc_) listen(*grpc_, /*is_grpc=*/true);
  while (!context_.stopped()) {
    try {
      context_.run_one();
      // While there is more to do, this thread needs a core, and the pool's workers should leave it one.
      const ThreadPool::Caller busy(ThreadPool::shared());
      context_.poll();
    } catch (const std::exception& error) {
      service_.commons().log.add(
          join("the server's loop met a fault, and goes on: ", printable(error.what())));
    }
  }
}

void EventLoop::add_connection(Connection::Socket socket, bool is_grpc) {
  if (connections_.size() >= max_connections_) make_room();
  const auto connection = std::make_shared<Connection>(std::move(socket), service_, is_grpc);
  const auto place = connections_.insert(connections_.end(), connection);
  ++service_.commons().connections;
  connection->start([this, place] {
    connections_.erase(place);
    --service_.commons().connections;
  });
  schedule_check();
}

// The newcomer may be a check of health, so it is always let in. Only bounded queues keep a connection busy.
void EventLoop::make_room() {
  Connection* stalest = nullptr;
  for (const std::shared_ptr<Connection>& connection : connections_) {
    if (connection->is_busy()) continue;
    if (stalest == nullptr || connection->last_active() < stalest->last_active()) stalest = connection.get();
  }
  if (stalest != nullptr) stalest->evict();
}

// One timer serves all connections, and sleeps while there are none.
void EventLoop::schedule_check() {
  if (std::exchange(is_check_due_, true)) return;
  const Commons& commons = service_.commons();
  const double seconds =
      commons.is_stopping ? 0.005 : std::clamp(commons.settings.client_timeout / 8, 0.005, 1.0);
  timer_.expires_after(std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds)));
  timer_.async_wait([this](boost::system::error_code) { check(); });
}

void EventLoop::check() {
  is_check_due_ = false;
  const Commons& commons = service_.commons();
  // Until all is answered, the ports stay open for checks of health.
  if (commons.is_stopping && commons.accepted == 0 && !std::exchange(has_closed_ports_, true)) {
    http_.close();
    if (grpc_) grpc_->close();
    for (const auto& connection : connections()) connection->wind_down();
  }
  const Clock::time_point now = Clock::now();
  for (const auto& connection : connections()) {
    if (now >= cancel_deadline_) connection->drop();
    connection->check_time(now);
  }
  // Without the timer and the ports, the loop has no work left, and ends.
  const bool has_ended = has_closed_ports_ && commons.exchanges == 0;
  if (!connections_.empty() || (commons.is_stopping && !has_ended)) schedule_check();
}

void EventLoop::begin_stop() {
  service_.commons().is_stopping = true;
  // A wait that is cancelled still ends in a check.
  timer_.cancel();
  schedule_check();
}

void EventLoop::ask_to_stop() {
  boost::asio::post(context_, [this] { begin_stop(); });
}

void EventLoop::ask_to_cancel() {
  boost::asio::post(context_, [this] {
    begin_stop();
    cancel_deadline_ = std::min(cancel_deadline_, Clock::now() + std::chrono::milliseconds(250));
    for (const auto& connection : connections())
      connection->fail_all({Status::kUnavailable, "the server was stopped"});
  });
}

}  // namespace hr::serve
