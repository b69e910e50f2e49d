#include "base/fail.h"
#include "cli/overwrites.h"
#include "cli/values.h"
#include "formats/npy.h"

namespace hr::cli {

int run_model(const Arguments& arguments) {
  const std::string& path = arguments.output;
  const bool is_single = has_extension(path, ".npy");
  if (!path.empty() && !is_single && !has_extension(path, ".npz"))
    fail<UsageError>("--output ", quote(path), " must end in .npy or .npz");
  const std::vector<ResultFile> results = {{"--output", path}};
  check_results(arguments, results);
  const Model model(arguments.file, arguments.model_options());
  const std::vector<std::string> names = names_of(model.outputs());
  if (is_single && names.size() > 1)
    fail<UsageError>("the model has outputs ", quote_all(names),
                     ", but a .npy file holds one; write a .npz file");

  NamedArrays outputs;
  for (Tensor& tensor : model.run(read_inputs(arguments.inputs, names_of(model.inputs()))))
    outputs.emplace_back(names[outputs.size()], std::move(tensor));
  if (is_single) write_npy(path, outputs[0].second);
  if (!is_single && !path.empty()) write_npz(path, outputs);

  Json listed = Json::array();
  for (const auto& [name, tensor] : outputs) {
    if (!arguments.json) print_beside(results, join(printable(name), " ", summarise(tensor), "\n"));
    listed.push_back({{"name", name}, {"dtype", name_of(tensor.dtype())}, {"shape", tensor.shape()}});
    if (arguments.json && path.empty()) listed.back()["values"] = to_json(tensor);
  }
  if (arguments.json) print_beside(results, to_text({{"outputs", listed}}) + "\n");
  return 0;
}

}  // namespace hr::cli
