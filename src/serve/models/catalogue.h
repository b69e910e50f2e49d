// All that a server serves. It never changes, so any thread may read it.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "serve/models/endpoint.h"
#include "serve/server.h"

namespace hr::serve {

class Catalogue {
 public:
  /// Opens the paths, and readies every model for its first request.
  Catalogue(const std::vector<Entry>& entries, const Settings& settings, const Host& host);

  /// In the order in which they were given, and the versions of one model rising.
  const std::vector<std::unique_ptr<Endpoint>>& all() const { return endpoints_; }
  /// Without a version, the newest. Null if there is none.
  Endpoint* find(std::string_view name, std::string_view version = {}) const;
  /// The same, but it throws a Refusal that says what there is.
  Endpoint& at(std::string_view name, std::string_view version = {}) const;

 private:
  std::vector<std::unique_ptr<Endpoint>> endpoints_;
};

}  // namespace hr::serve
