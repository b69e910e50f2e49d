// The subcommands. Each prints its results and gives the exit status.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "cli/arguments.h"
#include "cli/command.h"
#include "formats/json.h"
#include "headrace/error.h"

namespace hr::cli {

/// The command line is at fault.
class UsageError : public Error {
 public:
  using Error::Error;
};

int run_model(const Arguments& arguments);
/// Whether `run` is given images, lines of JSON or tables, each of which makes a run of the model.
bool names_samples(const Arguments& arguments);
int run_on_samples(const Arguments& arguments);
/// `profile` runs a pipeline or times a model without printing, since it has findings of its own to print.
int run_flow(const Arguments& arguments, const Host& host, bool prints_results = true);
int inspect_model(const Arguments& arguments);
int inspect_flow(const Arguments& arguments, const Host& host);
int bench_model(const Arguments& arguments, bool prints_times = true);
int record_profile(const Arguments& arguments, const Host& host);
int compare_profiles(const Arguments& arguments);
int train_model(const Arguments& arguments);
int quantize_model(const Arguments& arguments);
int generate_text(const Arguments& arguments, const Host& host);
int chat(const Arguments& arguments, const Host& host);
int serve_models(const Arguments& arguments, const Host& host);
int list_operators(const Arguments& arguments);
int compile_ahead(const Arguments& arguments, const Host& host);
/// `action` is "list", "prune" or "clear".
int manage_cache(const Arguments& arguments, const std::string& action);

/// To standard output. Throws FileError if that cannot be written.
void print(std::string_view text);
/// On one line.
void print_json(const Json& json);
/// To standard error.
void print_note(const std::string& text);
/// Such as "1.5 MiB".
std::string mebibytes_text(int64_t bytes);

/// In any mix of upper and lower case.
bool has_extension(const std::string& path, std::string_view extension);
bool is_pipeline_name(const std::string& path);

}  // namespace hr::cli
