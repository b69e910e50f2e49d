#include "serve/api/service.h"

#include <charconv>
#include <utility>

#include "base/fail.h"
#include "serve/api/monitoring.h"

namespace hr::serve {
namespace {

const Settings& checked_settings(const Settings& settings) {
  constexpr int64_t kLargestLimit = 1 << 30;
  constexpr double kLongestTimeout = 24 * 3600;
  if (settings.max_request_bytes < 1 || settings.max_request_bytes > kLargestLimit)
    fail<InputError>("the limit on a request's size must be from 1 byte to 1 GiB");
  if (!(settings.client_timeout > 0 && settings.client_timeout <= kLongestTimeout))
    fail<InputError>("the client timeout is ", settings.client_timeout,
                     ", but must be above 0 seconds and at most a day");
  return settings;
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view digits = text.substr(at + 1, 2);
    unsigned char byte = 0;
    const bool is_escape =
        text[at] == '%' && digits.size() == 2 &&
        std::from_chars(digits.begin(), digits.end(), byte, /*base=*/16).ptr == digits.end();
    decoded += is_escape ? static_cast<char>(byte) : text[at];
    if (is_escape) at += digits.size();
  }
  return decoded;
}

[[noreturn]] void ask_for_key() {
  refuse(Status::kUnauthorized,
         R"(the server needs its API key, in a header such as "Authorization: Bearer KEY")");
}

}  // namespace

Service::Service(const std::vector<Entry>& entries, const Settings& settings, const Host& host,
                 bool is_on_loopback, Mailbox::Task wake)
    : access_(checked_settings(settings), is_on_loopback),
      catalogue_(entries, settings, host),
      commons_(settings, host, std::move(wake)) {}

std::optional<Route> Service::find_route(const Request& request) const {
  if (request.is_grpc) return find_grpc_route(catalogue_, request.path);
  std::string path = percent_decoded(request.path);
  if (path.size() > 1 && path.ends_with('/')) path.pop_back();
  for (const auto find : {find_kserve_route, find_openai_route, find_monitoring_route}) {
    if (std::optional<Route> route = find(catalogue_, path)) return route;
  }
  return std::nullopt;
}

Route Service::admit(Exchange& exchange) {
  const Request& request = exchange.request();
  access_.check_site(request);
  const bool has_key = access_.has_key(request);
  if (!has_key && !request.is_grpc && request.path == "/")
    return query_route([](Exchange&) { return locked_page(); });
  std::optional<Route> route;
  try {
    route = find_route(request);
  } catch (const Refusal&) {
    // It would tell a stranger which models there are.
    if (has_key) throw;
  }
  if (!has_key && (!route || route->kind != Route::Kind::kHealth)) ask_for_key();
  if (!route) {
    if (request.is_grpc) refuse(Status::kUnsupported, "the server has no such method");
    refuse(Status::kNotFound, "the server has no such route; its root page lists what it serves");
  }
  if (request.method != route->method && (request.method != "HEAD" || route->method != "GET"))
    throw Refusal::of_method(request.path, request.method, route->method);
  if (route->kind == Route::Kind::kWork) exchange.accept_as_work();
  if (route->queue != nullptr) exchange.join_queue(route->queue->ledger, route->queue->name);
  return std::move(*route);
}

Arrival::Arrival(Service& service, Request head, std::function<void(Response)> deliver)
    : exchange_(std::make_shared<Exchange>(service.commons(), std::move(head), std::move(deliver))) {
  exchange_->attempt([&] { route_ = service.admit(*exchange_); });
}

Arrival::Arrival(Service& service, Request head, std::function<void(Response)> deliver,
                 const Refusal& refusal)
    : exchange_(std::make_shared<Exchange>(service.commons(), std::move(head), std::move(deliver))) {
  exchange_->fail(refusal);
}

void Arrival::add_body(std::string_view bytes) {
  if (is_refused()) return;
  try {
    exchange_->add_body(bytes);
  } catch (const Refusal& refusal) {
    refuse(refusal);
  }
}

void Arrival::finish() {
  if (is_refused()) return;
  Exchange::Task handle = [exchange = exchange_, handle = std::move(route_->handle)] { handle(exchange); };
  if (route_->kind == Route::Kind::kWork) {
    exchange_->decode(std::move(handle));
  } else {
    exchange_->attempt(handle);
  }
}

void Arrival::refuse(const Refusal& refusal) {
  route_.reset();
  exchange_->fail(refusal);
}

}  // namespace hr::serve
