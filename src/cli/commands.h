// The subcommands. Each prints its results and gives the exit status.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/command.h"
#include "formats/json.h"
#include "headrace/trainer.h"

namespace hr::cli {

struct TrainingArguments {
  /// Those that need no translating.
  TrainerOptions options;
  std::vector<std::string> targets, target_columns, losses, trainable, lora;
  std::string optimizer, schedule = "constant", memory_budget, checkpoint, plot;
  std::optional<double> rate, momentum, weight_decay;
  std::optional<int64_t> epochs, patience;
  int64_t warmup = 0, lora_rank = 8;
  double validation = 0;
  std::vector<double> mean, deviation;
  bool resumes = false, keeps_order = false, drops_last = false;
};

struct Arguments {
  std::string file;
  std::vector<std::string> inputs, dims, shapes, places;
  std::string output, read_as, signature, precision, device = "cpu", executor = "linear";
  std::string cache_dir, max_size, dump_dir, profile_options = "{}";
  std::vector<std::string> compared;
  std::optional<std::string> key;
  int threads = 0, runs = 0, dump_level = 0;
  bool json = false, plan = false, dot = false, scheduler = false, profiling_mode = false;
  TrainingArguments training;

  ModelOptions model_options() const {
    std::map<std::string, std::string> placement;
    for (const std::string& place : places)
      placement[place.substr(0, place.rfind('='))] = place.substr(place.rfind('=') + 1);
    return {.threads = threads,
            .cache_dir = cache_dir,
            .key = key,
            .precision = precision == "bf16" ? Precision::kBFloat16 : Precision::kFloat32,
            .device = device,
            .placement = placement,
            .signature = signature,
            .dump_level = dump_level,
            .dump_dir = dump_dir,
            .executor = executor,
            .scheduler = scheduler,
            .profiling_mode = profiling_mode};
  }
};

/// The command line is at fault.
class UsageError : public Error {
 public:
  using Error::Error;
};

int run_model(const Arguments& arguments);
int run_flow(const Arguments& arguments, const Host& host, bool prints_results = true);
int inspect_model(const Arguments& arguments);
int inspect_flow(const Arguments& arguments, const Host& host);
int bench_model(const Arguments& arguments, bool prints_times = true);
int record_profile(const Arguments& arguments, const Host& host);
int compare_profiles(const Arguments& arguments);
int train_model(const Arguments& arguments);
int list_operators(const Arguments& arguments);
int compile_ahead(const Arguments& arguments, const Host& host);
/// `action` is "list", "prune" or "clear".
int manage_cache(const Arguments& arguments, const std::string& action);

/// To standard output. Throws FileError if that cannot be written.
void print(std::string_view text);
bool is_image_name(const std::string& path);
bool has_extension(const std::string& path, std::string_view lower_case);

}  // namespace hr::cli
