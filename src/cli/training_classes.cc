#include "cli/training_classes.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/fail.h"
#include "base/paths.h"
#include "cli/image_options.h"
#include "data/classes.h"
#include "data/image_files.h"
#include "formats/model_file.h"

namespace hr::cli {

GivenData read_given_data(const Arguments& arguments, const Trainer& trainer) {
  GivenData given = {.folder = image_folder_of(arguments, trainer.inputs(), trainer.description().images)};
  if (given.folder) {
    data::ImageFiles files = data::find_images_by_class(given.folder->path);
    given.classes = std::move(files.classes);
    given.samples = std::ssize(files.paths);
    return given;
  }
  given.arrays = read_training_data(
      arguments, {trainer.inputs(), trainer.outputs(), DataUse::kTraining, trainer.description().columns});
  given.classes = given.arrays.classes;
  const NamedTensors& x = given.arrays.x;
  if (!x.empty() && !x.begin()->second.shape().empty()) given.samples = x.begin()->second.shape()[0];
  return given;
}

// Nothing if the model does not tell.
static std::optional<int64_t> class_count_of(const Arguments& arguments, const Trainer& trainer) {
  if (arguments.training.options.classes) return std::max<int64_t>(*arguments.training.options.classes, 2);
  const std::optional<int64_t> declared = data::class_count_of(trainer.outputs()[0]);
  if (declared || is_stream(arguments.file)) return declared;
  return data::class_count_of(data::scores_of(read_model(arguments.file, arguments.signature)));
}

static void refuse_too_many_classes(const std::vector<std::string>& classes, int64_t model_count) {
  if (std::ssize(classes) <= model_count) return;
  constexpr size_t kMaxListed = 40;
  const auto listed = std::span(classes).first(std::min(classes.size(), kMaxListed));
  fail<InputError>("the data has ", classes.size(), " classes, but the model has ", model_count,
                   "; give --classes ", classes.size(), ", unless some are misspelt: ", quote_all(listed));
}

static bool can_restore(const Trainer& trainer, const std::string& checkpoint) {
  try {
    trainer.restore(checkpoint);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

static void check_checkpoints_classes(const Trainer& trainer, const GivenData& given,
                                      const std::string& path) {
  const std::vector<std::string> known = trainer.description().classes;
  try {
    data::check_names_are_known(given.classes, known);
  } catch (const InputError&) {
    rethrow_at(join("cannot resume from ", quote(path), " on other classes; start anew without --resume"));
  }
}

// Whether the data names other classes than the model's last layer is for.
static bool needs_new_head(const Arguments& arguments, const Trainer& trainer, const GivenData& given) {
  const std::vector<std::string> known = trainer.description().classes;
  if (given.classes.size() < 2 || data::numbers_by_name(given.classes, known)) return false;
  const std::optional<int64_t> count = class_count_of(arguments, trainer);
  const bool is_chosen = arguments.training.options.classes.has_value();
  // In a table, a class too many is more often a mistake in spelling.
  if (count && (is_chosen || !given.folder)) refuse_too_many_classes(given.classes, *count);
  return count && !is_chosen && (!known.empty() || *count != std::ssize(given.classes));
}

bool fit_head_and_resume(const Arguments& arguments, TrainerOptions options, const GivenData& given,
                         std::unique_ptr<Trainer>& trainer) {
  const TrainingArguments& training = arguments.training;
  const bool resumes = training.resume && std::filesystem::exists(training.checkpoint);
  const bool needs_head = needs_new_head(arguments, *trainer, given);
  if (needs_head) {
    // A run that has begun keeps its last layer.
    if (resumes && can_restore(*trainer, training.checkpoint)) {
      check_checkpoints_classes(*trainer, given, training.checkpoint);
      return false;
    }
    if (is_stream(arguments.file))
      fail<UsageError>("give --classes ", given.classes.size(), ", as the data has");
    options.classes = std::ssize(given.classes);
    // First, so that two are never in memory.
    trainer.reset();
    trainer = std::make_unique<Trainer>(arguments.file, options);
    if (trainer->rank() == 0)
      print_note(
          join("headrace: the model gets a new last layer, for the data's ", *options.classes, " classes\n"));
  }
  if (resumes) {
    trainer->restore(training.checkpoint);
    check_checkpoints_classes(*trainer, given, training.checkpoint);
  }
  return needs_head;
}

std::vector<std::string> number_classes(GivenData& given, const std::vector<std::string>& known) {
  if (given.classes.empty()) return {};
  const std::optional<std::vector<int64_t>> numbers = data::numbers_by_name(given.classes, known);
  if (!numbers) return given.classes;
  for (auto& [output, labels] : given.arrays.y) labels = data::renumbered(labels, *numbers);
  return known;
}

bool names_all_classes(const Arguments& arguments, const Trainer& trainer,
                       const std::vector<std::string>& classes, bool has_new_head) {
  if (classes.empty()) return false;
  if (has_new_head || arguments.training.options.classes) return true;
  return class_count_of(arguments, trainer).value_or(std::ssize(classes)) == std::ssize(classes);
}

}  // namespace hr::cli
