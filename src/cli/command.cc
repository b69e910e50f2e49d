#include "cli/command.h"

#include <strings.h>

#include <algorithm>
#include <cstdio>

#include "base/fail.h"
#include "base/file.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/overwrites.h"

namespace hr::cli {
namespace {

void refuse(const CLI::App& command, std::initializer_list<const char*> options, std::string_view reason) {
  for (const char* name : options) {
    const CLI::Option* option = command.get_option_no_throw(name);
    if (option != nullptr && option->count() > 0) fail<UsageError>(name, " ", reason);
  }
}

void refuse_placement(const CLI::App& command, std::string_view reason) {
  refuse(command, {"--device", "--place", "--executor", "--scheduler", "--profiling-mode"}, reason);
}

int dispatch(const CLI::App& command, const Arguments& arguments, const Host& host) {
  const std::string& name = command.get_name();
  if (name == "ops") return list_operators(arguments);
  if (name == "train") return train_model(arguments);
  if (!arguments.file.empty()) check_results(arguments, {});
  if (has_extension(arguments.file, ".json")) {
    refuse(command, {"--dump-level", "--threads", "--precision", "--signature"},
           "is for models, not pipelines");
    refuse_placement(command, "is for models, not pipelines");
  }
  if (name == "bench") return bench_model(arguments);
  if (name == "cache") return manage_cache(arguments, command.get_subcommands()[0]->get_name());
  if (name == "profile") {
    if (!arguments.compared.empty()) return compare_profiles(arguments);
    if (arguments.file.empty()) fail<UsageError>("profile needs a file, or --compare with two folders");
    has_extension(arguments.file, ".json")
        ? refuse(command, {"--runs", "--dim", "--shape"}, "is for models, not pipelines")
        : refuse(command, {"--as"}, "is for pipelines, not models");
    return record_profile(arguments, host);
  }
  if (name == "compile") return compile_ahead(arguments, host);
  if (has_extension(arguments.file, ".json")) {
    refuse(command, {"--output", "--plan", "--dim", "--shape"}, "is for models, not pipelines");
    if (arguments.dot) refuse(command, {"--json"}, "does not go with --dot");
    return name == "run" ? run_flow(arguments, host) : inspect_flow(arguments, host);
  }
  refuse(command, {"--as", "--dot"}, "is for pipelines, not models");
  if (name == "inspect" && !arguments.plan) {
    refuse(command, {"--dim", "--shape"}, "needs --plan");
    refuse_placement(command, "needs --plan");
  }
  return name == "run" ? run_model(arguments) : inspect_model(arguments);
}

}  // namespace

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    fail_on_file("write", "standard output");
}

bool has_extension(const std::string& path, std::string_view lower_case) {
  return path.size() >= lower_case.size() &&
         strncasecmp(&path[path.size() - lower_case.size()], lower_case.data(), lower_case.size()) == 0;
}

int run_command(std::vector<std::string> arguments, const Host& host) {
  CLI::App app("Runs, inspects, profiles, compiles and trains models and pipelines.", "headrace");
  Arguments parsed;
  define_options(app, parsed);
  try {
    std::ranges::reverse(arguments);
    app.parse(arguments);
    return dispatch(*app.get_subcommands()[0], parsed, host);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const std::exception& error) {
    std::fputs(join("headrace: ", error.what(), "\n").c_str(), stderr);
    return dynamic_cast<const UsageError*>(&error) != nullptr ? 2 : 1;
  }
}

}  // namespace hr::cli
