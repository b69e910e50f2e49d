// `headrace run` for a model.
#include <utility>

#include "base/fail.h"
#include "cli/overwrites.h"
#include "cli/tensor_json.h"
#include "cli/values.h"
#include "formats/npy.h"

namespace hr::cli {

static std::string report_of_outputs(const Arguments& arguments, const NamedArrays& outputs) {
  if (!arguments.json) {
    std::string lines;
    for (const auto& [name, tensor] : outputs) lines += join(printable(name), " ", summarise(tensor), "\n");
    return lines;
  }
  Json list = Json::array();
  for (const auto& [name, tensor] : outputs) {
    list.push_back({{"name", name}, {"dtype", name_of(tensor.dtype())}, {"shape", tensor.shape()}});
    if (arguments.output.empty()) list.back()["values"] = to_json(tensor);
  }
  return to_text({{"outputs", list}}) + "\n";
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

  const NamedTensors inputs = read_inputs(arguments.inputs, names_of(model.inputs()));
  std::vector<Tensor> tensors = model.run(inputs);
  NamedArrays outputs;
  for (size_t i = 0; i < tensors.size(); ++i) outputs.emplace_back(names[i], std::move(tensors[i]));
  if (writes_npy) {
    write_npy(path, outputs[0].second);
  } else if (!path.empty()) {
    write_npz(path, outputs);
  }
  print_report(results, report_of_outputs(arguments, outputs));
  return 0;
}

}  // namespace hr::cli
