#include "train/dataset.h"

#include <cstring>
#include <map>
#include <random>
#include <string>
#include <unordered_map>
#include <utility>

#include "base/element.h"
#include "base/fail.h"

namespace hr::train {

bool holds_only_zeros_and_ones(const Tensor& tensor) {
  const Load<double> read = loader<double>(tensor.dtype());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double value = read(tensor.data(), i);
    if (value != 0 && value != 1) return false;
  }
  return true;
}

std::map<size_t, Tensor> by_position(const Samples& samples, const std::vector<TensorSpec>& specs,
                                     std::string_view noun) {
  const auto all_names = [&] {
    std::vector<std::string> names;
    for (const TensorSpec& spec : specs) names.push_back(spec.name);
    return names;
  };
  std::map<size_t, Tensor> placed;
  if (const auto* one = std::get_if<Tensor>(&samples)) {
    placed[0] = *one;
  } else if (const auto* list = std::get_if<std::vector<Tensor>>(&samples)) {
    if (list->size() > specs.size()) {
      fail<InputError>("there are ", list->size(), " arrays for the model's ", noun, "s, which are ",
                       quote_all(all_names()));
    }
    for (size_t i = 0; i < list->size(); ++i) placed[i] = (*list)[i];
  } else {
    std::unordered_map<std::string_view, size_t> positions;
    for (size_t i = 0; i < specs.size(); ++i) positions.emplace(specs[i].name, i);
    for (const auto& [name, tensor] : std::get<NamedTensors>(samples)) {
      const auto found = positions.find(name);
      if (found == positions.end())
        fail<InputError>("the model has no ", noun, " named ", quote(name), suggest(name, all_names()));
      placed[found->second] = tensor;
    }
  }
  return placed;
}

Tensor select_rows(const Tensor& tensor, std::span<const int64_t> rows) {
  Shape shape = tensor.shape();
  const size_t row_bytes = tensor.byte_size() / shape[0];
  shape[0] = std::ssize(rows);
  Tensor selected = Tensor::empty(tensor.dtype(), shape);
  const auto* from = static_cast<const char*>(tensor.data());
  auto* to = static_cast<char*>(selected.mutable_data());
  for (size_t i = 0; i < rows.size(); ++i)
    std::memcpy(to + i * row_bytes, from + rows[i] * row_bytes, row_bytes);
  return selected;
}

Dataset::Dataset(const GraphDef& model, const Samples& x, const Samples& y) {
  const auto check_samples = [&](const Tensor& tensor, const char* role, const std::string& name) {
    if (tensor.shape().empty() || tensor.size() == 0) {
      fail<InputError>(role, quote(name), " has shape ", tensor.shape(),
                       ", but needs at least one sample along its first axis");
    }
    if (!inputs.empty() && tensor.shape()[0] != size()) {
      fail<InputError>(role, quote(name), " has ", count_of(tensor.shape()[0], "sample"), ", but input ",
                       quote(model.inputs[0].name), " has ", size());
    }
  };

  const std::map<size_t, Tensor> given = by_position(x, model.inputs, "input");
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const std::string& name = model.inputs[i].name;
    if (!given.contains(i))
      fail<InputError>("input ", quote(name), " is missing; give the inputs by name or as a list");
    check_samples(given.at(i), "input ", name);
    inputs.push_back(given.at(i).to("cpu"));
  }
  for (const auto& [output, tensor] : by_position(y, model.outputs, "output")) {
    check_samples(tensor, "the target for ", model.outputs[output].name);
    targets.push_back(tensor.to("cpu"));
    outputs.push_back(output);
    is_binary.push_back(holds_only_zeros_and_ones(targets.back()));
  }
  if (targets.empty()) fail<InputError>("there are no targets");
}

Dataset Dataset::select(std::span<const int64_t> rows) const {
  Dataset part = *this;
  for (Tensor& input : part.inputs) input = select_rows(input, rows);
  for (Tensor& target : part.targets) target = select_rows(target, rows);
  return part;
}

// From 53 random bits, because the standard's distributions differ between libraries.
double signed_uniform(std::mt19937_64& random) { return static_cast<double>(random() >> 11) * 0x1p-52 - 1; }

// Fisher and Yates's method, because the order that std::shuffle gives differs between libraries.
std::vector<int64_t> shuffled(std::vector<int64_t> rows, uint64_t seed, uint64_t round) {
  std::seed_seq seeds = {seed, seed >> 32, round};
  std::mt19937_64 random(seeds);
  for (size_t left = rows.size(); left > 1; --left) std::swap(rows[left - 1], rows[random() % left]);
  return rows;
}

}  // namespace hr::train
