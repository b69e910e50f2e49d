// `headrace profile`.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "base/fail.h"
#include "base/file.h"
#include "cli/overwrites.h"
#include "headrace/profile.h"
#include "profile/outputs.h"

namespace hr::cli {
namespace {

std::string time_or_dash(const Json& time) { return time.is_null() ? "-" : profile::readable_time(time); }

// In words, since a percentage does not say which way is better.
std::string describe_change(const Json& before, const Json& after, std::string_view if_less = "faster",
                            std::string_view if_more = "slower") {
  constexpr double kNoise = 1.02;
  if (before.is_null() || after.is_null()) return before.is_null() ? "new" : "gone";
  const auto [least, most] = std::minmax({before.get<double>(), after.get<double>()});
  if (most <= kNoise * least) return "the same";
  if (least <= 0) return "-";
  return fmt::format("{:.2f}x {}", most / least, after < before ? if_less : if_more);
}

void print_row(std::string_view before, std::string_view after, std::string_view change,
               std::string_view name) {
  print(fmt::format("{:>10} {:>10} {:>15}  {}\n", before, after, change, printable(name)));
}

std::string rate_or_dash(const Json& rate) {
  if (rate.is_null()) return "-";
  return fmt::format("{:.{}f}", rate.get<double>(), rate < 100 ? 2 : 0);
}

void print_totals(const Json& changes) {
  const Json& before = changes["before"];
  const Json& after = changes["after"];
  const std::string items = changes["item"].get<std::string>() + "s";
  const auto print_time = [&](const char* key, const char* name) {
    const std::string change = describe_change(before[key], after[key], "shorter", "longer");
    print_row(time_or_dash(before[key]), time_or_dash(after[key]), change, name);
  };
  print_row("before", "after", "", "in all");
  print_row(rate_or_dash(before["per_second"]), rate_or_dash(after["per_second"]),
            describe_change(before["per_second"], after["per_second"], "slower", "faster"),
            items + " a second");
  print_row(fmt::format("{:.0f}", before["items"].get<double>()),
            fmt::format("{:.0f}", after["items"].get<double>()), "", items);
  print_time("duration_us", "time of the whole profile");
  if (before["kernels_us"] > 0 || after["kernels_us"] > 0) print_time("kernels_us", "time in kernels");
}

void print_changes(const std::string& title, const Json& rows, std::string_view if_less = "faster",
                   std::string_view if_more = "slower") {
  constexpr size_t kMaxRows = 10;
  if (rows.empty()) return;
  print("\n");
  print_row("before", "after", "", title);
  for (size_t i = 0; i < std::min(rows.size(), kMaxRows); ++i) {
    const Json& before = rows[i]["before_us"];
    const Json& after = rows[i]["after_us"];
    print_row(time_or_dash(before), time_or_dash(after), describe_change(before, after, if_less, if_more),
              rows[i]["name"].get<std::string>());
  }
  if (rows.size() > kMaxRows)
    print(join("and ", rows.size() - kMaxRows, " smaller changes, which --json lists\n"));
}

void print_comparison(const Json& changes) {
  const std::string item = changes["item"];
  print_totals(changes);
  print_changes(join("time for each ", item, " in node"), changes["nodes_per_item"]);
  print_changes(join("time for each ", item, " in kernel"), changes["kernels_per_item"]);
  Json latencies = Json::array();
  for (const Json& row : changes["latencies"]) {
    const std::string name = row["name"];
    if (item == "run" ? name.starts_with("run") : name.ends_with("from feed to fetch"))
      latencies.push_back(row);
  }
  print_changes("median latency of", latencies, "shorter", "longer");
  if (item == "message")
    print(
        "\nLatency includes waits in queues, so larger batches can raise it while they raise throughput.\n");
}

// Also checks --options.
std::filesystem::path profile_folder(const Arguments& arguments) {
  try {
    const profile::Options options = profile::parse_options(arguments.profile_options);
    if (!arguments.output.empty()) return arguments.output;
    return options.output.empty() ? "profile" : options.output;
  } catch (const InputError& error) {
    throw UsageError(error.what());
  }
}

void run_without_printing(Arguments arguments, const Host& host) {
  constexpr int kDefaultRuns = 20;
  if (is_pipeline_name(arguments.file)) {
    run_flow(arguments, host, /*prints_results=*/false);
    return;
  }
  if (arguments.runs == 0) arguments.runs = kDefaultRuns;
  bench_model(arguments, /*prints_times=*/false);
}

}  // namespace

int compare_profiles(const Arguments& arguments) {
  const Json before = profile::read_summary(arguments.compared[0]);
  const Json after = profile::read_summary(arguments.compared[1]);
  const Json changes = profile::compare(before, after);
  if (arguments.json) {
    print_json(changes);
  } else if (before.at("flows").empty() != after.at("flows").empty()) {
    print("Only one of the two is a pipeline's profile, so their throughputs cannot be compared.\n");
    print_changes("time for each call of kernel", changes["operators"]);
  } else {
    print_comparison(changes);
  }
  return 0;
}

int record_profile(const Arguments& arguments, const Host& host) {
  const std::filesystem::path folder = profile_folder(arguments);
  if (access(arguments.file.c_str(), R_OK) != 0) fail_on_file("open", arguments.file);
  // Only the report can replace a file. The others have the time in their names.
  const std::filesystem::path report = folder / "report.html";
  std::error_code ignored;
  if (std::filesystem::exists(report, ignored)) check_results(arguments, {{"the report", report}});

  Profile recording(folder, arguments.profile_options);
  run_without_printing(arguments, host);
  const ProfileResult result = recording.stop();
  if (arguments.json) {
    print_json({{"report", result.report.native()}, {"findings", result.findings}});
  } else {
    for (const std::string& finding : result.findings) print(join("- ", finding, "\n"));
    print(join("\nThe report is ", printable(result.report.native()), "\n"));
  }
  return 0;
}

}  // namespace hr::cli
