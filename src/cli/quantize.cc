// `headrace quantize`.
#include "headrace/quantize.h"

#include "base/fail.h"
#include "base/paths.h"
#include "cli/image_options.h"
#include "cli/overwrites.h"
#include "cli/training_data.h"
#include "data/classes.h"
#include "data/description.h"
#include "formats/model_file.h"

namespace hr::cli {
namespace {

// Nothing if the data names classes that are not the model's.
std::optional<Samples> labels_of(const TrainingData& data, const GraphDef& model) {
  if (data.y.empty()) return std::nullopt;
  if (data.classes.empty()) return data.y;
  const std::vector<std::string> known = data::description_of(model).classes;
  try {
    const std::vector<int64_t> numbers =
        data::numbers_for_measuring(data.classes, known, data::scores_of(model));
    return data::renumbered(data.y.begin()->second, numbers);
  } catch (const InputError& error) {
    print_note(join(error.what(), ", so its labels are left out\n"));
    return std::nullopt;
  }
}

void add_data(const Arguments& arguments, QuantizeOptions& options) {
  if (is_stream(arguments.file)) fail<UsageError>("with data, the model must be a file and not a pipe");
  const GraphDef model = read_model(arguments.file, /*signature=*/"");
  if (model.inputs.empty() || model.outputs.empty())
    fail<InputError>("the model has no inputs or no outputs, so it takes no data");
  if (const auto folder = image_folder_of(arguments, model.inputs, data::description_of(model).images)) {
    note_unknown_normalisation(folder->options, model.inputs[0]);
    options.data_source = *folder;
    return;
  }
  const TrainingData data = read_training_data(
      arguments, {model.inputs, model.outputs, DataUse::kQuantising, data::description_of(model).columns});
  options.data = data.x;
  options.prepare = data.prepare;
  options.labels = labels_of(data, model);
}

Json json_of(const QuantizeReport& report, const std::string& output, const std::string& page) {
  const auto or_null = [](const std::optional<double>& number) { return number ? Json(*number) : Json(); };
  Json layers = Json::array();
  for (const QuantizedLayer& layer : report.layers) {
    layers.push_back({{"name", layer.name},
                      {"op", layer.op},
                      {"weights", layer.weights},
                      {"form", layer.form},
                      {"kept_in_float", layer.kept_in_float},
                      {"reason", layer.reason},
                      {"error", layer.error}});
  }
  return {{"model", output},
          {"report", page.empty() ? Json() : Json(page)},
          {"mode", report.mode},
          {"size_ratio", report.size_ratio},
          {"speedup", or_null(report.speedup)},
          {"agreement", or_null(report.agreement)},
          {"error", or_null(report.error)},
          {"accuracy", or_null(report.accuracy)},
          {"source_accuracy", or_null(report.source_accuracy)},
          {"calibration_samples", report.calibration_samples},
          {"measured_samples", report.measured_samples},
          {"warnings", report.warnings},
          {"layers", layers}};
}

}  // namespace

int quantize_model(const Arguments& arguments) {
  const std::filesystem::path page =
      path_beside_output(arguments, arguments.quantising.report, ".report.html");
  const std::vector<ResultFile> results = {{"--output", arguments.output}, {"--report", page}};
  check_results(arguments, results);
  QuantizeOptions options = arguments.quantising.options;
  options.shows_progress = true;
  if (!arguments.inputs.empty()) add_data(arguments, options);

  const QuantizeReport report = quantize(arguments.file, arguments.output, options);
  if (!page.empty()) report.save(page);
  if (arguments.json) {
    print_report(results, to_text(json_of(report, arguments.output, page)) + "\n");
  } else {
    print_report(results, join(report.table(), "\nwrote ", printable(arguments.output),
                               page.empty() ? "" : " and " + printable(page.native()), "\n"));
  }
  return 0;
}

}  // namespace hr::cli
