// A request and its response, whichever protocol carries them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/trace.h"
#include "formats/json.h"
#include "serve/exchange/refusal.h"

namespace hr::serve {

/// For gRPC, one message of a call.
struct Request {
  /// Keeps it if it is one of those below. `name` may be in any case.
  void add_header(std::string_view name, std::string_view value);

  bool is_grpc = false;
  /// The client's address.
  std::string peer;
  /// Of its first byte.
  trace::Time arrived = 0;
  std::string method;
  /// Without the query, and still percent-encoded.
  std::string path;

  std::optional<std::string> host, origin, authorization, content_encoding, json_length;
  /// Of the body, unless that comes in chunks.
  std::optional<uint64_t> declared_size;
  std::string body;
};

struct Response {
  /// Server-sent events come in several parts, of which the first also has the head.
  enum class Part { kWhole, kEvents, kLastEvents };

  Status status = Status::kOk;
  std::string_view content_type = "application/json";
  /// Each with its line's end.
  std::string headers = {};
  /// For gRPC, a message, or the text of an error.
  std::string body = {};
  Part part = Part::kWhole;
};

inline Response json_response(const Json& json) { return {.body = to_text(json)}; }
/// In the form that the request's clients read.
Response error_response(const Request& request, const Refusal& refusal);
std::string server_sent_event(std::string_view data);

bool equals_ignoring_case(std::string_view a, std::string_view b);

}  // namespace hr::serve
