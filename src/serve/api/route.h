// What a request's method and path lead to.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "serve/exchange/exchange.h"
#include "serve/models/catalogue.h"

namespace hr::serve {

struct Route {
  enum class Kind {
    /// It needs no key.
    kHealth,
    /// It is answered at once, on the loop.
    kQuery,
    /// It runs a model.
    kWork,
  };

  Kind kind;
  std::string_view method;
  /// Called once the body is there. What it throws fails the request.
  std::function<void(const ExchangePointer&)> handle;
  /// If the path names the model, a full queue refuses the request before its body comes.
  Endpoint* queue = nullptr;
};

/// One that answers with what `make` gives.
template <class Make>
Route query_route(Make make, Route::Kind kind = Route::Kind::kQuery, std::string_view method = "GET") {
  return {kind, method,
          [make = std::move(make)](const ExchangePointer& exchange) { exchange->respond(make(*exchange)); }};
}

// Each gives nothing if the path, which is decoded, is not one of its own. They may throw a Refusal.

std::optional<Route> find_kserve_route(const Catalogue& catalogue, std::string_view path);
std::optional<Route> find_grpc_route(const Catalogue& catalogue, std::string_view path);
std::optional<Route> find_openai_route(const Catalogue& catalogue, std::string_view path);
std::optional<Route> find_monitoring_route(const Catalogue& catalogue, std::string_view path);

}  // namespace hr::serve
