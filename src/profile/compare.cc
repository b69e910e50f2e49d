// The changes between the summaries of two profiles.
#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <sstream>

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

// The work that a profile has recorded: a pipeline's messages, or else a model's runs after warm-up.
struct Work {
  bool counts_messages;
  double items = 0;
  double microseconds = 0;
};

// The first release stored no totals.
double total_time_of(const Json& latency) {
  return latency.value("total_us", latency.at("p50_us").get<double>() * latency.at("count").get<double>());
}

Work work_in(const Json& summary, bool counts_messages, bool has_flow_times) {
  Work work = {counts_messages};
  for (const Json& row : summary.at("latencies")) {
    const std::string name = row.at("name");
    if (counts_messages ? !name.ends_with("message, from feed to fetch") : !name.starts_with("run of "))
      continue;
    work.items += row.at("count").get<double>();
    work.microseconds += total_time_of(row);
  }
  if (!counts_messages) return work;
  // Messages overlap, so their latencies do not add up.
  work.microseconds = has_flow_times ? 0 : summary.at("duration_us").get<double>();
  for (const Json& flow : summary.at("flows")) {
    if (has_flow_times) work.microseconds = std::max(work.microseconds, flow.at("duration_us").get<double>());
  }
  return work;
}

// Every message counts as work, also one that was a plan's first. The first release stored no such total.
double time_of_kernel(const Json& row, const Work& work) {
  const double steady = row.at("total_us");
  return work.counts_messages ? row.value("with_warm_up_us", steady + row.at("warm_up_us").get<double>())
                              : steady;
}

double time_in_kernels(const Json& summary, const Work& work) {
  double total = 0;
  for (const Json& row : summary.at("operators")) total += time_of_kernel(row, work);
  return total;
}

// A node's or a kernel's time for each item of work. Unlike that of a call, it does not grow with the batch.
Json time_per_item(const Json& summary, const Work& work,
                   const std::function<std::string(const Json&)>& kernel_name) {
  constexpr std::string_view kCall = "call of ";
  std::map<std::string, double> nodes;
  std::map<std::string, double> kernels;
  for (const Json& row : summary.at("latencies")) {
    std::string name = row.at("name");
    if (const size_t at = name.find(kCall); at != std::string::npos)
      nodes[name.erase(at, kCall.size())] += total_time_of(row);
  }
  for (const Json& row : summary.at("operators")) kernels[kernel_name(row)] += time_of_kernel(row, work);
  const auto rows_of = [&](const std::map<std::string, double>& totals) {
    Json rows = Json::array();
    for (const auto& [name, total] : totals)
      rows.push_back({{"name", name}, {"us", total / std::max(work.items, 1.0)}, {"calls", 1}});
    return rows;
  };
  return {{"nodes", rows_of(nodes)}, {"kernels", rows_of(kernels)}};
}

Json totals_of(const Json& summary, const Work& work) {
  return {{"items", work.items},
          {"per_second", work.microseconds > 0 ? Json(1e6 * work.items / work.microseconds) : Json()},
          {"duration_us", summary.at("duration_us").get<double>()},
          {"kernels_us", time_in_kernels(summary, work)}};
}

// The first of a step's nodes that has a name of its own. Quantising changes the others, and the kernel.
std::string leading_node_of(const std::string& step) {
  std::istringstream nodes(step);
  for (std::string node; std::getline(nodes, node, ';');) {
    if (node.find('#') == std::string::npos) return node;
  }
  return step;
}

Json compare_lists(const Json& before, const Json& after) {
  // A model's name often differs between two profiles, and matters only if there are several.
  const bool has_one_model = count_models(before) <= 1 && count_models(after) <= 1;
  const auto latency_name = [&](const Json& row) -> std::string {
    const std::string name = row.at("name");
    return has_one_model && name.starts_with("run of ") ? "run" : name;
  };
  const auto model_prefix = [&](const Json& row) {
    return has_one_model ? "" : row.at("model").get<std::string>() + ": ";
  };
  const auto step_name = [&](const Json& row) { return model_prefix(row) + leading_node_of(row.at("name")); };
  const auto operator_name = [&](const Json& row) {
    return join(model_prefix(row), row.at("name").get<std::string>(), " [",
                row.at("kernel").get<std::string>(), "]");
  };
  const ComparedList latencies = {
      .key = "latencies", .time_key = "p50_us", .calls_key = "count", .name_of = latency_name};
  const ComparedList operators = {
      .key = "operators", .time_key = "mean_us", .calls_key = "calls", .name_of = operator_name};

  const bool counts_messages = !before.at("flows").empty() && !after.at("flows").empty();
  const auto has_flow_times = [](const Json& summary) {
    return summary.at("flows").at(0).contains("duration_us");
  };
  const bool both_have_flow_times = counts_messages && has_flow_times(before) && has_flow_times(after);
  const Work work_before = work_in(before, counts_messages, both_have_flow_times);
  const Work work_after = work_in(after, counts_messages, both_have_flow_times);
  const Json items_before = time_per_item(before, work_before, step_name);
  const Json items_after = time_per_item(after, work_after, step_name);
  const auto changes_per_item = [&](const char* key) {
    const auto name_of = [](const Json& row) { return row.at("name").get<std::string>(); };
    Json rows = changes_in({.key = key, .time_key = "us", .calls_key = "calls", .name_of = name_of},
                           items_before, items_after);
    for (Json& row : rows) row.erase("calls");
    return rows;
  };
  return {{"item", counts_messages ? "message" : "run"},
          {"before", totals_of(before, work_before)},
          {"after", totals_of(after, work_after)},
          {"nodes_per_item", changes_per_item("nodes")},
          {"kernels_per_item", changes_per_item("kernels")},
          {"latencies", changes_in(latencies, before, after)},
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
