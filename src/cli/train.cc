#include <algorithm>

#include "base/fail.h"
#include "base/file.h"
#include "base/paths.h"
#include "base/shape.h"
#include "cli/loss_plot.h"
#include "cli/overwrites.h"
#include "cli/training_data.h"
#include "formats/model_file.h"
#include "formats/onnx.h"

namespace hr::cli {
namespace {

std::optional<Optimizer> optimizer_of(const TrainingArguments& own) {
  if (own.momentum && own.optimizer != "sgd") fail<UsageError>("--momentum needs --optimizer sgd");
  if (own.optimizer.empty() && !own.rate && !own.weight_decay) return std::nullopt;
  Optimizer chosen = own.optimizer == "sgd"     ? Optimizer(SGD{.momentum = own.momentum.value_or(0)})
                     : own.optimizer == "adamw" ? Optimizer(AdamW())
                                                : Adam();
  std::visit(
      [&](auto& kind) {
        kind.lr = own.rate.value_or(kind.lr),
        kind.weight_decay = own.weight_decay.value_or(kind.weight_decay);
      },
      chosen);
  return chosen;
}

TrainerOptions options_of(const Arguments& arguments) {
  const TrainingArguments& own = arguments.training;
  TrainerOptions options = own.options;
  options.model = arguments.model_options(), options.optimizer = optimizer_of(own);
  options.loss.assign(own.losses.begin(), own.losses.end());
  if (!own.trainable.empty()) options.trainable = own.trainable;
  if (const std::string only = own.trainable.size() == 1 ? own.trainable[0] : ""; only == "all") {
    options.trainable = std::vector<std::string>{"*"};
  } else if (!only.empty() && only.size() < 10 && only.find_first_not_of("0123456789") == std::string::npos) {
    options.trainable = std::stol(only);
  }
  if (!own.lora.empty()) options.lora = {own.lora, own.lora_rank, static_cast<double>(own.lora_rank)};
  if (!own.memory_budget.empty()) options.memory_budget = parse_size(own.memory_budget, "--memory-budget");
  return options;
}

// One score can tell two classes apart.
void check_classes(const std::vector<std::string>& classes, const TensorSpec& output) {
  if (!output.shape || output.shape->size() != 2 ||
      std::ssize(classes) <= std::max<int64_t>(output.shape->back().size.value_or(INT64_MAX), 2))
    return;
  fail<InputError>("the data has ", classes.size(), " classes, but the model has ", output.shape->back(),
                   "; give --classes ", classes.size(), ", unless some are misspelt: ",
                   quote_all(std::span(classes).first(std::min<size_t>(classes.size(), 40))));
}

void write_file(const std::filesystem::path& path, std::string_view text) {
  AtomicFile file(path);
  file.write(text);
  file.commit();
}

// Empty for no plot. There is no "beside" a pipe or a device.
std::filesystem::path plot_path(const Arguments& arguments) {
  if (!arguments.training.plot.empty()) return arguments.training.plot;
  if (is_stream(arguments.output)) return {};
  return std::filesystem::path(arguments.output).replace_extension(".loss.svg");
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

std::string report_of(const Arguments& arguments, const History& history,
                      const std::vector<std::string>& classes, const std::string& plot) {
  if (arguments.json) {
    return to_text({{"model", arguments.output},
                    {"plot", plot.empty() ? Json() : Json(plot)},
                    {"classes", classes},
                    {"history", history}}) +
           "\n";
  }
  return join(classes.empty() ? "" : join("classes, from 0: ", quote_all(classes), "\n"), "wrote ",
              printable(arguments.output), plot.empty() ? "" : " and ", printable(plot), "\n");
}

}  // namespace

int train_model(const Arguments& arguments) {
  const TrainingArguments& own = arguments.training;
  TrainerOptions options = options_of(arguments);
  Schedule schedule = {own.schedule, 0, own.warmup};
  options.schedule = [&](int64_t step) { return schedule(step); };
  const Trainer trainer(arguments.file, options);
  const std::vector<ResultFile> results = results_of_training(arguments);
  if (trainer.rank() == 0) check_results(arguments, results);
  trainer.check_export(arguments.output);
  const TrainingData data = read_training_data(arguments, trainer);
  check_classes(data.classes, trainer.outputs()[0]);
  if (own.resumes && std::filesystem::exists(own.checkpoint)) trainer.restore(own.checkpoint);
  std::filesystem::path plot = plot_path(arguments);

  const Shape& first = data.x.empty() ? Shape() : data.x.begin()->second.shape();
  const int64_t all = first.empty() ? 0 : first[0],
                samples =
                    all - (own.validation > 0
                               ? std::max<int64_t>(std::llround(own.validation * static_cast<double>(all)), 1)
                               : 0);
  const int64_t batch_size = trainer.batch_size() * trainer.ranks(),
                batches = own.drops_last ? samples / batch_size : ceil_div(samples, batch_size),
                done = trainer.epochs_done();
  if (own.schedule != "constant")
    schedule.steps = ceil_div(batches, options.accumulate) * own.epochs.value_or(1);
  std::vector<LossPoint> losses, validation;
  FitOptions fit = {own.epochs,   own.validation, !own.keeps_order, own.drops_last,
                    own.patience, true,           data.prepare};
  if (own.epochs) fit.epochs = std::max<int64_t>(*own.epochs - done, 0);
  fit.on_step = [&](double loss) {
    return losses.push_back({static_cast<double>(done) +
                                 static_cast<double>(losses.size() + 1) / static_cast<double>(batches),
                             loss}),
           false;
  };
  fit.on_epoch = [&](const Metrics& metrics) {
    if (metrics.contains("val_loss"))
      validation.push_back({static_cast<double>(trainer.epochs_done()), metrics.at("val_loss")});
    if (!own.checkpoint.empty()) trainer.save(own.checkpoint);
    return false;
  };
  const History history = trainer.fit(data.x, data.y, fit);
  if (trainer.rank() != 0) return 0;
  trainer.export_model(arguments.output);
  if (losses.empty()) plot.clear();
  if (!plot.empty()) write_file(plot, loss_plot(losses, validation));
  print_beside(results, report_of(arguments, history, data.classes, plot));
  return 0;
}

}  // namespace hr::cli
