#include "serve/api/monitoring.h"

#include "serve/api/metrics.h"
#include "serve/api/route.h"

namespace hr::serve {

extern const char* const kStatusPage;

namespace {

Json port_cards(const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const Port& port : ports) {
    list.push_back({{"name", port.name},
                    {"datatype", port.datatype},
                    {"shape", port.shape},
                    {"is_declared", port.is_declared}});
  }
  return list;
}

// What page/page.js draws.
Json status_of(const Catalogue& catalogue) {
  Json models = Json::array();
  for (const auto& endpoint : catalogue.all()) {
    const Ledger& ledger = endpoint->ledger;
    const Activity activity = endpoint->activity();
    models.push_back({{"name", endpoint->name},
                      {"version", endpoint->version},
                      {"is_newest", catalogue.find(endpoint->name) == endpoint.get()},
                      {"kind", endpoint->kind_name()},
                      {"max_batch", endpoint->max_batch},
                      {"inputs", port_cards(endpoint->inputs)},
                      {"outputs", port_cards(endpoint->outputs)},
                      {"open", ledger.open.load()},
                      {"answered", ledger.answered.count},
                      {"failed", ledger.failed.count},
                      {"seconds", ledger.answered.seconds},
                      {"tokens", activity.generated_tokens}});
  }
  return {{"version", HEADRACE_VERSION}, {"models", models}};
}

Response page_with(const Json& status) {
  constexpr std::string_view kPlaceholder = "<!--status-->";
  std::string page = kStatusPage;
  page.replace(page.find(kPlaceholder), kPlaceholder.size(), to_script_text(status));
  return {
      .content_type = "text/html; charset=utf-8",
      .headers =
          "Content-Security-Policy: default-src 'none'; script-src 'unsafe-inline'; style-src "
          "'unsafe-inline'; "
          "img-src data:; connect-src 'self'; frame-ancestors 'none'; form-action 'none'; base-uri 'none'\r\n"
          "Cache-Control: no-store\r\n",
      .body = std::move(page)};
}

}  // namespace

Response locked_page() {
  Response page = page_with(nullptr);
  page.status = Status::kUnauthorized;
  page.headers += "WWW-Authenticate: Bearer\r\n";
  return page;
}

std::optional<Route> find_monitoring_route(const Catalogue& catalogue, std::string_view path) {
  if (path == "/") return query_route([&](Exchange&) { return page_with(status_of(catalogue)); });
  if (path == "/status") return query_route([&](Exchange&) { return json_response(status_of(catalogue)); });
  if (path != "/metrics") return std::nullopt;
  return query_route([&](Exchange& exchange) {
    return Response{.content_type = "text/plain; version=0.0.4; charset=utf-8",
                    .body = write_metrics(catalogue, exchange.commons())};
  });
}

}  // namespace hr::serve
