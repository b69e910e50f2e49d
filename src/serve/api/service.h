// All that the server does for a request, without the protocols that carry it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "serve/api/access.h"
#include "serve/api/route.h"

namespace hr::serve {

class Service {
 public:
  /// `wake` is the mailbox's.
  Service(const std::vector<Entry>& entries, const Settings& settings, const Host& host, bool is_on_loopback,
          Mailbox::Task wake);

  Commons& commons() { return commons_; }
  const Catalogue& catalogue() const { return catalogue_; }

  /// Throws a Refusal unless the head may pass.
  Route admit(Exchange& exchange);

 private:
  std::optional<Route> find_route(const Request& request) const;

  const Access access_;
  const Catalogue catalogue_;
  Commons commons_;
};

/// A request while it comes in. It fails the exchange as soon as there is a reason, and then drops the rest.
class Arrival {
 public:
  Arrival(Service& service, Request head, std::function<void(Response)> deliver);
  /// One that is refused from the start.
  Arrival(Service& service, Request head, std::function<void(Response)> deliver, const Refusal& refusal);

  const ExchangePointer& exchange() const { return exchange_; }
  bool is_refused() const { return !route_; }

  void add_body(std::string_view bytes);
  /// The body is whole.
  void finish();
  void refuse(const Refusal& refusal);

 private:
  ExchangePointer exchange_;
  std::optional<Route> route_;
};

}  // namespace hr::serve
