// A server's service and sessions without sockets. The caller is its loop.
#pragma once

#include <semaphore>
#include <string>
#include <utility>
#include <vector>

#include "serve/transport/session.h"

namespace hr::serve {

class RecordingWire final : public Wire {
 public:
  const std::string& peer() const override { return peer_; }
  void write(std::string bytes) override { written += bytes; }
  bool is_congested() const override { return false; }
  void resume_reading() override {}
  void close(bool) override { is_closed = true; }
  void guard(const std::function<void()>& action) override { action(); }

  std::string written;
  bool is_closed = false;

 private:
  const std::string peer_ = "a test";
};

class OfflineServer {
 public:
  OfflineServer(const std::vector<Entry>& entries, const Settings& settings, const Host& host = {})
      : service_(entries, settings, host, /*is_on_loopback=*/true, [this] { has_mail_.release(); }) {}
  ~OfflineServer() { run_until_no_request_is_left(); }

  Service& service() { return service_; }

  template <class Condition>
  void run_until(const Condition& is_done) {
    while (!is_done()) {
      // No mail says that another thread has let go of a request.
      if (has_mail_.try_acquire_for(std::chrono::microseconds(200))) service_.commons().mailbox.run_all();
    }
  }
  void run_until_no_request_is_left() {
    run_until([&] { return service_.commons().exchanges == 0; });
  }

 private:
  std::counting_semaphore<> has_mail_{0};
  Service service_;
};

}  // namespace hr::serve
