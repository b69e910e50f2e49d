// The server's life, from its start to its stop.
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/fail.h"
#include "headrace/interrupt.h"
#include "serve/server.h"
#include "serve/transport/event_loop.h"

namespace hr::serve {
namespace {

std::string summary_of(const Endpoint& endpoint) {
  std::string line = join("Serving the ", endpoint.kind_name(), " ", quote(endpoint.name));
  if (endpoint.version != 1) line += join(", version ", endpoint.version);
  if (endpoint.max_batch > 0) line += join(", in batches of up to ", endpoint.max_batch, " requests");
  return line;
}

class NetworkServer final : public Server {
 public:
  NetworkServer(const std::vector<Entry>& entries, const Settings& settings, const Host& host) {
    state_->loop = std::make_unique<EventLoop>(entries, settings, host);
    const EventLoop& loop = *state_->loop;
    url_ = "http://" + loop.http().authority();
    if (loop.grpc()) grpc_address_ = loop.grpc()->authority();
    for (const auto& endpoint : loop.catalogue().all()) summary_.push_back(summary_of(*endpoint));
  }

  ~NetworkServer() override {
    if (is_forked()) {
      // Its threads are the parent's, and so are its sockets.
      [[maybe_unused]] const State* const abandoned = state_.release();
      return;
    }
    cancel();
    if (state_->thread.joinable()) state_->thread.join();
  }

  std::string url() const override { return url_; }
  std::optional<std::string> grpc_address() const override { return grpc_address_; }
  std::vector<std::string> summary() const override { return summary_; }

  void start() override {
    const std::lock_guard lock(state_->mutex);
    state_->thread = std::thread([&state = *state_] {
      pthread_setname_np(pthread_self(), "headrace-serve");
      state.loop->run();
      const std::lock_guard ending(state.mutex);
      state.is_running = false;
      state.has_ended.notify_all();
    });
    state_->is_running = true;
  }

  void stop() override {
    if (is_forked()) return;
    constexpr std::chrono::milliseconds kPollInterval(100);
    std::unique_lock lock(state_->mutex);
    if (state_->is_running) {
      if (std::ranges::any_of(state_->loop->catalogue().all(), &Endpoint::owns_this_thread))
        fail<Error>("a server cannot wait for its own request; close it from another thread");
      state_->loop->ask_to_stop();
    }
    while (!state_->has_ended.wait_for(lock, kPollInterval, [&] { return !state_->is_running; })) {
      lock.unlock();
      InterruptScope::poll();
      lock.lock();
    }
    if (state_->thread.joinable()) state_->thread.join();
    // Its pipelines end here, which may take long and run users' code.
    const std::unique_ptr<EventLoop> ended = std::move(state_->loop);
    lock.unlock();
  }

  void cancel() override {
    if (is_forked()) return;
    const std::lock_guard lock(state_->mutex);
    if (state_->is_running) state_->loop->ask_to_cancel();
  }

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable has_ended;
    bool is_running = false;
    std::unique_ptr<EventLoop> loop;
    std::thread thread;
  };

  bool is_forked() const { return getpid() != process_; }

  const pid_t process_ = getpid();
  std::unique_ptr<State> state_ = std::make_unique<State>();
  std::string url_;
  std::optional<std::string> grpc_address_;
  std::vector<std::string> summary_;
};

}  // namespace

Server* hr_make_server(const std::vector<Entry>& entries, const Settings& settings, const Host& host) {
  return new NetworkServer(entries, settings, host);
}

}  // namespace hr::serve
