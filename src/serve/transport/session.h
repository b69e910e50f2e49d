// One connection's protocol: bytes in, bytes out. It knows no socket, and only the loop uses it.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "serve/api/service.h"
#include "serve/transport/patience.h"

namespace hr::serve {

/// A session's way to its client. None but `guard` touches the session before it returns.
class Wire {
 public:
  virtual const std::string& peer() const = 0;
  virtual void write(std::string bytes) = 0;
  /// Whether so much is unsent that the session should wait for `on_written`.
  virtual bool is_congested() const = 0;
  /// The session has room for input again.
  virtual void resume_reading() = 0;
  /// Ends the connection once all is sent. `may_get_more` says that the client is still sending.
  virtual void close(bool may_get_more) = 0;
  /// For work that does not start at the wire. If `action` throws, the connection and its session end.
  virtual void guard(const std::function<void()>& action) = 0;

 protected:
  ~Wire() = default;
};

/// Destroying it abandons its requests.
class Session {
 public:
  virtual ~Session() = default;

  virtual void receive(std::string_view bytes) = 0;
  virtual bool wants_input() const { return true; }
  virtual void on_written() = 0;
  /// Fails the requests whose client has stalled.
  virtual void check_time(Clock::time_point now) = 0;

  /// Whether it has nothing open.
  virtual bool is_idle() const = 0;
  /// Whether a whole request waits for its answer.
  virtual bool owes_answer() const = 0;

  /// Fails every open request.
  virtual void fail_all(const Refusal& refusal) = 0;
  /// Takes no more requests, and closes once those that are open have their answers.
  virtual void wind_down() = 0;
};

std::unique_ptr<Session> make_http_session(Service& service, Wire& wire);
std::unique_ptr<Session> make_grpc_session(Service& service, Wire& wire);

inline Refusal client_left() { return {Status::kClientLeft, "the client left, or stopped reading"}; }
inline Refusal client_too_slow() { return {Status::kClientTooSlow, "the request came too slowly"}; }

}  // namespace hr::serve
