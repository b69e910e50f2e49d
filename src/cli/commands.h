// The subcommands. Each prints its results and gives the exit status.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/command.h"
#include "formats/json.h"

namespace hr::cli {

struct Arguments {
  std::string file;
  std::vector<std::string> inputs, dims, shapes;
  std::string output, read_as;
  int threads = 0, runs = 0;
  bool json = false, plan = false, dot = false;
};

/// The command line is at fault.
class UsageError : public Error {
 public:
  using Error::Error;
};

int run_model(const Arguments& arguments);
int run_flow(const Arguments& arguments, const Host& host);
int inspect_model(const Arguments& arguments);
int inspect_flow(const Arguments& arguments, const Host& host);
int bench_model(const Arguments& arguments);
int list_operators(const Arguments& arguments);

/// To standard output. Throws FileError if that cannot be written.
void print(std::string_view text);
bool has_extension(const std::string& path, std::string_view lower_case);

}  // namespace hr::cli
