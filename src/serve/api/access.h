// Who may talk to the server.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "serve/exchange/messages.h"
#include "serve/server.h"

namespace hr::serve {

class Access {
 public:
  /// Throws InputError if the server would be open to other machines without a key.
  static void expect_key_if_wide(const Settings& settings, bool is_on_loopback);

  Access(const Settings& settings, bool is_on_loopback);

  /// Throws a Refusal if the request may come from another site's page in a browser.
  void check_site(const Request& request) const;
  bool has_key(const Request& request) const;

 private:
  bool is_allowed(const std::string& name) const;
  bool is_own_origin(std::string_view origin, std::string_view host) const;

  bool is_on_loopback_;
  std::optional<std::string> key_;
  std::string own_name_;
  std::vector<std::string> allowed_hosts_;
};

}  // namespace hr::serve
