#include "serve/exchange/messages.h"

#include <strings.h>

#include <utility>

namespace hr::serve {

bool equals_ignoring_case(std::string_view a, std::string_view b) {
  return a.size() == b.size() && (a.empty() || strncasecmp(a.data(), b.data(), a.size()) == 0);
}

void Request::add_header(std::string_view name, std::string_view value) {
  const std::pair<std::string_view, std::optional<std::string>*> fields[] = {
      {is_grpc ? ":authority" : "host", &host},
      {"origin", &origin},
      {"authorization", &authorization},
      {is_grpc ? "grpc-encoding" : "content-encoding", &content_encoding},
      {"inference-header-content-length", &json_length}};
  for (const auto& [known, field] : fields) {
    // HTTP reads a repeated header as a list, which none of these may be.
    if (equals_ignoring_case(name, known)) *field = *field ? join(**field, ", ", value) : std::string(value);
  }
}

static Json openai_error(const Refusal& refusal) {
  const Status status = refusal.status();
  const char* type = static_cast<int>(status) < 500 ? "invalid_request_error" : "server_error";
  Json code;
  if (status == Status::kUnauthorized) code = "invalid_api_key";
  if (status == Status::kTooMany) code = "rate_limit_exceeded";
  return {{"message", refusal.what()}, {"type", type}, {"param", nullptr}, {"code", code}};
}

static const char* headers_for(Status status) {
  switch (status) {
    case Status::kUnauthorized: return "WWW-Authenticate: Bearer\r\n";
    case Status::kTooMany:
    case Status::kUnavailable: return "Retry-After: 1\r\n";
    // OpenAI's clients would run the failing request twice more.
    case Status::kInternal:
    case Status::kUnsupported: return "X-Should-Retry: false\r\n";
    default: return "";
  }
}

Response error_response(const Request& request, const Refusal& refusal) {
  if (request.is_grpc) return {.status = refusal.status(), .body = refusal.what()};
  const Json error = request.path.starts_with("/v1/") ? openai_error(refusal) : Json(refusal.what());
  return {.status = refusal.status(),
          .headers = headers_for(refusal.status()) + refusal.headers(),
          .body = to_text({{"error", error}})};
}

std::string server_sent_event(std::string_view data) { return join("data: ", data, "\n\n"); }

}  // namespace hr::serve
