#include "cli/options.h"

#include <climits>
#include <string>

#include "cache/index.h"

namespace hr::cli {
namespace {

// Each use of the option takes one value, so that what follows it can be a positional argument.
template <class Value>
CLI::Option* add_value(CLI::App& command, const char* name, Value& value, const char* help) {
  return command.add_option(name, value, help)->allow_extra_args(false);
}

void add_json_flag(CLI::App& command, Arguments& arguments) {
  command.add_flag("--json", arguments.json, "Print JSON");
}

void add_sizes(CLI::App& command, Arguments& arguments) {
  add_value(command, "--dim", arguments.dims, "The size of a named axis, such as batch=8");
  add_value(command, "--shape", arguments.shapes, "The shape of an input, such as image=1x3x224x224");
}

void add_read_as(CLI::App& command, Arguments& arguments) {
  command
      .add_option("--as", arguments.read_as,
                  "What makes a message: each line of text or of JSON, or each file's text, path or arrays. "
                  "A model takes json and path. With path, each line of standard input is one")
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
  add_value(command, "--place", arguments.places, "NAME=DEVICE, for a node or an operator type")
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
  level->check(CLI::Range(0, 2));
  command.add_option("--dump-dir", arguments.dump_dir, "Where those go")->needs(level);
}

void add_precision(CLI::App& command, Arguments& arguments) {
  command.add_option("--precision", arguments.precision, "bf16 trades accuracy for speed")
      ->check(CLI::IsMember({"f32", "bf16"}));
}

void add_model_options(CLI::App& command, Arguments& arguments) {
  add_precision(command, arguments);
  add_engine_options(command, arguments);
}

// They need `images`, unless that is null.
void add_normalisation(CLI::App& command, Arguments& arguments, CLI::Option* images) {
  CLI::Option* mean =
      add_value(command, "--mean", arguments.images.mean,
                "Subtracted from pixels, which are from 0 to 1, such as 0.485,0.456,0.406. By "
                "default, from the model's metadata");
  CLI::Option* deviation =
      add_value(command, "--std", arguments.images.deviation, "What they are then divided by");
  for (CLI::Option* option : {mean, deviation}) {
    option->delimiter(',');
    if (images != nullptr) option->needs(images);
  }
}

// Gives the option for the inputs, which the others need.
CLI::Option* add_data_options(CLI::App& command, Arguments& arguments) {
  TrainingArguments& training = arguments.training;
  CLI::Option* inputs = command.add_option(
      "inputs,-i,--input", arguments.inputs,
      "x.npy, NAME=x.npy, all.npz, a .csv table, a raw file, or a folder with a folder of images "
      "for each class");
  add_value(command, "-t,--targets", training.targets, "A file of targets, unless the inputs hold them")
      ->needs(inputs);
  add_value(command, "--target-column", training.target_columns,
            "A table's column, by its name or its number from 1. By default `label`, or the last")
      ->needs(inputs);
  add_normalisation(command, arguments, inputs);
  return inputs;
}

void add_optimisation_options(CLI::App& train, TrainingArguments& training) {
  CLI::Option* epochs = add_value(train, "--epochs", training.epochs, "In all, with those of a checkpoint")
                            ->check(CLI::Range(1, 1 << 30));
  add_value(train, "--batch-size", training.options.batch_size, "By default, 32");
  add_value(train, "--loss", training.losses,
            "mse, cross_entropy or binary_cross_entropy; once, or for each output");
  add_value(train, "--reduction", training.options.reduction, "mean or sum");
  add_value(train, "--optimizer", training.optimizer, "By default, adam")
      ->check(CLI::IsMember({"sgd", "adam", "adamw"}));
  add_value(train, "--lr", training.learning_rate, "The learning rate. By default, 0.001");
  add_value(train, "--momentum", training.momentum, "For sgd");
  add_value(train, "--weight-decay", training.weight_decay, "By default 0, or 0.01 for adamw");
  add_value(train, "--schedule", training.schedule, "How the rate falls to 0")
      ->check(CLI::IsMember({"constant", "linear", "cosine"}))
      ->needs(epochs);
  add_value(train, "--warmup", training.warmup, "The updates over which the rate rises first");
  add_value(train, "--clip-norm", training.options.clip_norm, "The most that the gradients' norm may be");
  add_value(train, "--accumulate", training.options.accumulate, "The batches that make one update");
}

void add_fine_tuning_options(CLI::App& train, TrainingArguments& training) {
  add_value(train, "--trainable", training.trainable,
            "all, the last N operators with weights, or a name with * patterns");
  add_value(train, "--classes", training.options.classes,
            "A new last layer with this many outputs. By default, one for each class that the data names");
  CLI::Option* lora =
      add_value(train, "--lora", training.lora, "Matrix products to adapt, by name with * patterns");
  add_value(train, "--lora-rank", training.lora_rank, "By default, 8")->needs(lora);
  add_value(train, "--memory-budget", training.memory_budget,
            "The most working memory for a step, such as 500M");
}

void add_epoch_options(CLI::App& train, TrainingArguments& training) {
  add_value(train, "--validation", training.validation, "The share of the samples to hold out")
      ->check(CLI::Range(0.0, 1.0));
  add_value(train, "--patience", training.patience,
            "Stop after this many epochs that are no better, and keep the best");
  add_value(train, "--seed", training.options.seed, "For shuffling, dropout and new weights");
  train.add_flag("--no-shuffle", training.no_shuffle, "Take the samples in order");
  train.add_flag("--drop-last", training.drop_last, "Leave out a last batch that is short");
  CLI::Option* resume =
      train.add_flag("--resume", training.resume, "Go on from the checkpoint, if it exists");
  CLI::Option* checkpoint =
      add_value(train, "--checkpoint", training.checkpoint, "A file to save after each epoch");
  resume->needs(checkpoint);
  add_value(train, "--plot", training.plot, "An SVG file for the losses. By default, beside the output");
}

void define_train_command(CLI::App& app, Arguments& arguments) {
  CLI::App& train = *app.add_subcommand("train", "Fine-tune a model");
  train.add_option("file", arguments.file, "A model")->required();
  add_data_options(train, arguments)->required();
  add_value(train, "-o,--output", arguments.output, "The trained model: .onnx, or in the source's format")
      ->required();
  add_optimisation_options(train, arguments.training);
  add_fine_tuning_options(train, arguments.training);
  add_epoch_options(train, arguments.training);
  add_sizes(train, arguments);
  add_engine_options(train, arguments);
  add_json_flag(train, arguments);
}

void define_quantize_command(CLI::App& app, Arguments& arguments) {
  CLI::App& quantize =
      *app.add_subcommand("quantize", "Make a model smaller and faster, and measure what it loses");
  QuantizeOptions& options = arguments.quantising.options;
  quantize.add_option("file", arguments.file, "A model")->required();
  CLI::Option* inputs = add_data_options(quantize, arguments);
  add_value(quantize, "-o,--output", arguments.output, "The quantised ONNX model")->required();
  add_value(quantize, "--mode", options.mode, "By default, chosen from the model and the data")
      ->check(CLI::IsMember({"static", "dynamic", "weights"}));
  add_value(quantize, "--bits", options.bits, "By default, 8. Only weights take 4")
      ->check(CLI::IsMember({4, 8}));
  add_value(quantize, "--max-drop", options.max_drop,
            "The share of the accuracy, or else of the agreement, that may be lost")
      ->check(CLI::Range(0.0, 1.0));
  add_value(quantize, "--report", arguments.quantising.report,
            "A file for the report's page. By default, beside the output");
  add_sizes(quantize, arguments);
  for (const char* name : {"--dim", "--shape"}) quantize.get_option(name)->needs(inputs);
  add_json_flag(quantize, arguments);
}

void define_compile_command(CLI::App& app, Arguments& arguments) {
  CLI::App& compile = *app.add_subcommand("compile", "Fill the compile cache ahead of time");
  compile.add_option("file", arguments.file, "A model, or a pipeline's .json file")->required();
  add_sizes(compile, arguments);
  add_model_options(compile, arguments);
  add_json_flag(compile, arguments);
}

void define_cache_commands(CLI::App& app, Arguments& arguments) {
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
  for (CLI::App* command : {&list, &prune, &clear}) {
    command->add_option("folder", arguments.cache_dir, "The same as --cache-dir")->excludes("--cache-dir");
    add_json_flag(*command, arguments);
  }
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
      ->check(CLI::Range(1, INT_MAX));
  add_read_as(profile, arguments);
  add_sizes(profile, arguments);
  add_model_options(profile, arguments);
  CLI::Option* compare =
      profile.add_option("--compare", arguments.compared, "Two profiles' folders: before and after")
          ->expected(2);
  for (CLI::Option* other : profile.get_options()) {
    if (other != compare && other != profile.get_help_ptr()) compare->excludes(other);
  }
  add_json_flag(profile, arguments);
}

void define_run_command(CLI::App& app, Arguments& arguments) {
  CLI::App& run =
      *app.add_subcommand("run", "Run a model on images, JSON lines or arrays, or a pipeline over files");
  run.add_option("file", arguments.file, "A model, or a pipeline's .json file")->required();
  run.add_option("inputs,-i,--input", arguments.inputs,
                 "For a model: images, folders of them, .jsonl and .csv files, or for one run x.npy, x.json, "
                 "NAME=x.npy or all.npz. "
                 "For a pipeline: files. - is standard input");
  run.add_option("-o,--output", arguments.output,
                 "Where a model's outputs go: a .npz file, or .npy for a single one");
  add_value(run, "--labels", arguments.labels,
            "The classes' names: one to a line, a JSON list or a config.json. By default, from the model's "
            "metadata")
      ->excludes("--output");
  add_value(run, "--top", arguments.top,
            "How many classes to print. By default, 5; 0 prints the outputs instead")
      ->check(CLI::Range(0, INT_MAX))
      ->excludes("--output");
  add_normalisation(run, arguments, /*images=*/nullptr);
  add_sizes(run, arguments);
  add_read_as(run, arguments);
  add_model_options(run, arguments);
  add_json_flag(run, arguments);
}

void define_inspect_command(CLI::App& app, Arguments& arguments) {
  CLI::App& inspect = *app.add_subcommand("inspect", "Show what a model or a pipeline holds");
  inspect.add_option("file", arguments.file, "A model, or a pipeline's .json file")->required();
  inspect.add_flag("--plan", arguments.plan, "Compile a model and list its steps");
  inspect.add_flag("--dot", arguments.dot, "Draw a pipeline in Graphviz's language");
  add_sizes(inspect, arguments);
  add_plan_options(inspect, arguments);
  add_json_flag(inspect, arguments);
}

void define_bench_command(CLI::App& app, Arguments& arguments) {
  CLI::App& bench = *app.add_subcommand("bench", "Time a model");
  bench.add_option("file", arguments.file, "A model")->required();
  bench.add_option("inputs,-i,--input", arguments.inputs,
                   "As for run. By default, random floats and zero integers");
  bench.add_option("--runs", arguments.runs, "How many runs to time. By default, about two seconds' worth")
      ->check(CLI::Range(1, INT_MAX));
  add_sizes(bench, arguments);
  add_model_options(bench, arguments);
  add_json_flag(bench, arguments);
}

void add_sampling_options(CLI::App& command, LanguageArguments& language) {
  GenerateOptions& options = language.options;
  add_value(command, "-n,--max-tokens", options.max_tokens, "By default, until the context is full");
  add_value(command, "--temperature", options.temperature,
            "0 is greedy. This and the next four default to the model's");
  add_value(command, "--top-k", options.top_k, "Choose among this many of the likeliest tokens");
  add_value(command, "--top-p", options.top_p,
            "Choose among the likeliest that have this probability together");
  add_value(command, "--min-p", options.min_p,
            "Leave out tokens below this share of the likeliest's probability");
  add_value(command, "--repeat-penalty", options.repeat_penalty, "Above 1, earlier tokens get less likely");
  add_value(command, "--seed", options.seed, "The same seed gives the same answer");
  add_value(command, "--stop", options.stop, "End the answer before this text");
  add_value(command, "--schema", language.schema_file, "A file with a JSON Schema that the answer obeys");
  command.add_flag("--ignore-eos", options.ignore_eos, "Go on where the model would end");
}

void add_loading_options(CLI::App& command, Arguments& arguments) {
  LanguageArguments& language = arguments.language;
  add_value(command, "--context", language.context, "The most tokens in all. By default, the model's own");
  add_value(command, "--weights", language.weights, "Quantise a language model of floats as it is loaded")
      ->check(CLI::IsMember({"int8", "int4"}));
  add_value(command, "--threads", arguments.threads, "The most threads to use")->check(CLI::Range(1, 1024));
  add_value(command, "--cache-dir", arguments.cache_dir,
            "The compile cache's folder. By default, HEADRACE_CACHE_DIR");
}

void define_language_commands(CLI::App& app, Arguments& arguments) {
  LanguageArguments& language = arguments.language;
  CLI::App& generate = *app.add_subcommand("generate", "Let a language model go on from a text");
  CLI::App& chat = *app.add_subcommand("chat", "Talk with a language model, a line at a time");
  for (CLI::App* command : {&generate, &chat}) {
    command->add_option("model", arguments.file, "A GGUF file, a model's folder, or its name on the hub")
        ->required();
    add_value(*command, "--system", language.system, "A system message, with which a chat starts");
    add_sampling_options(*command, language);
    add_loading_options(*command, arguments);
    add_json_flag(*command, arguments);
  }
  generate.add_option("prompt,-p,--prompt", language.prompt, "The text, or - for standard input")->required();
  generate.add_flag("--chat", language.is_chat, "Answer the text as a user's message. --system does so too");
}

void define_serve_command(CLI::App& app, Arguments& arguments) {
  CLI::App& serve = *app.add_subcommand("serve", "Answer Triton's and OpenAI's clients over the network");
  serve::Settings& settings = arguments.serving;
  serve
      .add_option("paths", arguments.inputs,
                  "Models, pipeline files, language models and Triton repositories. NAME=PATH gives a name")
      ->required();
  add_value(serve, "--host", settings.host, "By default, 127.0.0.1. Anything wider needs a key");
  add_value(serve, "--port", settings.port, "For HTTP. By default, 8000; 0 takes a free one")
      ->check(CLI::Range(0, 65535));
  add_value(serve, "--grpc-port", settings.grpc_port, "By default, there is no gRPC")
      ->check(CLI::Range(0, 65535));
  add_value(serve, "--api-key", settings.api_key,
            "What clients must send. Better set HEADRACE_API_KEY, which other users cannot see");
  add_value(serve, "--allowed-host", settings.allowed_hosts,
            "Another name of the server, such as its proxy's");
  add_value(serve, "--max-request-size", arguments.max_size, "By default, 64M");
  add_value(serve, "--max-queue", settings.max_queue, "The most open requests to one model. By default, 256")
      ->check(CLI::Range(1, 1 << 30));
  add_value(serve, "--client-timeout", settings.client_timeout,
            "The seconds for which a client may stall. By default, 20")
      ->check(CLI::Range(0.001, 86400.0));
  add_loading_options(serve, arguments);
  serve.add_option("--device", arguments.device, "cpu, cuda or cuda:N");
  add_precision(serve, arguments);
}

}  // namespace

void define_options(CLI::App& app, Arguments& arguments) {
  app.set_version_flag("--version", "headrace " HEADRACE_VERSION);
  app.require_subcommand(1);
  define_run_command(app, arguments);
  define_inspect_command(app, arguments);
  define_bench_command(app, arguments);
  define_train_command(app, arguments);
  define_quantize_command(app, arguments);
  define_language_commands(app, arguments);
  define_serve_command(app, arguments);
  define_compile_command(app, arguments);
  define_cache_commands(app, arguments);
  define_profile_command(app, arguments);
  CLI::App& ops = *app.add_subcommand("ops", "List the supported operators");
  add_json_flag(ops, arguments);
}

}  // namespace hr::cli
