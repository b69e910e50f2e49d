// `headrace run` for a model, on images, lines of JSON and the rows of tables: one run for each.
#include <algorithm>
#include <filesystem>
#include <span>
#include <variant>

#include "base/fail.h"
#include "base/thread_pool.h"
#include "cli/image_options.h"
#include "cli/message_source.h"
#include "cli/overwrites.h"
#include "cli/sample_printer.h"
#include "cli/training_data.h"
#include "cli/values.h"
#include "data/description.h"
#include "data/image_files.h"
#include "data/image_input.h"
#include "engine/engine.h"
#include "train/dataset.h"

namespace hr::cli {
namespace {

using Path = std::filesystem::path;

// So that the error for such a file is about images.
bool is_unread_image_name(const std::string& path) {
  constexpr std::string_view kExtensions[] = {".webp", ".gif", ".tif", ".tiff", ".heic", ".avif"};
  return std::ranges::any_of(kExtensions, [&](std::string_view one) { return has_extension(path, one); });
}

bool names_images(const std::string& input) {
  return is_folder(input) || data::is_image_name(input) || is_unread_image_name(input);
}

bool names_table(const std::string& input) {
  return has_extension(input, ".csv") || has_extension(input, ".tsv");
}

bool names_json_lines(const std::string& input) { return input == "-" || is_json_lines_name(input); }

// A line holds one sample, so it may leave out the axis of the batch.
Datum input_from(const Message& value, const TensorSpec& spec) {
  if (const auto* map = value.find<Map>()) return *map;
  const auto* text = value.find<std::string>();
  const Tensor tensor = text != nullptr ? Tensor::scalar(*text) : value.tensor();
  Shape shape = tensor.shape();
  if (spec.shape && shape.size() < spec.shape->size())
    shape.insert(shape.begin(), spec.shape->size() - shape.size(), 1);
  return tensor.reshaped(shape);
}

class SampleRunner {
 public:
  explicit SampleRunner(const Arguments& arguments)
      : arguments_(arguments),
        model_(arguments.file, arguments.model_options()),
        graph_(Engine::of(model_).graph()),
        description_(data::description_of(graph_)),
        printer_(arguments, graph_, description_.classes) {
    check_output_name(arguments.output, model_.outputs());
    if (!data::ImageInput::is_taken_by(model_.inputs())) refuse_image_options(arguments);
  }

  void run() {
    const std::vector<Source> sources = find_sources();
    for (const Source& source : sources) {
      if (const auto* images = std::get_if<Images>(&source)) {
        run_on_images(*images);
      } else if (const auto& path = std::get<std::string>(source);
                 arguments_.read_as.empty() && names_table(path)) {
        run_on_table(path);
      } else {
        run_on_lines(path);
      }
    }
    if (!images_ && printer_.has_results()) refuse_image_options(arguments_);
    printer_.finish();
  }

 private:
  using Images = std::vector<Path>;
  /// Or a file of lines or rows.
  using Source = std::variant<Images, std::string>;

  // All are found first, so that a missing one stops the run before any work.
  std::vector<Source> find_sources() {
    const std::vector<std::string> standard_input = {"-"};
    std::vector<Source> sources;
    std::optional<int64_t> count = 0;
    for (const std::string& input : arguments_.inputs.empty() ? standard_input : arguments_.inputs) {
      if (input != "-") check_readable(input);
      if (holds_lines(input)) {
        sources.emplace_back(input);
        count.reset();
        continue;
      }
      const data::ImageFiles files = is_folder(input) ? data::find_images(input) : data::ImageFiles{{input}};
      data::warn_of_left_out(files);
      if (sources.empty() || !std::holds_alternative<Images>(sources.back())) sources.emplace_back(Images());
      auto& images = std::get<Images>(sources.back());
      images.insert(images.end(), files.paths.begin(), files.paths.end());
      if (count) *count += std::ssize(files.paths);
    }
    printer_.expect(count);
    return sources;
  }

  bool holds_lines(const std::string& input) const {
    if (arguments_.read_as == "path" && has_extension(input, ".txt"))
      fail<UsageError>(quote(input), " is no image; to read paths from it, put < before its name");
    if (!arguments_.read_as.empty()) return input == "-" || arguments_.read_as == "json";
    if (names_images(input) || names_json_lines(input) || names_table(input)) return !names_images(input);
    fail<UsageError>(
        quote(input),
        " is no image, folder, table or .jsonl file like the other inputs; run it by itself, or give --as");
  }

  // Made at the first image, since lines of numbers need none of it.
  const data::ImageInput& image_input() {
    if (images_) return *images_;
    const ImageOptions options = image_options_of(arguments_, model_.inputs(), description_.images);
    note_unknown_normalisation(options, model_.inputs()[0]);
    return images_.emplace(model_.inputs(), options);
  }

  // A failure costs only this sample. `place` goes in front of its message.
  void run_sample(const std::string& image, const std::string& place,
                  const std::function<std::vector<Datum>()>& run) {
    Json result;
    try {
      result = printer_.result_of(image, run());
    } catch (const UsageError&) {
      throw;
    } catch (const ModelError&) {
      throw;
    } catch (const Error& error) {
      const std::string problem = error.what();
      printer_.print_failure(image,
                             problem.find(place) == std::string::npos ? join(place, ": ", problem) : problem);
      return;
    }
    printer_.print_result(image, result);
  }

  // A model whose batch is fixed gets copies, and gives their results.
  std::vector<Datum> outputs_for(const Tensor& pixels) {
    const int64_t copies = model_.inputs()[0].shape.value()[0].size.value_or(1);
    std::vector<Datum> outputs = model_.run_any({image_input().batch_of(std::vector(copies, pixels))});
    for (Datum& output : outputs) {
      auto* tensor = std::get_if<Tensor>(&output);
      if (copies > 1 && tensor != nullptr && !tensor->shape().empty() && tensor->shape()[0] == copies)
        *tensor = train::select_rows(*tensor, std::vector<int64_t>{0});
    }
    return outputs;
  }

  // Decoding a photograph often takes longer than the model, so all threads share it.
  void run_on_images(std::span<const Path> paths) {
    const data::ImageInput& input = image_input();
    ThreadPool& pool = ThreadPool::shared();
    const int threads = arguments_.threads > 0 ? arguments_.threads : pool.size();
    while (!paths.empty()) {
      const std::span<const Path> group = paths.first(std::min<size_t>(paths.size(), size_t{4} * threads));
      paths = paths.subspan(group.size());
      std::vector<Tensor> pixels(group.size());
      std::vector<std::exception_ptr> errors(group.size());
      pool.for_each(std::ssize(group), threads, [&](int64_t i, int) {
        try {
          pixels[i] = input.read(group[i]);
        } catch (...) {
          errors[i] = std::current_exception();
        }
      });
      for (size_t i = 0; i < group.size(); ++i) {
        run_sample(group[i], quote(group[i].native()), [&] {
          if (errors[i]) std::rethrow_exception(errors[i]);
          return outputs_for(pixels[i]);
        });
      }
    }
  }

  void run_on_message(const Messages& values, const std::string& place) {
    const auto* text = values[0].find<std::string>();
    if (text != nullptr && (arguments_.read_as == "path" || data::ImageInput::is_taken_by(model_.inputs()))) {
      run_on_images(Images{*text});
      return;
    }
    run_sample(/*image=*/"", place, [&] {
      std::vector<Datum> inputs;
      for (size_t i = 0; i < values.size(); ++i) inputs.push_back(input_from(values[i], model_.inputs()[i]));
      return model_.run_any(std::move(inputs));
    });
  }

  void run_on_table(const std::string& path) {
    if (model_.inputs().size() != 1)
      fail<InputError>("a table is for a model with one input; give lines of JSON");
    const TrainingData table = read_training_data(
        {.inputs = {path}}, {model_.inputs(), model_.outputs(), DataUse::kRunning, description_.columns});
    const Tensor& rows = table.x.begin()->second;
    for (int64_t row = 0; row < rows.shape()[0]; ++row) {
      run_sample(/*image=*/"", join(quote(path), ": sample ", row + 1), [&] {
        return model_.run_any({train::select_rows(rows, {&row, 1})});
      });
    }
  }

  void run_on_lines(const std::string& path) {
    MessageSource source({path}, arguments_.read_as.empty() ? "json" : arguments_.read_as,
                         names_of(model_.inputs()));
    const bool may_be_paths = arguments_.read_as.empty() && data::ImageInput::is_taken_by(model_.inputs());
    const char* advice = may_be_paths && path == "-" ? "; if the lines are paths, give --as path" : "";
    source.read_all(
        {.on_message = [&](const Messages& values,
                           const std::string& place) { run_on_message(values, place); },
         .on_unreadable =
             [&](const std::string& problem) { printer_.print_failure(/*image=*/"", problem + advice); }});
  }

  const Arguments& arguments_;
  const Model model_;
  const GraphDef& graph_;
  const DataDescription description_;
  SamplePrinter printer_;
  std::optional<data::ImageInput> images_;
};

}  // namespace

bool names_samples(const Arguments& arguments) {
  const auto holds_samples = [](const std::string& input) {
    return names_images(input) || names_json_lines(input) || names_table(input);
  };
  return !arguments.read_as.empty() || std::ranges::any_of(arguments.inputs, holds_samples);
}

int run_on_samples(const Arguments& arguments) {
  const std::string& format = arguments.read_as;
  if (!format.empty() && format != "json" && format != "path")
    fail<UsageError>("--as ", format, " is for pipelines; a model takes json or path");
  check_output_name(arguments.output, /*outputs=*/{});
  check_results(arguments, {{"--output", arguments.output}});
  SampleRunner(arguments).run();
  return 0;
}

}  // namespace hr::cli
