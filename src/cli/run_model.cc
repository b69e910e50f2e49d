// `headrace run` for a model.
#include <variant>

#include "base/fail.h"
#include "cli/describing.h"
#include "cli/overwrites.h"
#include "cli/values.h"
#include "formats/npy.h"

namespace hr::cli {

static Json output_json(const Arguments& arguments, const std::string& name, const Datum& output) {
  const auto* map = std::get_if<Map>(&output);
  const Tensor& tensor = map != nullptr ? map->values : std::get<Tensor>(output);
  Json json = {{"name", name}, {"dtype", name_of(tensor.dtype())}, {"shape", tensor.shape()}};
  if (arguments.output.empty()) json["values"] = map != nullptr ? to_json(*map) : to_json(tensor);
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

// Maps are an array of their values, and one of their keys.
static NamedArrays arrays_of_outputs(const std::vector<TensorSpec>& specs,
                                     const std::vector<Datum>& outputs) {
  NamedArrays arrays;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (const auto* map = std::get_if<Map>(&outputs[i])) {
      arrays.emplace_back(specs[i].name, map->values);
      arrays.emplace_back(specs[i].name + ".keys", map->keys);
    } else if (const auto* tensor = std::get_if<Tensor>(&outputs[i])) {
      arrays.emplace_back(specs[i].name, *tensor);
    } else {
      fail<ModelError>("output ", quote(specs[i].name), " (", describe(specs[i]),
                       ") is not a tensor, so only Model::run_any or Python's Model.run can give it");
    }
  }
  return arrays;
}

int run_model(const Arguments& arguments) {
  const std::string& path = arguments.output;
  const bool writes_npy = has_extension(path, ".npy");
  if (!path.empty() && !writes_npy && !has_extension(path, ".npz"))
    fail<UsageError>("--output ", quote(path), " must end in .npy or .npz");
  const std::vector<ResultFile> results = {{"--output", path}};
  check_results(arguments, results);
  const Model model(arguments.file, arguments.model_options());
  const std::vector<std::string> names = names_of(model.outputs());
  if (writes_npy && names.size() > 1)
    fail<UsageError>("the model has outputs ", quote_all(names),
                     ", but a .npy file holds one; write a .npz file");

  const std::vector<Datum> outputs = model.run_any(read_model_inputs(arguments.inputs, model.inputs()));
  const NamedArrays arrays = arrays_of_outputs(model.outputs(), outputs);
  if (writes_npy) {
    write_npy(path, arrays[0].second);
  } else if (!path.empty()) {
    write_npz(path, arrays);
  }
  print_report(results, report_of_outputs(arguments, names, outputs));
  return 0;
}

}  // namespace hr::cli
