#include <fmt/format.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/file.h"
#include "cli/overwrites.h"
#include "headrace/profile.h"
#include "profile/outputs.h"

namespace hr::cli {

static void print_changes(const char* title, const Json& rows) {
  constexpr size_t kMostRows = 12;
  if (rows.empty()) return;
  print(fmt::format("{:>10} {:>10} {:>8}  {}\n", "before", "after", "change", title));
  for (size_t i = 0; i < std::min(rows.size(), kMostRows); ++i) {
    const Json &before = rows[i]["before_us"], &after = rows[i]["after_us"];
    const auto shown = [](const Json& time) { return time.is_null() ? "-" : profile::readable_time(time); };
    const std::string change =
        before.is_null()  ? "new"
        : after.is_null() ? "gone"
                          : fmt::format("{:+.0f}%", 100 * (after.get<double>() / before.get<double>() - 1));
    print(fmt::format("{:>10} {:>10} {:>8}  {}\n", shown(before), shown(after), change,
                      printable(rows[i]["name"].get<std::string>())));
  }
  print(rows.size() > kMostRows
            ? join("and ", rows.size() - kMostRows, " smaller changes, which --json lists\n\n")
            : "\n");
}

int compare_profiles(const Arguments& arguments) {
  const Json changes = profile::compare(profile::read_summary(arguments.compared[0]),
                                        profile::read_summary(arguments.compared[1]));
  if (arguments.json) return print(to_text(changes) + "\n"), 0;
  print_changes("median of", changes["latencies"]);
  print_changes("mean of kernel", changes["operators"]);
  return 0;
}

int record_profile(const Arguments& arguments, const Host& host) {
  try {
    profile::parse_options(arguments.profile_options);
  } catch (const InputError& error) {
    throw UsageError(error.what());
  }
  if (access(arguments.file.c_str(), R_OK) != 0) fail_on_file("open", arguments.file);
  std::filesystem::path folder = arguments.output;
  if (folder.empty()) folder = profile::parse_options(arguments.profile_options).output;
  if (folder.empty()) folder = "profile";
  // The other files get new names.
  if (std::error_code ignored; std::filesystem::exists(folder / "report.html", ignored))
    check_results(arguments, {{"the report", folder / "report.html"}});
  Profile recording(folder, arguments.profile_options);
  Arguments running = arguments;
  if (running.runs == 0) running.runs = 20;
  has_extension(arguments.file, ".json") ? run_flow(running, host, false) : bench_model(running, false);

  const ProfileResult result = recording.stop();
  if (arguments.json)
    return print(to_text({{"report", result.report.native()}, {"findings", result.findings}}) + "\n"), 0;
  for (const std::string& finding : result.findings) print(join("- ", finding, "\n"));
  print(join("\nThe report is ", printable(result.report.native()), "\n"));
  return 0;
}

}  // namespace hr::cli
