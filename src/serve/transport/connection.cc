#include "serve/transport/connection.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <boost/asio/post.hpp>

namespace hr::serve {

static constexpr size_t kReadBytes = 64 << 10;

Connection::Connection(Socket socket, Service& service, bool is_grpc)
    : socket_(std::move(socket)),
      commons_(service.commons()),
      is_grpc_(is_grpc),
      session_(is_grpc ? make_grpc_session(service, *this) : make_http_session(service, *this)),
      input_(std::make_unique_for_overwrite<char[]>(kReadBytes)),
      charge_(commons_.budget),
      writing_(commons_.settings.client_timeout),
      lingering_(commons_.settings.client_timeout) {
  // A socket that is already broken shows that at its first read.
  boost::system::error_code ignored;
  peer_ = socket_.remote_endpoint(ignored).address().to_string();
  socket_.set_option(boost::asio::ip::tcp::no_delay(true), ignored);
  socket_.set_option(Socket::keep_alive(true), ignored);
  fcntl(socket_.native_handle(), F_SETFD, FD_CLOEXEC);
  // With megabytes in the kernel, a client that reads slowly would seem not to read at all.
  constexpr int kUnsentInKernel = 128 << 10;
  setsockopt(socket_.native_handle(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kUnsentInKernel,
             sizeof(kUnsentInKernel));
}

void Connection::start(std::function<void()> on_closed) {
  on_closed_ = std::move(on_closed);
  resume_reading();
}

// A lack of memory costs one client its connection, and not all of them the server.
void Connection::guard(const std::function<void()>& action) {
  if (!session_) return;
  try {
    action();
  } catch (const std::exception& error) {
    commons_.log.add(join("the connection from ", peer_, " failed: ", printable(error.what())));
    drop();
  }
}

void Connection::resume_reading() {
  if (is_reading_ || has_input_ended_ || !session_ || !(is_closing_ || session_->wants_input())) return;
  is_reading_ = true;
  socket_.async_read_some(boost::asio::buffer(input_.get(), kReadBytes),
                          [self = shared_from_this()](boost::system::error_code error, size_t size) {
                            self->guard([&] { self->on_read(error, size); });
                          });
}

void Connection::on_read(boost::system::error_code error, size_t size) {
  if (error) {
    // A client may close its own half, and still read an answer that is on its way.
    has_input_ended_ = true;
    if (unsent_.empty() || session_->owes_answer()) return drop();
    return close(/*may_get_more=*/false);
  }
  if (!is_closing_) session_->receive({input_.get(), size});
  if (!session_->is_idle()) {
    has_been_used_ = true;
    last_active_ = Clock::now();
  }
  // Only now is the buffer free.
  is_reading_ = false;
  resume_reading();
}

void Connection::write(std::string bytes) {
  if (bytes.empty() || is_closing_) return;
  unsent_bytes_ += bytes.size();
  charge_.grow(bytes.size());
  // Many small events go as one.
  if (unsent_.size() > 1 && unsent_.back().size() + bytes.size() < kReadBytes) {
    unsent_.back() += bytes;
    return;
  }
  unsent_.push_back(std::move(bytes));
  if (unsent_.size() == 1) send();
}

bool Connection::is_congested() const {
  constexpr size_t kEnoughUnsent = 256 << 10;
  return unsent_bytes_ > kEnoughUnsent;
}

void Connection::send() {
  writing_.start();
  socket_.async_write_some(boost::asio::buffer(std::string_view(unsent_.front()).substr(sent_)),
                           [self = shared_from_this()](boost::system::error_code error, size_t size) {
                             self->guard([&] { self->on_sent(error, size); });
                           });
}

void Connection::on_sent(boost::system::error_code error, size_t size) {
  if (error) return drop();
  if (!is_grpc_ || !session_->is_idle()) last_active_ = Clock::now();
  writing_.note_progress(size);
  sent_ += size;
  unsent_bytes_ -= size;
  if (sent_ == unsent_.front().size()) {
    charge_.shrink(sent_);
    unsent_.pop_front();
    sent_ = 0;
  }
  if (!unsent_.empty()) {
    send();
  } else {
    writing_.stop();
    if (is_closing_) return end_output();
  }
  if (!is_closing_) session_->on_written();
}

void Connection::close(bool may_get_more) {
  if (std::exchange(is_closing_, true)) return;
  may_get_more_ = may_get_more;
  resume_reading();
  if (!unsent_.empty()) return;
  boost::asio::post(socket_.get_executor(),
                    [self = shared_from_this()] { self->guard([&] { self->end_output(); }); });
}

bool Connection::has_peer_got_all() {
  int unconfirmed = 0;
  return unsent_.empty() && (ioctl(socket_.native_handle(), SIOCOUTQ, &unconfirmed) != 0 || unconfirmed == 0);
}

// Input that meets a closed socket resets it, and the client would lose the answer. So it lingers, and reads
// on.
void Connection::end_output() {
  boost::system::error_code ignored;
  socket_.shutdown(Socket::shutdown_send, ignored);
  if (has_input_ended_) return drop();
  lingering_.start();
}

void Connection::check_time(Clock::time_point now) {
  guard([&] {
    if (writing_.has_run_out(now)) {
      commons_.log.add(join("the client at ", peer_, " stopped reading its answer"));
      return drop();
    }
    if (is_closing_) {
      const bool waits_for_input = may_get_more_ && !commons_.is_stopping;
      if (lingering_.has_run_out(now) || (!waits_for_input && has_peer_got_all())) drop();
      return;
    }
    session_->check_time(now);
    if (!session_->is_idle()) return;
    const std::chrono::duration<double> silence = now - last_active_;
    const bool has_idled =
        has_been_used_ ? silence >= kIdleTimeout : silence.count() >= commons_.settings.client_timeout;
    if (has_idled) session_->wind_down();
  });
}

void Connection::fail_all(const Refusal& refusal) {
  guard([&] { session_->fail_all(refusal); });
}

void Connection::wind_down() {
  guard([&] { session_->wind_down(); });
}

void Connection::evict() {
  const std::string message =
      join("the server has ", count_of(commons_.connections - 1, "other connection"), "; try again later");
  commons_.log.add(join("429 for the connection from ", peer_, ": ", message));
  // One that is between two requests would take this for the answer to its next.
  if (!is_grpc_ && !is_closing_ && (!has_been_used_ || !session_->is_idle())) {
    const std::string body = to_text({{"error", message}});
    const std::string response =
        join("HTTP/1.1 429 Too Many Requests\r\nContent-Type: application/json\r\nRetry-After: 1\r\n",
             "Connection: close\r\nContent-Length: ", body.size(), "\r\n\r\n", body);
    ::send(socket_.native_handle(), response.data(), response.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  }
  drop();
}

void Connection::drop() {
  if (!session_) return;
  const std::shared_ptr<Connection> self = shared_from_this();
  session_.reset();
  charge_.release();
  // A forked child may have the socket too, so closing alone would tell the client nothing.
  boost::system::error_code ignored;
  socket_.shutdown(Socket::shutdown_both, ignored);
  socket_.close(ignored);
  on_closed_();
}

}  // namespace hr::serve
