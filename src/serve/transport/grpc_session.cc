// gRPC's connections: HTTP/2 without TLS, which nghttp2 speaks.
#include <nghttp2/nghttp2.h>

#include <algorithm>
#include <map>
#include <new>
#include <utility>
#include <vector>

#include "serve/transport/grpc_call.h"

namespace hr::serve {
namespace {

std::string_view text_at(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// nghttp2 copies the texts.
nghttp2_nv http2_header(std::string_view name, std::string_view value) {
  const auto bytes_of = [](std::string_view text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
  };
  return {bytes_of(name), bytes_of(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

class GrpcSession final : public Session {
 public:
  GrpcSession(Service& service, Wire& wire) : service_(service), wire_(wire) {
    open_session();
    // A stream may be this far ahead of its answers. Less would cost large requests round trips.
    constexpr int32_t kWindowBytes = 4 << 20;
    const nghttp2_settings_entry settings[] = {{NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, kMaxCalls},
                                               {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kWindowBytes},
                                               {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, 1 << 20}};
    nghttp2_submit_settings(session_.get(), NGHTTP2_FLAG_NONE, settings, std::size(settings));
    nghttp2_session_set_local_window_size(session_.get(), NGHTTP2_FLAG_NONE, /*stream_id=*/0,
                                          4 * kWindowBytes);
  }

  void receive(std::string_view bytes) override {
    if (is_closed_) return;
    if (nghttp2_session_mem_recv(session_.get(), reinterpret_cast<const uint8_t*>(bytes.data()),
                                 bytes.size()) < 0) {
      service_.commons().log.add(
          join("the connection from ", wire_.peer(), " to the gRPC port broke the rules of HTTP/2"));
      nghttp2_session_terminate_session(session_.get(), NGHTTP2_PROTOCOL_ERROR);
      flush();
      return close();
    }
    flush();
  }

  // A client that reads nothing must not make the queue of frames grow.
  bool wants_input() const override {
    constexpr size_t kMaxQueuedFrames = 4096;
    return nghttp2_session_get_outbound_queue_size(session_.get()) < kMaxQueuedFrames;
  }

  void on_written() override { flush(); }

  void check_time(Clock::time_point now) override {
    for (auto& [id, stream] : streams_) {
      if (!stream.call.check_time(now))
        nghttp2_submit_rst_stream(session_.get(), NGHTTP2_FLAG_NONE, id, NGHTTP2_CANCEL);
    }
    flush();
  }

  bool is_idle() const override { return streams_.empty(); }
  bool owes_answer() const override {
    return std::ranges::any_of(streams_, [](const auto& entry) { return entry.second.call.owes_answer(); });
  }

  void fail_all(const Refusal& refusal) override {
    for (auto& [id, stream] : streams_) {
      if (stream.has_head) stream.call.fail_all(refusal);
    }
  }

  void wind_down() override {
    nghttp2_submit_goaway(session_.get(), NGHTTP2_FLAG_NONE,
                          nghttp2_session_get_last_proc_stream_id(session_.get()), NGHTTP2_NO_ERROR, nullptr,
                          0);
    for (auto& [id, stream] : streams_) {
      if (stream.has_head) {
        stream.call.wind_down();
        offer(id, stream);
      } else {
        nghttp2_submit_rst_stream(session_.get(), NGHTTP2_FLAG_NONE, id, NGHTTP2_REFUSED_STREAM);
      }
    }
    flush();
  }

 private:
  struct Stream {
    Stream(GrpcSession& session, int32_t id)
        : call(session.service_, session.wire_, [&session, id] {
            session.offer(id, session.streams_.at(id));
            session.flush();
          }) {}

    GrpcCall call;
    bool has_head = false;
    bool is_responding = false;
  };

  // An exception must not pass through nghttp2.
  template <class Action>
  static auto called_back(void* session, const Action& action) noexcept {
    using Result = decltype(action(*static_cast<GrpcSession*>(session)));
    try {
      return action(*static_cast<GrpcSession*>(session));
    } catch (const std::exception&) {
      return Result{NGHTTP2_ERR_CALLBACK_FAILURE};
    }
  }

  // Calls `action` if the stream is still there.
  template <class Action>
  static int with_stream(void* session, int32_t id, const Action& action) {
    return called_back(session, [&](GrpcSession& self) {
      if (const auto found = self.streams_.find(id); found != self.streams_.end())
        action(self, found->second);
      return 0;
    });
  }

  static int on_begin_headers(nghttp2_session*, const nghttp2_frame* frame, void* session) {
    return called_back(session, [&](GrpcSession& self) {
      const int32_t id = frame->hd.stream_id;
      if (frame->headers.cat == NGHTTP2_HCAT_REQUEST) self.streams_.try_emplace(id, self, id);
      return 0;
    });
  }

  static int on_header(nghttp2_session*, const nghttp2_frame* frame, const uint8_t* name, size_t name_size,
                       const uint8_t* value, size_t value_size, uint8_t, void* session) {
    return with_stream(session, frame->hd.stream_id, [&](GrpcSession&, Stream& stream) {
      stream.call.add_header(text_at(name, name_size), text_at(value, value_size));
    });
  }

  static int on_data(nghttp2_session* connection, uint8_t, int32_t id, const uint8_t* data, size_t size,
                     void* session) {
    // One stream that is held back must not stop the others.
    nghttp2_session_consume_connection(connection, size);
    return with_stream(session, id, [&](GrpcSession& self, Stream& stream) {
      stream.call.add_data(text_at(data, size));
      self.widen_window(id, stream.call);
    });
  }

  static bool ends_stream(const nghttp2_frame& frame) {
    const bool has_flag = frame.hd.type == NGHTTP2_HEADERS || frame.hd.type == NGHTTP2_DATA;
    return has_flag && (frame.hd.flags & NGHTTP2_FLAG_END_STREAM) != 0;
  }

  static int on_frame_received(nghttp2_session*, const nghttp2_frame* frame, void* session) {
    return with_stream(session, frame->hd.stream_id, [&](GrpcSession& self, Stream& stream) {
      if (frame->hd.type == NGHTTP2_HEADERS) {
        stream.has_head = true;
        stream.call.end_headers();
      }
      if (!ends_stream(*frame)) return;
      stream.call.end_input();
      self.offer(frame->hd.stream_id, stream);
    });
  }

  // A client that is still sending a refused message may stop.
  static int on_frame_sent(nghttp2_session* session, const nghttp2_frame* frame, void*) {
    const int32_t id = frame->hd.stream_id;
    if (ends_stream(*frame) && nghttp2_session_get_stream_remote_close(session, id) == 0)
      nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, id, NGHTTP2_NO_ERROR);
    return 0;
  }

  static int on_stream_closed(nghttp2_session*, int32_t id, uint32_t, void* session) {
    return with_stream(session, id, [&](GrpcSession& self, Stream&) { self.streams_.erase(id); });
  }

  static ssize_t on_read(nghttp2_session*, int32_t id, uint8_t* buffer, size_t size, uint32_t* flags,
                         nghttp2_data_source*, void* session) {
    return called_back(session, [&](GrpcSession& self) -> ssize_t {
      GrpcCall& call = self.streams_.at(id).call;
      const auto filled = static_cast<ssize_t>(call.read({reinterpret_cast<char*>(buffer), size}));
      self.widen_window(id, call);
      const std::optional<GrpcCall::Outcome> outcome = call.outcome();
      if (!outcome) return filled > 0 ? filled : ssize_t{NGHTTP2_ERR_DEFERRED};
      *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
      const std::string code = join(outcome->code);
      const nghttp2_nv trailers[] = {http2_header("grpc-status", code),
                                     http2_header("grpc-message", outcome->message)};
      nghttp2_submit_trailer(self.session_.get(), id, trailers, outcome->message.empty() ? 1 : 2);
      return filled;
    });
  }

  void open_session() {
    nghttp2_session_callbacks* callbacks = nullptr;
    if (nghttp2_session_callbacks_new(&callbacks) != 0) throw std::bad_alloc();
    const std::unique_ptr<nghttp2_session_callbacks, decltype(&nghttp2_session_callbacks_del)> own_callbacks(
        callbacks, nghttp2_session_callbacks_del);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame_received);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);

    nghttp2_option* options = nullptr;
    if (nghttp2_option_new(&options) != 0) throw std::bad_alloc();
    const std::unique_ptr<nghttp2_option, decltype(&nghttp2_option_del)> own_options(options,
                                                                                     nghttp2_option_del);
    nghttp2_option_set_no_auto_window_update(options, 1);

    nghttp2_session* session = nullptr;
    if (nghttp2_session_server_new2(&session, callbacks, this, options) != 0) throw std::bad_alloc();
    session_.reset(session);
  }

  void widen_window(int32_t id, GrpcCall& call) {
    nghttp2_session_consume_stream(session_.get(), id, call.take_used_bytes());
  }

  // Lets nghttp2 ask for what the call has to give.
  void offer(int32_t id, Stream& stream) {
    if (!stream.call.has_output()) return;
    if (std::exchange(stream.is_responding, true)) {
      nghttp2_session_resume_data(session_.get(), id);
      return;
    }
    const nghttp2_nv headers[] = {http2_header(":status", "200"),
                                  http2_header("content-type", "application/grpc"),
                                  http2_header("grpc-accept-encoding", "identity,deflate,gzip")};
    const nghttp2_data_provider provider = {.read_callback = on_read};
    nghttp2_submit_response(session_.get(), id, headers, std::size(headers), &provider);
  }

  void flush() {
    constexpr size_t kWriteBytes = 128 << 10;
    bool has_more = true;
    while (has_more && !is_closed_ && !wire_.is_congested()) {
      std::string frames;
      while (has_more && frames.size() < kWriteBytes) {
        const uint8_t* data = nullptr;
        const ssize_t size = nghttp2_session_mem_send(session_.get(), &data);
        if (size < 0) return close();
        frames += text_at(data, size);
        has_more = size > 0;
      }
      wire_.write(std::move(frames));
    }
    if (nghttp2_session_want_read(session_.get()) == 0 && nghttp2_session_want_write(session_.get()) == 0)
      close();
    wire_.resume_reading();
  }

  void close() {
    if (std::exchange(is_closed_, true)) return;
    streams_.clear();
    wire_.close(/*may_get_more=*/false);
  }

  Service& service_;
  Wire& wire_;
  std::map<int32_t, Stream> streams_;
  std::unique_ptr<nghttp2_session, decltype(&nghttp2_session_del)> session_ = {nullptr, nghttp2_session_del};
  bool is_closed_ = false;
};

}  // namespace

std::unique_ptr<Session> make_grpc_session(Service& service, Wire& wire) {
  return std::make_unique<GrpcSession>(service, wire);
}

}  // namespace hr::serve
