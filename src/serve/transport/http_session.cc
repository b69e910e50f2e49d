// HTTP/1.1, which Beast parses. A connection has one request open at a time.
#include <fmt/format.h>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>

#include <optional>
#include <utility>

#include "serve/transport/session.h"

namespace hr::serve {
namespace {

namespace http = boost::beast::http;
using boost::beast::error_code;
using BeastText = boost::beast::string_view;

class RequestParser final : public http::basic_parser</*isRequest=*/true> {
 public:
  explicit RequestParser(std::function<void(std::string_view)> on_body) : on_body_(std::move(on_body)) {
    header_limit(kMaxHeadBytes);
    // The exchange has the limit, and a better message.
    body_limit(boost::none);
  }

  Request head;
  bool is_http_1_0 = false;
  bool is_head_only = false;
  bool expects_continue = false;
  /// Beast would take the body of such a request for the next one.
  bool has_unknown_transfer_coding = false;

 private:
  void on_request_impl(http::verb verb, BeastText method, BeastText target, int version,
                       error_code&) override {
    head.method = std::string_view(method);
    head.path = std::string_view(target.substr(0, target.find('?')));
    is_http_1_0 = version == 10;
    is_head_only = verb == http::verb::head;
  }
  void on_field_impl(http::field field, BeastText name, BeastText value, error_code&) override {
    // A trailer comes too late to count.
    if (is_header_done()) return;
    head.add_header(name, value);
    if (field == http::field::expect) expects_continue = equals_ignoring_case(value, "100-continue");
    if (field == http::field::transfer_encoding)
      has_unknown_transfer_coding |= !equals_ignoring_case(value, "chunked");
  }
  size_t on_body_impl(BeastText bytes, error_code&) override {
    on_body_(bytes);
    return bytes.size();
  }
  size_t on_chunk_body_impl(uint64_t, BeastText bytes, error_code& error) override {
    return on_body_impl(bytes, error);
  }

  void on_response_impl(int, BeastText, int, error_code&) override {}
  void on_header_impl(error_code&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, error_code&) override {}
  void on_chunk_header_impl(uint64_t, BeastText, error_code&) override {}
  void on_finish_impl(error_code&) override {}

  std::function<void(std::string_view)> on_body_;
};

class HttpSession final : public Session {
 public:
  HttpSession(Service& service, Wire& wire)
      : service_(service), wire_(wire), patience_(service.commons().settings.client_timeout) {}
  ~HttpSession() override {
    if (arrival_) arrival_->exchange()->abandon(client_left());
  }

  void receive(std::string_view bytes) override {
    if (parser_ && parser_->is_header_done()) patience_.note_progress(bytes.size());
    if (unparsed_.empty()) {
      unparsed_ = bytes.substr(parse(bytes));
    } else {
      unparsed_ += bytes;
      unparsed_.erase(0, parse(unparsed_));
    }
  }

  // It reads on while it works, to see the client leave.
  bool wants_input() const override { return unparsed_.size() <= 2 * kMaxHeadBytes; }
  void on_written() override { go_on(); }

  void check_time(Clock::time_point now) override {
    if (patience_.has_run_out(now)) fail_all(client_too_slow());
  }

  bool is_idle() const override { return !parser_; }
  bool owes_answer() const override { return arrival_ && parser_->is_done(); }

  void fail_all(const Refusal& refusal) override {
    if (!parser_ || is_last_read_) return;
    // After this, nothing tells where a next request would start.
    is_last_read_ = true;
    patience_.stop();
    if (is_answered_) {
      close();
    } else if (arrival_) {
      arrival_->refuse(refusal);
    } else {
      arrival_.emplace(service_, std::move(parser_->head), deliverer(), refusal);
    }
  }

  void wind_down() override {
    is_winding_down_ = true;
    if (!arrival_) close();
  }

 private:
  std::function<void(Response)> deliverer() {
    return [this](Response response) { wire_.guard([&] { send(std::move(response)); }); };
  }

  void close() {
    is_last_read_ = true;
    wire_.close(/*may_get_more=*/parser_ && !parser_->is_done());
  }

  void begin_request() {
    parser_.emplace([this](std::string_view bytes) {
      if (arrival_) arrival_->add_body(bytes);
    });
    parser_->head.peer = wire_.peer();
    parser_->head.arrived = trace::now();
    patience_.start();
  }

  // Gives how many of the bytes it has used.
  size_t parse(std::string_view bytes) {
    size_t used = 0;
    while (used < bytes.size() && !is_last_read_) {
      if (parser_ ? parser_->is_done() : wire_.is_congested()) return used;
      // Old clients end a body with one more line.
      if (!parser_ && (bytes[used] == '\r' || bytes[used] == '\n')) {
        ++used;
        continue;
      }
      if (!parser_) begin_request();
      const bool had_head = parser_->is_header_done();
      error_code error;
      used += parser_->put(boost::asio::buffer(bytes.substr(used)), error);
      const bool needs_more = error == http::error::need_more;
      if (needs_more && bytes.size() - used <= kMaxHeadBytes) return used;
      if (needs_more || error == http::error::header_limit) {
        fail_all(
            {Status::kHeadTooLarge, join("the request's headers have more than ", kMaxHeadBytes, " bytes")});
      } else if (error) {
        fail_all({Status::kBadRequest, join("the request is not valid HTTP/1.1: ", error.message())});
      } else {
        if (!had_head) on_head();
        if (parser_->is_done() && !is_last_read_) on_end();
      }
    }
    return bytes.size();
  }

  void on_head() {
    if (parser_->has_unknown_transfer_coding)
      return fail_all({Status::kUnsupported, R"(the only Transfer-Encoding is "chunked")"});
    Request& head = parser_->head;
    if (const auto size = parser_->content_length()) head.declared_size = *size;
    // HTTP/1.0 needs none, and is no browser's.
    if (parser_->is_http_1_0 && !head.host) head.host = "localhost";
    arrival_.emplace(service_, std::move(head), deliverer());
    if (parser_->expects_continue && !parser_->is_http_1_0 && !arrival_->is_refused())
      wire_.write("HTTP/1.1 100 Continue\r\n\r\n");
  }

  void on_end() {
    patience_.stop();
    if (is_answered_) {
      end_request();
    } else {
      arrival_->finish();
    }
  }

  void end_request() {
    parser_.reset();
    is_answered_ = false;
  }

  void go_on() {
    if (!unparsed_.empty()) unparsed_.erase(0, parse(unparsed_));
    wire_.resume_reading();
  }

  // A refused body is read and dropped, if it is sure to come and has a fair size.
  bool may_keep_alive(const Response& response) const {
    if (is_last_read_ || is_winding_down_ || service_.commons().is_stopping || !parser_->keep_alive())
      return false;
    if (parser_->is_http_1_0 && response.part != Response::Part::kWhole) return false;
    if (parser_->is_done()) return true;
    const auto size = parser_->content_length();
    return size && std::cmp_less_equal(*size, service_.commons().settings.max_request_bytes) &&
           !parser_->expects_continue;
  }

  std::string head_of(const Response& response) const {
    const auto status = static_cast<unsigned>(response.status);
    std::string head =
        fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nX-Content-Type-Options: nosniff\r\n{}", status,
                    std::string_view(http::obsolete_reason(http::int_to_status(status))),
                    response.content_type, response.headers);
    if (response.part == Response::Part::kWhole) {
      head += fmt::format("Content-Length: {}\r\n", response.body.size());
    } else if (!parser_->is_http_1_0) {
      head += "Transfer-Encoding: chunked\r\n";
    }
    if (!may_keep_alive(response)) {
      head += "Connection: close\r\n";
    } else if (parser_->is_http_1_0) {
      head += "Connection: keep-alive\r\n";
    }
    return std::move(head) + "\r\n";
  }

  void write_response(Response response) {
    std::string bytes = is_sending_events_ ? "" : head_of(response);
    is_sending_events_ = response.part == Response::Part::kEvents;
    if (parser_->is_head_only) response.body.clear();
    if (response.part != Response::Part::kWhole && !parser_->is_http_1_0) {
      if (!response.body.empty()) bytes += fmt::format("{:x}\r\n{}\r\n", response.body.size(), response.body);
      if (response.part == Response::Part::kLastEvents) bytes += "0\r\n\r\n";
      return wire_.write(std::move(bytes));
    }
    // A small answer goes in one packet, and a large one is not copied.
    constexpr size_t kSmallBytes = 64 << 10;
    if (response.body.size() <= kSmallBytes) return wire_.write(std::move(bytes) + response.body);
    wire_.write(std::move(bytes));
    wire_.write(std::move(response.body));
  }

  void send(Response response) {
    const bool keeps_alive = may_keep_alive(response);
    write_response(std::move(response));
    if (is_sending_events_) return;
    arrival_.reset();
    is_answered_ = true;
    if (!keeps_alive) return close();
    if (parser_->is_done()) end_request();
    go_on();
  }

  Service& service_;
  Wire& wire_;
  Patience patience_;
  std::string unparsed_;
  /// From a request's first byte until it has been both read and answered.
  std::optional<RequestParser> parser_;
  /// From its head until its answer.
  std::optional<Arrival> arrival_;
  bool is_sending_events_ = false;
  /// It has its answer, though the rest of its body may be yet to come.
  bool is_answered_ = false;
  /// All further input is dropped.
  bool is_last_read_ = false;
  bool is_winding_down_ = false;
};

}  // namespace

std::unique_ptr<Session> make_http_session(Service& service, Wire& wire) {
  return std::make_unique<HttpSession>(service, wire);
}

}  // namespace hr::serve
