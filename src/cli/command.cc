#include "cli/command.h"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <cstdio>
#include <span>

#include "base/fail.h"
#include "base/file.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/overwrites.h"
#include "cli/result_printer.h"

namespace hr::cli {
namespace {

constexpr int kFailureStatus = 1;
constexpr int kWrongUsageStatus = 2;

constexpr std::string_view kOnlyForModels = "is for models, not pipelines";
constexpr std::string_view kOnlyForPipelines = "is for pipelines, not models";

// An option that would have no effect is an error, and `reason` says why.
void refuse_options(const CLI::App& command, std::initializer_list<const char*> options,
                    std::string_view reason) {
  for (const char* name : options) {
    const CLI::Option* option = command.get_option_no_throw(name);
    if (option != nullptr && option->count() > 0) fail<UsageError>(name, " ", reason);
  }
}

void refuse_placement_options(const CLI::App& command, std::string_view reason) {
  refuse_options(command, {"--device", "--place", "--executor", "--scheduler", "--profiling-mode"}, reason);
}

int dispatch_profile(const CLI::App& command, const Arguments& arguments, const Host& host) {
  if (!arguments.compared.empty()) return compare_profiles(arguments);
  if (arguments.file.empty()) fail<UsageError>("profile needs a file, or --compare with two folders");
  if (is_pipeline_name(arguments.file)) {
    refuse_options(command, {"--runs", "--dim", "--shape"}, kOnlyForModels);
  } else {
    refuse_options(command, {"--as"}, kOnlyForPipelines);
  }
  return record_profile(arguments, host);
}

int dispatch_run_or_inspect(const CLI::App& command, const Arguments& arguments, const Host& host) {
  const bool is_run = command.get_name() == "run";
  if (is_pipeline_name(arguments.file)) {
    refuse_options(command,
                   {"--output", "--plan", "--dim", "--shape", "--mean", "--std", "--labels", "--top"},
                   kOnlyForModels);
    if (arguments.dot) refuse_options(command, {"--json"}, "does not go with --dot");
    return is_run ? run_flow(arguments, host) : inspect_flow(arguments, host);
  }
  refuse_options(command, {"--dot"}, kOnlyForPipelines);
  if (is_run && names_samples(arguments)) return run_on_samples(arguments);
  if (is_run) {
    refuse_options(command, {"--dim", "--shape", "--mean", "--std", "--labels", "--top"},
                   "is for images and JSON lines");
    return run_model(arguments);
  }
  if (!arguments.plan) {
    refuse_options(command, {"--dim", "--shape"}, "needs --plan");
    refuse_placement_options(command, "needs --plan");
  }
  return inspect_model(arguments);
}

// CLI11 would only say that a subcommand is required.
void refuse_unknown_subcommand(const CLI::App& app, std::span<const std::string> words) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands(/*filter=*/{})) names.push_back(command->get_name());
  if (names.empty() || words.empty() || words[0].starts_with('-')) return;
  if (std::ranges::count(names, words[0]) == 0)
    fail<UsageError>("there is no subcommand ", quote(words[0]), suggest(words[0], names));
  refuse_unknown_subcommand(*app.get_subcommand(words[0]), words.subspan(1));
}

int dispatch(const CLI::App& command, const Arguments& arguments, const Host& host) {
  const std::string& name = command.get_name();
  if (name == "ops") return list_operators(arguments);
  if (name == "cache") return manage_cache(arguments, command.get_subcommands()[0]->get_name());
  if (name == "train") return train_model(arguments);
  if (name == "quantize") return quantize_model(arguments);
  if (name == "generate") return generate_text(arguments, host);
  if (name == "chat") return chat(arguments, host);
  if (name == "serve") return serve_models(arguments, host);
  // Even a subcommand that saves nothing could have its standard output sent to one of its inputs.
  if (!arguments.file.empty()) check_results(arguments, {});
  if (is_pipeline_name(arguments.file)) {
    refuse_options(command, {"--dump-level", "--threads", "--precision", "--signature"}, kOnlyForModels);
    refuse_placement_options(command, kOnlyForModels);
  }
  if (name == "bench") return bench_model(arguments);
  if (name == "compile") return compile_ahead(arguments, host);
  if (name == "profile") return dispatch_profile(command, arguments, host);
  return dispatch_run_or_inspect(command, arguments, host);
}

}  // namespace

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    fail_on_file("write", "standard output");
}

void print_json(const Json& json) { print(to_text(json) + "\n"); }

void print_note(const std::string& text) { std::fputs(text.c_str(), stderr); }

std::string mebibytes_text(int64_t bytes) {
  return fmt::format("{:.1f} MiB", static_cast<double>(bytes) / 0x1p20);
}

bool has_extension(const std::string& path, std::string_view extension) {
  return path.size() >= extension.size() &&
         strncasecmp(&path[path.size() - extension.size()], extension.data(), extension.size()) == 0;
}

bool is_pipeline_name(const std::string& path) { return has_extension(path, ".json"); }

int run_command(std::vector<std::string> arguments, const Host& host) {
  CLI::App app(
      "Runs, inspects, profiles, compiles, trains, quantises and serves models and pipelines, and generates "
      "text.",
      "headrace");
  Arguments parsed;
  define_options(app, parsed);
  try {
    if (!arguments.empty() && arguments[0] == "help") {
      arguments.erase(arguments.begin());
      arguments.emplace_back("--help");
    }
    refuse_unknown_subcommand(app, arguments);
    if (arguments.empty()) {
      print_note("headrace: give a subcommand\n\n" + app.help());
      return kWrongUsageStatus;
    }
    // CLI11 takes them from the back.
    std::ranges::reverse(arguments);
    app.parse(arguments);
    return dispatch(*app.get_subcommands()[0], parsed, host);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsageStatus;
  } catch (const NodeError& error) {
    print_note(join("headrace: ", error.what(), printable(place_of_failure(error, host)), "\n"));
    return kFailureStatus;
  } catch (const std::exception& error) {
    print_note(join("headrace: ", error.what(), "\n"));
    return dynamic_cast<const UsageError*>(&error) != nullptr ? kWrongUsageStatus : kFailureStatus;
  }
}

}  // namespace hr::cli
