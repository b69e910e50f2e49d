#include "cli/options.h"

#include "cache/index.h"

namespace hr::cli {
namespace {

void add_sizes(CLI::App& command, Arguments& arguments) {
  command.add_option("--dim", arguments.dims, "The size of a named axis, such as batch=8")
      ->allow_extra_args(false);
  command.add_option("--shape", arguments.shapes, "The shape of an input, such as image=1x3x224x224")
      ->allow_extra_args(false);
}

void add_read_as(CLI::App& command, Arguments& arguments) {
  command
      .add_option("--as", arguments.read_as,
                  "What makes a pipeline's message: each line of text or of JSON, or each file's text, path "
                  "or arrays")
      ->check(CLI::IsMember({"lines", "json", "text", "path", "arrays"}));
}

void add_cache(CLI::App& command, Arguments& arguments,
               const std::string& key_help = "A name for the entries") {
  command.add_option("--cache-dir", arguments.cache_dir,
                     "The compile cache's folder. By default, HEADRACE_CACHE_DIR");
  command.add_option("--key", arguments.key, key_help)->check([](const std::string& key) {
    return cache::is_valid_key(key) ? "" : "a key is 1 to 128 letters, digits, _ or -";
  });
}

void add_plan_options(CLI::App& command, Arguments& arguments) {
  command.add_option("--signature", arguments.signature, "Which of a TFLite or circle model's signatures");
  command.add_option("--device", arguments.device, "cpu, cuda or cuda:N");
  command.add_option("--place", arguments.places, "NAME=DEVICE, for a node or an operator type")
      ->allow_extra_args(false)
      ->check([](const std::string& place) {
        return place.find('=') == std::string::npos ? "it must be NAME=DEVICE" : "";
      });
  command.add_option("--executor", arguments.executor, "The order of the steps")
      ->check(CLI::IsMember({"linear", "dataflow", "parallel"}));
  command.add_flag("--scheduler", arguments.scheduler, "Place and rank operations by their measured times");
  command.add_flag("--profiling-mode", arguments.profiling_mode,
                   "Measure those times, and keep them in the cache");
}

void add_engine_options(CLI::App& command, Arguments& arguments) {
  command.add_option("--threads", arguments.threads, "The most threads to use")->check(CLI::Range(1, 1024));
  add_plan_options(command, arguments);
  add_cache(command, arguments);
  CLI::Option* level =
      command.add_option("--dump-level", arguments.dump_level,
                         "1 draws the stages of compiling as .dot files, and 2 their constants too");
  command.add_option("--dump-dir", arguments.dump_dir, "Where those go")
      ->needs(level->check(CLI::Range(0, 2)));
}

void add_model_options(CLI::App& command, Arguments& arguments) {
  command.add_option("--precision", arguments.precision, "bf16 trades accuracy for speed")
      ->check(CLI::IsMember({"f32", "bf16"}));
  add_engine_options(command, arguments);
}

void define_train_command(CLI::App& app, Arguments& arguments) {
  CLI::App& train = *app.add_subcommand("train", "Fine-tune a model");
  TrainingArguments& own = arguments.training;
  const auto add = [&](const char* name, auto& value, const char* help) {
    return train.add_option(name, value, help)->allow_extra_args(false);
  };
  train.add_option("file", arguments.file, "A model")->required();
  train
      .add_option("inputs,-i,--input", arguments.inputs,
                  "x.npy, NAME=x.npy, all.npz, a .csv table, a raw file, or a folder with a folder of images "
                  "for each class")
      ->required();
  add("-o,--output", arguments.output, "The trained model: .onnx, or in the source's format")->required();
  add("-t,--targets", own.targets, "A file of targets, unless the inputs hold them");
  add("--target-column", own.target_columns,
      "A table's column, by its name or its number from 1. By default `label`, or the last");
  add("--mean", own.mean, "Subtracted from images, which are from 0 to 1, such as 0.485,0.456,0.406")
      ->delimiter(',');
  add("--std", own.deviation, "What they are then divided by")->delimiter(',')->check(CLI::PositiveNumber);
  CLI::Option* epochs =
      add("--epochs", own.epochs, "In all, with those of a checkpoint")->check(CLI::Range(1, 1 << 30));
  add("--batch-size", own.options.batch_size, "By default, 32");
  add("--loss", own.losses, "mse, cross_entropy or binary_cross_entropy; once, or for each output");
  add("--reduction", own.options.reduction, "mean or sum");
  add("--optimizer", own.optimizer, "By default, adam")->check(CLI::IsMember({"sgd", "adam", "adamw"}));
  add("--lr", own.rate, "The learning rate. By default, 0.001");
  add("--momentum", own.momentum, "For sgd");
  add("--weight-decay", own.weight_decay, "By default 0, or 0.01 for adamw");
  add("--schedule", own.schedule, "How the rate falls to 0")
      ->check(CLI::IsMember({"constant", "linear", "cosine"}))
      ->needs(epochs);
  add("--warmup", own.warmup, "The updates over which the rate rises first");
  add("--clip-norm", own.options.clip_norm, "The most that the gradients' norm may be");
  add("--accumulate", own.options.accumulate, "The batches that make one update");
  add("--trainable", own.trainable, "all, the last N operators with weights, or a name with * patterns");
  add("--classes", own.options.classes, "A new head with this many outputs");
  add("--lora-rank", own.lora_rank, "By default, 8")
      ->needs(add("--lora", own.lora, "Matrix products to adapt, by name with * patterns"));
  add("--memory-budget", own.memory_budget, "The most working memory for a step, such as 500M");
  add("--validation", own.validation, "The share of the samples to hold out")->check(CLI::Range(0.0, 1.0));
  add("--patience", own.patience, "Stop after this many epochs that are no better, and keep the best");
  add("--seed", own.options.seed, "For shuffling, dropout and new weights");
  train.add_flag("--no-shuffle", own.keeps_order, "Take the samples in order");
  train.add_flag("--drop-last", own.drops_last, "Leave out a last batch that is short");
  train.add_flag("--resume", own.resumes, "Go on from the checkpoint, if it exists")
      ->needs(add("--checkpoint", own.checkpoint, "A file to save after each epoch"));
  add("--plot", own.plot, "An SVG file for the losses. By default, beside the output");
  add_sizes(train, arguments);
  add_engine_options(train, arguments);
  train.add_flag("--json", arguments.json, "Print JSON");
}

void define_cache_commands(CLI::App& app, Arguments& arguments) {
  CLI::App& compile = *app.add_subcommand("compile", "Fill the compile cache ahead of time");
  compile.add_option("file", arguments.file, "A model, or a pipeline's .json file")->required();
  add_sizes(compile, arguments);
  add_model_options(compile, arguments);

  CLI::App& cache = *app.add_subcommand("cache", "Manage the compile cache")->require_subcommand(1);
  CLI::App& list = *cache.add_subcommand("list", "Show what each entry belongs to");
  CLI::App& prune =
      *cache.add_subcommand("prune", "Remove what is damaged, and what was least recently used");
  CLI::App& clear = *cache.add_subcommand("clear", "Remove all entries");
  prune.add_option("--max-size", arguments.max_size,
                   "The size to get under, such as 500M. By default, the cache's limit");
  add_cache(list, arguments, "Only this key's entries");
  add_cache(prune, arguments, "Remove all of this key's entries too");
  add_cache(clear, arguments, "Only this key's entries");
  for (CLI::App* command : {&list, &prune, &clear})
    command->add_option("folder", arguments.cache_dir, "The same as --cache-dir")->excludes("--cache-dir");
  for (CLI::App* command : {&compile, &list, &prune, &clear})
    command->add_flag("--json", arguments.json, "Print JSON");
}

void define_profile_command(CLI::App& app, Arguments& arguments) {
  CLI::App& profile =
      *app.add_subcommand("profile", "Profile a model or a pipeline, or compare two profiles");
  profile.add_option("file", arguments.file, "A model, or a pipeline's .json file");
  profile.add_option("inputs,-i,--input", arguments.inputs,
                     "As for bench with a model, and as for run with a pipeline");
  profile.add_option("-o,--output", arguments.output, "The folder for the profile. By default, ./profile");
  profile.add_option("--options", arguments.profile_options, R"(JSON, such as {"task_time": "l0"})");
  profile.add_option("--runs", arguments.runs, "How often to run a model after its warm-up. By default, 20")
      ->check(CLI::PositiveNumber);
  add_read_as(profile, arguments);
  add_sizes(profile, arguments);
  add_model_options(profile, arguments);
  CLI::Option* compare =
      profile.add_option("--compare", arguments.compared, "Two profiles' folders: before and after")
          ->expected(2);
  for (CLI::Option* other : profile.get_options(
           [&](CLI::Option* option) { return option != compare && option != profile.get_help_ptr(); }))
    compare->excludes(other);
  profile.add_flag("--json", arguments.json, "Print JSON");
}

}  // namespace

void define_options(CLI::App& app, Arguments& arguments) {
  app.set_version_flag("--version", "headrace " HEADRACE_VERSION);
  app.require_subcommand(1);

  CLI::App& run =
      *app.add_subcommand("run", "Run a model on arrays, or a pipeline over files or standard input");
  run.add_option("file", arguments.file, "A model, or a pipeline's .json file")->required();
  run.add_option("inputs,-i,--input", arguments.inputs,
                 "For a model: x.npy, NAME=x.npy or all.npz. For a pipeline: files, or - for standard input");
  run.add_option("-o,--output", arguments.output,
                 "Where a model's outputs go: a .npz file, or .npy for a single one");
  add_read_as(run, arguments);
  add_model_options(run, arguments);

  CLI::App& inspect = *app.add_subcommand("inspect", "Show what a model or a pipeline holds");
  inspect.add_option("file", arguments.file, "A model, or a pipeline's .json file")->required();
  inspect.add_flag("--plan", arguments.plan, "Compile a model and list its steps");
  inspect.add_flag("--dot", arguments.dot, "Draw a pipeline in Graphviz's language");
  add_sizes(inspect, arguments);
  add_plan_options(inspect, arguments);

  CLI::App& bench = *app.add_subcommand("bench", "Time a model");
  bench.add_option("file", arguments.file, "A model")->required();
  bench.add_option("inputs,-i,--input", arguments.inputs,
                   "As for run. By default, random floats and zero integers");
  bench.add_option("--runs", arguments.runs, "How many runs to time. By default, about two seconds' worth")
      ->check(CLI::PositiveNumber);
  add_sizes(bench, arguments);
  add_model_options(bench, arguments);

  define_train_command(app, arguments);
  define_cache_commands(app, arguments);
  define_profile_command(app, arguments);

  CLI::App& ops = *app.add_subcommand("ops", "List the supported operators");
  for (CLI::App* command : {&run, &inspect, &bench, &ops})
    command->add_flag("--json", arguments.json, "Print JSON");
}

}  // namespace hr::cli
