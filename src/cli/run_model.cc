// `headrace run` for one run of a model, on arrays.
#include <algorithm>
#include <variant>

#include "base/fail.h"
#include "cli/describing.h"
#include "cli/model_outputs.h"
#include "cli/overwrites.h"
#include "cli/values.h"

namespace hr::cli {

static Json output_json(const Arguments& arguments, const std::string& name, const Datum& output) {
  const auto* map = std::get_if<Map>(&output);
  const Tensor& tensor = map != nullptr ? map->values : std::get<Tensor>(output);
  Json json = {{"name", name}, {"dtype", name_of(tensor.dtype())}, {"shape", tensor.shape()}};
  if (arguments.output.empty()) json["values"] = values_json(output);
  return json;
}

static std::string report_of_outputs(const Arguments& arguments, const std::vector<std::string>& names,
                                     const std::vector<Datum>& outputs) {
  std::string lines;
  Json list = Json::array();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto* map = std::get_if<Map>(&outputs[i]);
    if (arguments.json) {
      list.push_back(output_json(arguments, names[i], outputs[i]));
    } else {
      const std::string summary = map != nullptr ? summarise(*map) : summarise(std::get<Tensor>(outputs[i]));
      lines += join(printable(names[i]), " ", summary, "\n");
    }
  }
  return arguments.json ? to_text({{"outputs", list}}) + "\n" : lines;
}

int run_model(const Arguments& arguments) {
  const std::string& path = arguments.output;
  check_output_name(path, /*outputs=*/{});
  const std::vector<ResultFile> results = {{"--output", path}};
  check_results(arguments, results);
  const Model model(arguments.file, arguments.model_options());
  const std::vector<std::string> names = names_of(model.outputs());
  check_output_name(path, model.outputs());
  const auto is_needed = [](const TensorSpec& input) { return !input.is_optional; };
  if (arguments.inputs.empty() && std::ranges::any_of(model.inputs(), is_needed)) {
    fail<InputError>("input ", quote(std::ranges::find_if(model.inputs(), is_needed)->name),
                     " is missing; name images, arrays or a .jsonl file, or read standard input with --as "
                     "path or --as json");
  }

  const std::vector<Datum> outputs = model.run_any(read_model_inputs(arguments.inputs, model.inputs()));
  const NamedArrays arrays = arrays_of_outputs(model.outputs(), outputs);
  if (!path.empty()) write_outputs(path, arrays);
  print_report(results, report_of_outputs(arguments, names, outputs));
  return 0;
}

}  // namespace hr::cli
