#include "serve/api/access.h"

#include <arpa/inet.h>

#include <algorithm>

#include "base/environment.h"
#include "base/fail.h"

namespace hr::serve {
namespace {

struct Authority {
  /// An IPv6 address loses its brackets.
  std::string name;
  std::string_view port;
};

Authority split_authority(std::string_view text) {
  const size_t colon = text.ends_with(']') ? std::string_view::npos : text.rfind(':');
  const bool has_port = colon != std::string_view::npos &&
                        text.find_first_not_of("0123456789", colon + 1) == std::string_view::npos;
  std::string_view name = has_port ? text.substr(0, colon) : text;
  if (name.starts_with('[') && name.ends_with(']')) name = name.substr(1, name.size() - 2);
  return {std::string(name), has_port ? text.substr(colon + 1) : ""};
}

bool is_loopback_name(const std::string& name) {
  in_addr old_form = {};
  in6_addr new_form = {};
  if (inet_pton(AF_INET, name.c_str(), &old_form) == 1) return ntohl(old_form.s_addr) >> 24 == IN_LOOPBACKNET;
  if (inet_pton(AF_INET6, name.c_str(), &new_form) == 1) return IN6_IS_ADDR_LOOPBACK(&new_form);
  return equals_ignoring_case(name, "localhost");
}

// Its time depends only on the key's length.
bool matches_key(std::string_view given, std::string_view key) {
  volatile size_t difference = given.size() ^ key.size();
  for (size_t i = 0; i < key.size(); ++i)
    difference = difference | static_cast<unsigned char>(key[i] ^ (i < given.size() ? given[i] : 0));
  return difference == 0;
}

std::optional<std::string> key_of(const Settings& settings) {
  constexpr size_t kLongestKey = 512;
  std::string key = settings.api_key.value_or(environment_variable("HEADRACE_API_KEY"));
  if (key.empty() && !settings.api_key) return std::nullopt;
  const auto is_visible = [](char letter) { return letter > ' ' && letter <= '~'; };
  if (key.empty() || key.size() > kLongestKey || !std::ranges::all_of(key, is_visible))
    fail<InputError>("the API key must be 1 to ", kLongestKey, " ASCII characters without spaces");
  return key;
}

}  // namespace

void Access::expect_key_if_wide(const Settings& settings, bool is_on_loopback) {
  if (key_of(settings) || is_on_loopback) return;
  fail<InputError>("other machines could reach ", quote(settings.host),
                   ", so the server needs an API key; set HEADRACE_API_KEY, or listen on 127.0.0.1");
}

Access::Access(const Settings& settings, bool is_on_loopback)
    : is_on_loopback_(is_on_loopback), key_(key_of(settings)), own_name_(settings.host) {
  for (const std::string& host : settings.allowed_hosts) {
    if (host.empty() || host.find_first_of("/* ") != std::string::npos || !split_authority(host).port.empty())
      fail<InputError>("an allowed host is a name alone, such as models.example.com, and not ", quote(host));
    allowed_hosts_.push_back(split_authority(host).name);
  }
}

bool Access::is_allowed(const std::string& name) const {
  return std::ranges::any_of(allowed_hosts_,
                             [&](const std::string& one) { return equals_ignoring_case(one, name); });
}

bool Access::is_own_origin(std::string_view origin, std::string_view host) const {
  if (!origin.starts_with("http://") && !origin.starts_with("https://")) return false;
  const std::string_view authority = origin.substr(origin.find("//") + 2);
  const Authority page = split_authority(authority);
  const Authority server = split_authority(host);
  // Another port of this machine is another site.
  const bool is_same_place =
      is_loopback_name(page.name) && is_loopback_name(server.name) && page.port == server.port;
  return equals_ignoring_case(authority, host) || is_same_place || is_allowed(page.name);
}

void Access::check_site(const Request& request) const {
  if (!request.host) refuse(Status::kBadRequest, "the request has no Host header");
  // A page can make its own name resolve to this machine. A wider server has names that it cannot know, but
  // it also has a key, which that page lacks.
  const bool checks_names = is_on_loopback_ || !allowed_hosts_.empty();
  const std::string name = split_authority(*request.host).name;
  if (checks_names && !is_loopback_name(name) && !equals_ignoring_case(name, own_name_) &&
      !is_allowed(name)) {
    refuse(Status::kForbidden, "the server is not known as ", quote(name),
           "; if that is right, start it with that name as an allowed host");
  }
  if (request.origin && !is_own_origin(*request.origin, *request.host))
    refuse(Status::kForbidden, "pages from ", quote(*request.origin), " may not use this server");
}

bool Access::has_key(const Request& request) const {
  constexpr std::string_view kScheme = "Bearer ";
  if (!key_) return true;
  if (!request.authorization) return false;
  const std::string_view given = *request.authorization;
  return equals_ignoring_case(given.substr(0, kScheme.size()), kScheme) &&
         matches_key(given.substr(kScheme.size()), *key_);
}

}  // namespace hr::serve
