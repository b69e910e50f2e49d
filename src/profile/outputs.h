// The files of a profile. Each is a view of one analysis.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "formats/json.h"
#include "profile/analysis.h"

namespace hr::profile {

/// Names the files of one profile.
struct ProfileFiles {
  std::filesystem::path folder;
  std::string timestamp;

  std::filesystem::path path_of(const std::string& name, const std::string& extension) const {
    return folder / (name + "_" + timestamp + extension);
  }
};

void write_tables(const Analysis& analysis, const ProfileFiles& files);
/// In Chrome's trace format.
void write_trace(const Analysis& analysis, const std::filesystem::path& path);

std::vector<std::string> findings_of(const Analysis& analysis);
/// What was not measured, or is only counted or estimated, and why.
std::vector<std::string> notes_of(const Analysis& analysis);
/// The contents of summary_*.json, from which the report is drawn too.
Json summary_of(const Analysis& analysis);
void write_report(const Analysis& analysis, const Json& summary, const std::filesystem::path& path);

/// `path` is a summary, or a folder whose newest one is meant. Throws FileError or InputError.
Json read_summary(const std::filesystem::path& path);
/// Each one's throughput and totals, and then lists of changes, with the largest first.
Json compare(const Json& before, const Json& after);

/// Such as "12 µs" or "3.4 ms".
std::string readable_time(double microseconds);

}  // namespace hr::profile
