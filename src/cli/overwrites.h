// Keeping the command from writing over the files that it reads.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/commands.h"

namespace hr::cli {

/// A file that a subcommand will write, and the option or the words that name it.
struct ResultFile {
  std::string role;
  std::filesystem::path path;
};

/// `chosen`, or else the output's name with that extension. Empty if the output is a pipe or a device.
std::filesystem::path path_beside_output(const Arguments& arguments, const std::string& chosen,
                                         const char* extension);
/// Throws UsageError if one of the results, or standard output, would destroy a file that the command reads
/// or another result. Throws FileError if one cannot be written. Empty paths are skipped.
void check_results(const Arguments& arguments, const std::vector<ResultFile>& results);
/// As `print`, but to standard error if one of the results goes to standard output.
void print_report(const std::vector<ResultFile>& results, const std::string& text);

}  // namespace hr::cli
