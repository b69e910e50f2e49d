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

std::string describe_change(const Json& before, const Json& after) {
  if (before.is_null()) return "new";
  if (after.is_null()) return "gone";
  return fmt::format("{:+.0f}%", 100 * (after.get<double>() / before.get<double>() - 1));
}

void print_changes(const char* title, const Json& rows) {
  constexpr size_t kMaxRows = 12;
  if (rows.empty()) return;
  print(fmt::format("{:>10} {:>10} {:>8}  {}\n", "before", "after", "change", title));
  for (size_t i = 0; i < std::min(rows.size(), kMaxRows); ++i) {
    const Json& before = rows[i]["before_us"];
    const Json& after = rows[i]["after_us"];
    print(fmt::format("{:>10} {:>10} {:>8}  {}\n", time_or_dash(before), time_or_dash(after),
                      describe_change(before, after), printable(rows[i]["name"].get<std::string>())));
  }
  if (rows.size() > kMaxRows)
    print(join("and ", rows.size() - kMaxRows, " smaller changes, which --json lists\n"));
  print("\n");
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
  } else {
    print_changes("median of", changes["latencies"]);
    print_changes("mean of kernel", changes["operators"]);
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
