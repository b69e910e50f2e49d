// Why a request gets no answer, in words that its client may see.
#pragma once

#include <exception>
#include <string>
#include <string_view>

#include "base/text.h"
#include "headrace/error.h"
#include "serve/host.h"

namespace hr::serve {

/// HTTP's. gRPC's codes are derived from them.
enum class Status {
  kOk = 200,
  kBadRequest = 400,
  kUnauthorized = 401,
  kForbidden = 403,
  kNotFound = 404,
  kWrongMethod = 405,
  kClientTooSlow = 408,
  kTooLarge = 413,
  kUnknownEncoding = 415,
  kTooMany = 429,
  kHeadTooLarge = 431,
  /// As in nginx, this one is only logged and counted.
  kClientLeft = 499,
  kInternal = 500,
  kUnsupported = 501,
  kUnavailable = 503,
  kTimedOut = 504,
};

class Refusal : public Error {
 public:
  /// `cause` is for the log, where it says more than the client may know.
  Refusal(Status status, std::string_view message, std::string_view cause = {});
  static Refusal of_method(std::string_view path, std::string_view given, std::string_view allowed);

  Status status() const { return status_; }
  const std::string& cause() const { return cause_; }
  /// Beyond those that go with the status.
  const std::string& headers() const { return headers_; }

 private:
  Status status_;
  std::string cause_;
  std::string headers_;
};

template <class... Parts>
[[noreturn, gnu::cold]] void refuse(Status status, const Parts&... parts) {
  throw Refusal(status, join(parts...));
}

/// A plain InputError is taken to be about the request alone. Any other message loses its paths, and all but
/// its first line.
Refusal refusal_for(const std::exception_ptr& error, const Host& host);

}  // namespace hr::serve
