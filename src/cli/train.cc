// `headrace train`.
#include <algorithm>
#include <cmath>
#include <memory>
#include <span>
#include <variant>

#include "base/fail.h"
#include "base/file.h"
#include "base/numbers.h"
#include "base/paths.h"
#include "base/shape.h"
#include "cli/image_options.h"
#include "cli/loss_plot.h"
#include "cli/overwrites.h"
#include "cli/training_data.h"
#include "data/classes.h"
#include "data/description.h"
#include "data/image_files.h"
#include "formats/model_file.h"
#include "formats/onnx.h"

namespace hr::cli {
namespace {

Optimizer optimizer_named(const TrainingArguments& training) {
  if (training.optimizer == "sgd") return SGD{.momentum = training.momentum.value_or(0)};
  if (training.optimizer == "adamw") return AdamW();
  return Adam();
}

// Nothing if no option is about the optimizer, so that a circle file's own can apply.
std::optional<Optimizer> optimizer_of(const TrainingArguments& training) {
  if (training.momentum && training.optimizer != "sgd") fail<UsageError>("--momentum needs --optimizer sgd");
  if (training.optimizer.empty() && !training.learning_rate && !training.weight_decay) return std::nullopt;
  Optimizer optimizer = optimizer_named(training);
  const auto apply_options = [&](auto& settings) {
    settings.lr = training.learning_rate.value_or(settings.lr);
    settings.weight_decay = training.weight_decay.value_or(settings.weight_decay);
  };
  std::visit(apply_options, optimizer);
  return optimizer;
}

// "all", a count of operators, or names.
decltype(TrainerOptions::trainable) trainable_of(const std::vector<std::string>& given) {
  if (given.empty()) return {};
  if (given.size() > 1) return given;
  if (given[0] == "all") return std::vector<std::string>{"*"};
  if (const std::optional<uint32_t> count = parse_number<uint32_t>(given[0])) return int64_t{*count};
  return given;
}

TrainerOptions trainer_options_of(const Arguments& arguments) {
  const TrainingArguments& training = arguments.training;
  TrainerOptions options = training.options;
  options.model = arguments.model_options();
  options.optimizer = optimizer_of(training);
  options.loss.assign(training.losses.begin(), training.losses.end());
  options.trainable = trainable_of(training.trainable);
  if (!training.lora.empty()) {
    options.lora = LoRA{.targets = training.lora,
                        .rank = training.lora_rank,
                        .alpha = static_cast<double>(training.lora_rank)};
  }
  if (!training.memory_budget.empty())
    options.memory_budget = parse_size(training.memory_budget, "--memory-budget");
  return options;
}

// A folder, or else arrays.
struct GivenData {
  std::optional<ImageFolder> folder;
  TrainingData arrays;
  /// In alphabetical order, if the data names them.
  std::vector<std::string> classes;
  int64_t samples = 0;
};

GivenData read_given_data(const Arguments& arguments, const Trainer& trainer) {
  GivenData given = {.folder = image_folder_of(arguments, trainer.inputs(), trainer.description().images)};
  if (given.folder) {
    data::ImageFiles files = data::find_images_by_class(given.folder->path);
    given.classes = std::move(files.classes);
    given.samples = std::ssize(files.paths);
    return given;
  }
  given.arrays = read_training_data(arguments, {trainer.inputs(), trainer.outputs(), DataUse::kTraining});
  given.classes = given.arrays.classes;
  const NamedTensors& x = given.arrays.x;
  if (!x.empty() && !x.begin()->second.shape().empty()) given.samples = x.begin()->second.shape()[0];
  return given;
}

// The number of classes that the model has, if that is not the data's and it does not know their names.
std::optional<int64_t> other_class_count(const Arguments& arguments, const Trainer& trainer,
                                         const GivenData& given) {
  const int64_t count = std::ssize(given.classes);
  if (count < 2 || data::numbers_by_name(given.classes, trainer.description().classes)) return std::nullopt;
  std::optional<int64_t> model_count = data::class_count_of(trainer.outputs()[0]);
  if (!model_count) model_count = arguments.training.options.classes;
  if (!model_count && !is_stream(arguments.file))
    model_count = data::class_count_of(data::scores_of(read_model(arguments.file, arguments.signature)));
  return model_count == count ? std::nullopt : model_count;
}

void refuse_too_many_classes(const std::vector<std::string>& classes, int64_t model_count) {
  if (std::ssize(classes) <= model_count) return;
  constexpr size_t kMaxListed = 40;
  const auto listed = std::span(classes).first(std::min(classes.size(), kMaxListed));
  fail<InputError>("the data has ", classes.size(), " classes, but the model has ", model_count,
                   "; give --classes ", classes.size(), ", unless some are misspelt: ", quote_all(listed));
}

bool can_restore(const Trainer& trainer, const std::string& checkpoint) {
  try {
    trainer.restore(checkpoint);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

// Gives the trainer a last layer for the data's classes, and then what the checkpoint holds.
void fit_head_and_resume(const Arguments& arguments, TrainerOptions options, const GivenData& given,
                         std::unique_ptr<Trainer>& trainer) {
  const TrainingArguments& training = arguments.training;
  const bool resumes = training.resume && std::filesystem::exists(training.checkpoint);
  const std::optional<int64_t> model_count = other_class_count(arguments, *trainer, given);
  // In a table, a class too many is more often a mistake in spelling.
  if (model_count && (options.classes || !given.folder)) refuse_too_many_classes(given.classes, *model_count);
  if (model_count && !options.classes) {
    // A run that has begun keeps its last layer.
    if (resumes && can_restore(*trainer, training.checkpoint)) return;
    if (is_stream(arguments.file))
      fail<UsageError>("give --classes ", given.classes.size(), ", as the data has");
    options.classes = std::ssize(given.classes);
    // First, so that two are never in memory.
    trainer.reset();
    trainer = std::make_unique<Trainer>(arguments.file, options);
    if (trainer->rank() == 0) {
      print_note(join("headrace: the data has ", *options.classes, " classes and the model ", *model_count,
                      ", so it gets a new last layer\n"));
    }
  }
  if (resumes) trainer->restore(training.checkpoint);
}

// Numbers a table's classes as the model does, if it knows them. Gives the names in the model's order.
std::vector<std::string> number_classes(GivenData& given, const std::vector<std::string>& known) {
  if (given.classes.empty()) return {};
  const std::optional<std::vector<int64_t>> numbers = data::numbers_by_name(given.classes, known);
  if (!numbers) return given.classes;
  for (auto& [output, labels] : given.arrays.y) labels = data::renumbered(labels, *numbers);
  return known;
}

std::filesystem::path plot_path(const Arguments& arguments) {
  return path_beside_output(arguments, arguments.training.plot, ".loss.svg");
}

std::vector<ResultFile> results_of_training(const Arguments& arguments) {
  std::vector<ResultFile> results = {{"--output", arguments.output},
                                     {"--checkpoint", arguments.training.checkpoint},
                                     {"--plot", plot_path(arguments)}};
  const std::filesystem::path data = onnx::data_path_for(arguments.output);
  std::error_code ignored;
  if (std::filesystem::exists(data, ignored) && !is_stream(arguments.file) &&
      needs_external_data(read_model(arguments.file, arguments.signature)))
    results.push_back({"the external data of --output", data});
  return results;
}

std::string report_of_training(const Arguments& arguments, const History& history,
                               const std::vector<std::string>& classes, const std::string& plot) {
  if (arguments.json) {
    const Json report = {{"model", arguments.output},
                         {"plot", plot.empty() ? Json() : Json(plot)},
                         {"classes", classes},
                         {"history", history}};
    return to_text(report) + "\n";
  }
  std::string text;
  constexpr size_t kMaxListed = 100;
  if (classes.size() > kMaxListed) {
    text += join(classes.size(), " classes, which --json lists\n");
  } else if (!classes.empty()) {
    text += join("classes, from 0: ", quote_all(classes), "\n");
  }
  text += "wrote " + printable(arguments.output);
  if (!plot.empty()) text += " and " + printable(plot);
  return text + "\n";
}

// As `fit` will make them.
int64_t batches_per_epoch(const TrainingArguments& training, const Trainer& trainer, int64_t samples) {
  if (training.validation > 0)
    samples -= std::max<int64_t>(std::llround(training.validation * static_cast<double>(samples)), 1);
  const int64_t batch_size = trainer.batch_size() * trainer.ranks();
  return training.drop_last ? samples / batch_size : ceil_div(samples, batch_size);
}

struct TrainingRecord {
  History history;
  std::vector<LossPoint> batch_losses;
  std::vector<LossPoint> validation_losses;
};

TrainingRecord fit_and_record(const TrainingArguments& training, const Trainer& trainer,
                              const GivenData& given) {
  const auto batches = static_cast<double>(batches_per_epoch(training, trainer, given.samples));
  const int64_t epochs_before = trainer.epochs_done();
  TrainingRecord record;
  FitOptions options = {.validation = training.validation,
                        .shuffle = !training.no_shuffle,
                        .drop_last = training.drop_last,
                        .patience = training.patience,
                        .shows_progress = true};
  if (training.epochs) options.epochs = std::max<int64_t>(*training.epochs - epochs_before, 0);
  options.on_step = [&](double loss) {
    const auto steps = static_cast<double>(record.batch_losses.size() + 1);
    record.batch_losses.push_back({static_cast<double>(epochs_before) + steps / batches, loss});
    return false;
  };
  options.on_epoch = [&](const Metrics& metrics) {
    if (metrics.contains("val_loss"))
      record.validation_losses.push_back(
          {static_cast<double>(trainer.epochs_done()), metrics.at("val_loss")});
    if (!training.checkpoint.empty()) trainer.save(training.checkpoint);
    return false;
  };
  record.history = given.folder ? trainer.fit(*given.folder, options)
                                : trainer.fit(given.arrays.x, given.arrays.y, options);
  return record;
}

}  // namespace

int train_model(const Arguments& arguments) {
  const TrainingArguments& training = arguments.training;
  TrainerOptions options = trainer_options_of(arguments);
  // The schedule's length follows from the data, which can only be read once there is a trainer.
  Schedule schedule = {.kind = training.schedule, .warmup = training.warmup};
  options.schedule = [&](int64_t step) { return schedule(step); };
  auto made = std::make_unique<Trainer>(arguments.file, options);
  const std::vector<ResultFile> results = results_of_training(arguments);
  if (made->rank() == 0) check_results(arguments, results);
  GivenData given = read_given_data(arguments, *made);
  fit_head_and_resume(arguments, options, given, made);
  const Trainer& trainer = *made;
  trainer.check_export(arguments.output);

  const std::vector<std::string> classes = number_classes(given, trainer.description().classes);
  if (training.schedule != "constant") {
    const int64_t updates = ceil_div(batches_per_epoch(training, trainer, given.samples), options.accumulate);
    schedule.steps = updates * training.epochs.value_or(1);
  }
  const TrainingRecord record = fit_and_record(training, trainer, given);
  if (trainer.rank() != 0) return 0;

  trainer.export_model(arguments.output, {classes});
  const std::filesystem::path plot = record.batch_losses.empty() ? "" : plot_path(arguments);
  if (!plot.empty()) {
    AtomicFile file(plot);
    file.write(loss_plot(record.batch_losses, record.validation_losses));
    file.commit();
  }
  print_report(results, report_of_training(arguments, record.history, classes, plot));
  return 0;
}

}  // namespace hr::cli
