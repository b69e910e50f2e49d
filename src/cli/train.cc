// `headrace train`.
#include <algorithm>
#include <cmath>
#include <memory>
#include <variant>

#include "base/fail.h"
#include "base/file.h"
#include "base/numbers.h"
#include "base/paths.h"
#include "base/shape.h"
#include "cli/loss_plot.h"
#include "cli/overwrites.h"
#include "cli/training_classes.h"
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
  const bool has_new_head = fit_head_and_resume(arguments, options, given, made);
  const Trainer& trainer = *made;
  trainer.check_export(arguments.output);

  const std::vector<std::string> classes = number_classes(given, trainer.description().classes);
  if (names_all_classes(arguments, trainer, classes, has_new_head)) trainer.describe({.classes = classes});
  trainer.describe({.columns = given.arrays.columns});
  if (training.schedule != "constant") {
    const int64_t updates = ceil_div(batches_per_epoch(training, trainer, given.samples), options.accumulate);
    schedule.steps = updates * training.epochs.value_or(1);
  }
  const TrainingRecord record = fit_and_record(training, trainer, given);
  if (trainer.rank() != 0) return 0;

  trainer.export_model(arguments.output);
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
