#include "serve/exchange/refusal.h"

#include <algorithm>
#include <cctype>

#include "base/fail.h"

namespace hr::serve {
namespace {

// A message may quote the request, which can be huge.
std::string shortened(std::string_view message) {
  constexpr size_t kLongest = 1024;
  constexpr size_t kHalf = kLongest / 2;
  if (message.size() <= kLongest) return printable(message);
  return join(printable(message.substr(0, kHalf)), " ... ",
              printable(message.substr(message.size() - kHalf)));
}

bool is_quote_mark(char letter) { return letter == '"' || letter == '\''; }

// A quotation, a word, or one character of any other kind.
std::string_view first_token(std::string_view text) {
  if (text[0] == ' ') return text.substr(0, 1);
  const size_t closing = is_quote_mark(text[0]) ? text.find(text[0], 1) : std::string_view::npos;
  if (closing != std::string_view::npos) return text.substr(0, closing + 1);
  // An apostrophe opens no quotation.
  const auto ends_word = [](char last, char next) {
    return next == ' ' || (is_quote_mark(next) && std::isalpha(static_cast<unsigned char>(last)) == 0);
  };
  return text.substr(0, std::ranges::adjacent_find(text, ends_word) - text.begin() + 1);
}

// Not a fraction, nor a place in a JSON Schema.
bool may_be_path(std::string_view token) {
  const bool has_name = std::ranges::any_of(
      token, [](unsigned char letter) { return std::isalpha(letter) != 0 || letter > 127; });
  return has_name && token.find('/') != std::string_view::npos && token.find("#/") == std::string_view::npos;
}

std::string without_paths(std::string_view message) {
  message = message.substr(0, message.find('\n'));
  // A relative path may have no slash to know it by, so of Python's errors about files only the kind is told.
  if (const size_t code = message.find("[Errno "); code != std::string_view::npos)
    message = message.substr(0, message.find(':', code));
  std::string result;
  while (!message.empty()) {
    const std::string_view token = first_token(message);
    if (!may_be_path(token)) {
      result += token;
      message.remove_prefix(token.size());
      continue;
    }
    result += "<path>";
    // Without quotes, a space may be part of it.
    message.remove_prefix(is_quote_mark(token[0]) ? token.size()
                                                  : std::min(message.find(": "), message.size()));
  }
  return result;
}

// For an error that does not come from reading the request.
Status status_for(const std::exception_ptr& error, const Host& host) {
  try {
    std::rethrow_exception(error);
  } catch (const InputError&) {
    return Status::kBadRequest;
  } catch (...) {
    return host.is_input_error && host.is_input_error(error) ? Status::kBadRequest : Status::kInternal;
  }
}

std::string public_message_of(const std::exception_ptr& error) { return without_paths(message_of(error)); }

}  // namespace

Refusal::Refusal(Status status, std::string_view message, std::string_view cause)
    : Error(shortened(message)), status_(status), cause_(shortened(cause.empty() ? message : cause)) {}

Refusal Refusal::of_method(std::string_view path, std::string_view given, std::string_view allowed) {
  Refusal refusal(Status::kWrongMethod, join(quote(path), " takes ", allowed, ", not ", printable(given)));
  refusal.headers_ = join("Allow: ", allowed, allowed == "GET" ? ", HEAD" : "", "\r\n");
  return refusal;
}

Refusal refusal_for(const std::exception_ptr& error, const Host& host) {
  try {
    std::rethrow_exception(error);
  } catch (const Refusal& refusal) {
    return refusal;
  } catch (const NodeError& failure) {
    const std::string message = join(quote(failure.node()), " failed: ", public_message_of(failure.cause()));
    const std::string place = host.locate_error ? host.locate_error(failure.cause()) : "";
    return {status_for(failure.cause(), host), message,
            join(failure.what(), place.empty() ? "" : ", at ", place)};
  } catch (const InputError& failure) {
    return {Status::kBadRequest, failure.what()};
  } catch (const TimeoutError&) {
    return {Status::kTimedOut, "the request was not answered within its timeout"};
  } catch (const std::exception& failure) {
    return {status_for(error, host), public_message_of(error), failure.what()};
  }
}

}  // namespace hr::serve
