// The changes between the summaries of two profiles.
#include <cmath>
#include <functional>
#include <map>
#include <optional>
#include <set>

#include "base/fail.h"
#include "profile/outputs.h"

namespace hr::profile {
namespace {

struct TimeChange {
  /// How much the change adds up to over all calls.
  double weight() const {
    return std::abs(after_us.value_or(0) - before_us.value_or(0)) * static_cast<double>(calls);
  }

  std::optional<double> before_us;
  std::optional<double> after_us;
  int64_t calls = 0;
};

// How to compare one of a summary's lists.
struct ComparedList {
  const char* key;
  const char* time_key;
  const char* calls_key;
  /// Rows are paired by this.
  std::function<std::string(const Json& row)> name_of;
};

Json optional_json(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

Json changes_in(const ComparedList& list, const Json& before, const Json& after) {
  std::map<std::string, TimeChange> changes;
  for (const Json& row : before.at(list.key)) {
    TimeChange& change = changes[list.name_of(row)];
    change.before_us = row.at(list.time_key).get<double>();
    change.calls = whole_number(row.at(list.calls_key));
  }
  for (const Json& row : after.at(list.key)) {
    TimeChange& change = changes[list.name_of(row)];
    change.after_us = row.at(list.time_key).get<double>();
    change.calls = whole_number(row.at(list.calls_key));
  }
  std::multimap<double, Json, std::greater<>> by_weight;
  for (const auto& [name, change] : changes) {
    by_weight.emplace(change.weight(), Json{{"name", name},
                                            {"before_us", optional_json(change.before_us)},
                                            {"after_us", optional_json(change.after_us)},
                                            {"calls", change.calls}});
  }
  Json rows = Json::array();
  for (const auto& [weight, row] : by_weight) rows.push_back(row);
  return rows;
}

size_t count_models(const Json& summary) {
  std::set<std::string> names;
  for (const Json& row : summary.at("operators")) names.insert(row.at("model").get<std::string>());
  return names.size();
}

Json compare_lists(const Json& before, const Json& after) {
  // A model's name often differs between two profiles, and matters only if there are several.
  const bool has_one_model = count_models(before) <= 1 && count_models(after) <= 1;
  const auto latency_name = [&](const Json& row) -> std::string {
    const std::string name = row.at("name");
    return has_one_model && name.starts_with("run of ") ? "run" : name;
  };
  const auto operator_name = [&](const Json& row) {
    const std::string model = has_one_model ? "" : row.at("model").get<std::string>() + ": ";
    return join(model, row.at("name").get<std::string>(), " [", row.at("kernel").get<std::string>(), "]");
  };
  const ComparedList latencies = {
      .key = "latencies", .time_key = "p50_us", .calls_key = "count", .name_of = latency_name};
  const ComparedList operators = {
      .key = "operators", .time_key = "mean_us", .calls_key = "calls", .name_of = operator_name};
  return {{"latencies", changes_in(latencies, before, after)},
          {"operators", changes_in(operators, before, after)}};
}

}  // namespace

Json compare(const Json& before, const Json& after) {
  try {
    return compare_lists(before, after);
  } catch (const Json::exception& error) {
    fail<InputError>("a profile's summary is damaged: ", printable(error.what()));
  }
}

}  // namespace hr::profile
