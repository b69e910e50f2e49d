#include "serve/transport/grpc_call.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <protozero/pbf_writer.hpp>

#include <algorithm>
#include <cstring>
#include <utility>

namespace hr::serve {
namespace {

// A byte that says whether the message is compressed, and its length.
constexpr size_t kPrefixBytes = 5;

int grpc_code_of(Status status) {
  enum Code {
    kOk,
    kCancelled,
    kInvalidArgument = 3,
    kDeadlineExceeded,
    kNotFound,
    kPermissionDenied = 7,
    kResourceExhausted,
    kUnimplemented = 12,
    kInternal,
    kUnavailable,
    kUnauthenticated = 16
  };
  switch (status) {
    case Status::kOk: return kOk;
    case Status::kClientLeft: return kCancelled;
    case Status::kBadRequest: return kInvalidArgument;
    case Status::kClientTooSlow:
    case Status::kTimedOut: return kDeadlineExceeded;
    case Status::kNotFound: return kNotFound;
    case Status::kForbidden: return kPermissionDenied;
    case Status::kTooLarge:
    case Status::kTooMany:
    case Status::kHeadTooLarge: return kResourceExhausted;
    case Status::kWrongMethod:
    case Status::kUnknownEncoding:
    case Status::kUnsupported: return kUnimplemented;
    case Status::kUnavailable: return kUnavailable;
    case Status::kUnauthorized: return kUnauthenticated;
    case Status::kInternal: break;
  }
  return kInternal;
}

GrpcCall::Outcome outcome_of(Status status, std::string_view text) {
  GrpcCall::Outcome outcome = {grpc_code_of(status)};
  for (const char letter : text) {
    const bool is_plain = letter >= ' ' && letter <= '~' && letter != '%';
    outcome.message +=
        is_plain ? std::string(1, letter) : fmt::format("%{:02X}", static_cast<unsigned char>(letter));
  }
  return outcome;
}

// In a stream, a failed request is a message like any other.
void append_stream_answer(std::string& message, const Response& response) {
  constexpr uint32_t kErrorField = 1;
  constexpr uint32_t kAnswerField = 2;
  protozero::pbf_writer(message).add_bytes(response.status == Status::kOk ? kAnswerField : kErrorField,
                                           response.body);
}

}  // namespace

GrpcCall::GrpcCall(Service& service, Wire& wire, std::function<void()> on_ready)
    : service_(service),
      wire_(wire),
      on_ready_(std::move(on_ready)),
      head_{.is_grpc = true, .peer = wire.peer(), .arrived = trace::now()},
      backlog_charge_(service.commons().budget),
      reading_(service.commons().settings.client_timeout),
      writing_(service.commons().settings.client_timeout) {
  reading_.start();
}

GrpcCall::~GrpcCall() {
  for (Message& message : messages_) {
    if (message.arrival) message.arrival->exchange()->abandon(client_left());
  }
}

void GrpcCall::add_header(std::string_view name, std::string_view value) {
  // A connection has many calls, so each may keep less than a request over HTTP.
  constexpr size_t kLongestValue = 1024;
  head_bytes_ += name.size() + value.size();
  if (has_head_ || head_bytes_ > kMaxHeadBytes) return;
  value = value.substr(0, kLongestValue);
  if (name == ":method") head_.method = value;
  if (name == ":path") head_.path = value;
  head_.add_header(name, value);
}

void GrpcCall::end_headers() {
  if (std::exchange(has_head_, true)) return;
  if (head_bytes_ > kMaxHeadBytes)
    return fail_input(
        {Status::kHeadTooLarge, join("the call's metadata has more than ", kMaxHeadBytes, " bytes")});
  // A stream may be silent between its messages.
  if (is_stream()) reading_.stop();
}

void GrpcCall::add_data(std::string_view bytes) {
  reading_.note_progress(bytes.size());
  if (backlog_.empty()) bytes.remove_prefix(split_messages(bytes));
  if (bytes.empty()) return;
  try {
    backlog_charge_.expect_room(bytes.size());
    backlog_charge_.grow(bytes.size());
    backlog_ += bytes;
  } catch (const Refusal& refusal) {
    fail_input(refusal);
  }
}

bool GrpcCall::has_room_for_message() const {
  return !is_stream() ||
         std::ssize(messages_) < std::min(kMaxStreamedRequests, service_.commons().settings.max_queue);
}

// Gives how many of the bytes it has used.
size_t GrpcCall::split_messages(std::string_view bytes) {
  size_t used = 0;
  while (used < bytes.size() && takes_input_ && (is_in_message_ || has_room_for_message())) {
    reading_.start();
    const std::string_view part =
        bytes.substr(used, is_in_message_ ? missing_bytes_ : kPrefixBytes - prefix_.size());
    used += part.size();
    if (is_in_message_) {
      messages_.back().arrival->add_body(part);
      missing_bytes_ -= part.size();
    } else {
      prefix_ += part;
      if (prefix_.size() == kPrefixBytes) begin_message();
    }
    if (is_in_message_ && messages_.back().arrival->is_refused()) stop_input();
    if (is_in_message_ && missing_bytes_ == 0) end_message();
  }
  if (!takes_input_) used = bytes.size();
  used_bytes_ += used;
  return used;
}

void GrpcCall::take_up_backlog() {
  if (backlog_.empty()) return;
  const size_t used = split_messages(std::string_view(backlog_).substr(backlog_start_));
  backlog_charge_.shrink(used);
  backlog_start_ += used;
  // Seldom, since it moves the rest.
  if (2 * backlog_start_ >= backlog_.size()) backlog_ = backlog_.substr(std::exchange(backlog_start_, 0));
  if (has_input_ended_) end_input();
}

void GrpcCall::add_message(std::optional<Refusal> refusal) {
  Message& message = messages_.emplace_back(service_.commons().budget);
  message.is_fatal = true;
  const auto deliver = [this, &message](const Response& response) {
    wire_.guard([&] { keep_answer(message, response); });
  };
  Request head = head_;
  if (has_had_message_) head.arrived = trace::now();
  has_had_message_ = true;
  if (refusal) {
    message.arrival.emplace(service_, std::move(head), deliver, *refusal);
    return;
  }
  head.declared_size = missing_bytes_;
  // The call names the encoding, and each message says whether it uses that.
  head.content_encoding = prefix_[0] != 0 ? std::optional(head.content_encoding.value_or("")) : std::nullopt;
  message.arrival.emplace(service_, std::move(head), deliver);
}

void GrpcCall::begin_message() {
  if (has_had_message_ && !is_stream())
    return fail_all({Status::kBadRequest, "this method takes one message"});
  uint32_t length = 0;
  std::memcpy(&length, &prefix_[1], sizeof(length));
  missing_bytes_ = ntohl(length);
  is_in_message_ = true;
  add_message(std::nullopt);
  prefix_.clear();
}

void GrpcCall::end_message() {
  is_in_message_ = false;
  if (is_stream()) reading_.stop();
  messages_.back().is_fatal = !is_stream();
  messages_.back().arrival->finish();
}

void GrpcCall::end_input() {
  has_input_ended_ = true;
  if (!takes_input_ || !backlog_.empty()) return;
  if (is_in_message_ || !prefix_.empty() || (!has_had_message_ && !is_stream()))
    return fail_input({Status::kBadRequest, "the call ended before its message was whole"});
  stop_input();
}

void GrpcCall::stop_input() {
  takes_input_ = false;
  is_in_message_ = false;
  reading_.stop();
}

// The messages that have come whole are still answered.
void GrpcCall::fail_input(const Refusal& refusal) {
  if (!takes_input_) return;
  if (is_in_message_) {
    messages_.back().arrival->refuse(refusal);
  } else {
    add_message(refusal);
  }
  stop_input();
}

void GrpcCall::fail_all(const Refusal& refusal) {
  for (Message& message : messages_) {
    if (message.arrival) message.arrival->exchange()->fail(refusal);
  }
  fail_input(refusal);
}

void GrpcCall::wind_down() {
  if (!takes_input_) return;
  const Refusal refusal(Status::kUnavailable, "the server is stopping");
  if (is_in_message_) return fail_input(refusal);
  if (is_stream() || !has_had_message_) last_outcome_ = outcome_of(refusal.status(), refusal.what());
  stop_input();
}

void GrpcCall::keep_answer(Message& message, const Response& response) {
  // A request may fail from outside while it is still coming in.
  if (is_in_message_ && &message == &messages_.back()) stop_input();
  message.arrival.reset();
  if (response.status != Status::kOk && message.is_fatal) {
    message.failure = outcome_of(response.status, response.body);
  } else {
    message.answer.assign(kPrefixBytes, '\0');
    if (is_stream()) {
      append_stream_answer(message.answer, response);
    } else {
      message.answer += response.body;
    }
    const uint32_t length = htonl(message.answer.size() - kPrefixBytes);
    std::memcpy(&message.answer[1], &length, sizeof(length));
    message.charge.grow(message.answer.size());
  }
  if (has_output()) writing_.start();
  // A copy, since sending the answer may end the call.
  const std::function<void()> on_ready = on_ready_;
  on_ready();
}

bool GrpcCall::has_output() const { return messages_.empty() ? !takes_input_ : !messages_.front().arrival; }

size_t GrpcCall::read(std::span<char> buffer) {
  size_t filled = 0;
  while (filled < buffer.size() && !messages_.empty() && !messages_.front().answer.empty()) {
    Message& message = messages_.front();
    const size_t size = message.answer.copy(&buffer[filled], buffer.size() - filled, message.sent);
    filled += size;
    message.sent += size;
    if (message.sent == message.answer.size()) messages_.pop_front();
  }
  take_up_backlog();
  writing_.note_progress(filled);
  if (!has_output()) writing_.stop();
  return filled;
}

std::optional<GrpcCall::Outcome> GrpcCall::outcome() const {
  if (!messages_.empty()) return messages_.front().failure;
  return takes_input_ ? std::nullopt : std::optional(last_outcome_);
}

bool GrpcCall::owes_answer() const {
  const auto is_open = [](const Message& message) { return message.arrival.has_value(); };
  return std::any_of(messages_.begin(), messages_.end() - (is_in_message_ ? 1 : 0), is_open);
}

bool GrpcCall::check_time(Clock::time_point now) {
  if (reading_.has_run_out(now)) {
    if (!has_head_) return false;
    fail_input(client_too_slow());
  }
  if (has_output()) writing_.start();
  return !writing_.has_run_out(now);
}

}  // namespace hr::serve
