#include "cli/model_outputs.h"

#include <variant>

#include "base/fail.h"
#include "cli/values.h"
#include "formats/tensor_json.h"

namespace hr::cli {

void check_output_name(const std::string& path, const std::vector<TensorSpec>& outputs) {
  const bool is_npy = has_extension(path, ".npy");
  if (!path.empty() && !is_npy && !has_extension(path, ".npz"))
    fail<UsageError>("--output ", quote(path), " must end in .npy or .npz");
  if (is_npy && outputs.size() > 1) {
    fail<UsageError>("the model has outputs ", quote_all(names_of(outputs)),
                     ", but a .npy file holds one; write a .npz file");
  }
}

NamedArrays arrays_of_outputs(const std::vector<TensorSpec>& specs, const std::vector<Datum>& outputs) {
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

void write_outputs(const std::string& path, const NamedArrays& arrays) {
  if (has_extension(path, ".npy")) {
    write_npy(path, arrays.at(0).second);
  } else {
    write_npz(path, arrays);
  }
}

Json values_json(const Datum& output) {
  const auto* map = std::get_if<Map>(&output);
  return map != nullptr ? to_json(*map) : to_json(std::get<Tensor>(output));
}

}  // namespace hr::cli
