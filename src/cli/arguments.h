// What the command line has asked for. options.cc gives each field's flag and help.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "headrace/language_model.h"
#include "headrace/model.h"
#include "headrace/quantize.h"
#include "headrace/trainer.h"
#include "serve/server.h"

namespace hr::cli {

struct TrainingArguments {
  /// The options that the trainer takes just as they are given.
  TrainerOptions options;

  // The data.
  std::vector<std::string> targets;
  std::vector<std::string> target_columns;
  double validation = 0;
  bool no_shuffle = false;
  bool drop_last = false;

  // What is trained, and how.
  std::vector<std::string> losses;
  std::vector<std::string> trainable;
  std::vector<std::string> lora;
  int64_t lora_rank = 8;
  std::string optimizer;
  std::optional<double> learning_rate;
  std::optional<double> momentum;
  std::optional<double> weight_decay;
  std::string schedule = "constant";
  int64_t warmup = 0;
  std::optional<int64_t> epochs;
  std::optional<int64_t> patience;
  std::string memory_budget;

  // The files beside the trained model.
  std::string checkpoint;
  bool resume = false;
  std::string plot;
};

/// Its data is given as for training.
struct QuantisingArguments {
  QuantizeOptions options;
  std::string report;
};

struct LanguageArguments {
  /// The options that the model takes just as they are given.
  GenerateOptions options;
  std::string prompt;
  bool is_chat = false;
  std::optional<std::string> system;
  std::string schema_file;
  std::optional<int64_t> context;
  std::string weights;
};

/// One struct serves all subcommands. Each reads the fields that it has options for.
struct Arguments {
  ModelOptions model_options() const;

  /// The model or the pipeline.
  std::string file;
  std::vector<std::string> inputs;
  std::string output;
  bool json = false;

  // How a model is compiled.
  std::vector<std::string> dims;
  std::vector<std::string> shapes;
  std::string signature;
  std::string precision;
  std::string device = "cpu";
  std::vector<std::string> places;
  std::string executor = "linear";
  bool scheduler = false;
  bool profiling_mode = false;
  int threads = 0;
  int dump_level = 0;
  std::string dump_dir;

  // The compile cache.
  std::string cache_dir;
  std::optional<std::string> key;
  std::string max_size;

  // For one or two subcommands each.
  std::string read_as;
  ImageOptions images;
  std::string labels;
  std::optional<int> top;
  bool plan = false;
  bool dot = false;
  int runs = 0;
  std::string profile_options = "{}";
  std::vector<std::string> compared;
  TrainingArguments training;
  QuantisingArguments quantising;
  LanguageArguments language;
  serve::Settings serving;
};

}  // namespace hr::cli
