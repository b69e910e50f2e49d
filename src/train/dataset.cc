#include "train/dataset.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "base/element.h"
#include "base/fail.h"
#include "engine/inputs.h"

namespace hr::train {
namespace {

std::map<size_t, Tensor> by_position(const Samples& samples, const std::vector<TensorSpec>& specs,
                                     std::string_view noun) {
  std::vector<std::string> names;
  for (const TensorSpec& spec : specs) names.push_back(spec.name);
  std::map<size_t, Tensor> placed;
  if (const auto* one = std::get_if<Tensor>(&samples)) placed[0] = *one;
  if (const auto* list = std::get_if<std::vector<Tensor>>(&samples)) {
    if (list->size() > specs.size())
      fail<InputError>("there are ", list->size(), " arrays for the model's ", noun, "s, which are ",
                       quote_all(names));
    for (size_t i = 0; i < list->size(); ++i) placed[i] = (*list)[i];
  }
  if (const auto* named = std::get_if<NamedTensors>(&samples)) {
    for (const auto& [name, tensor] : *named) {
      const size_t i = std::ranges::find(names, name) - names.begin();
      if (i == names.size())
        fail<InputError>("the model has no ", noun, " named ", quote(name), suggest(name, names));
      placed[i] = tensor;
    }
  }
  return placed;
}

bool holds_only_zeros_and_ones(const Tensor& tensor) {
  const Load<double> read = loader<double>(tensor.dtype());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double value = read(tensor.data(), i);
    if (value != 0 && value != 1) return false;
  }
  return true;
}

}  // namespace

Dataset::Dataset(const GraphDef& model, const Samples& x, const Samples& y) {
  const auto add = [&](std::vector<Tensor>& list, const Tensor& tensor, const char* role,
                       const std::string& name) {
    if (tensor.shape().empty() || tensor.size() == 0)
      fail<InputError>(role, quote(name), " has shape ", tensor.shape(),
                       ", but needs at least one sample along its first axis");
    list.push_back(tensor.to("cpu"));
    if (tensor.shape()[0] != size())
      fail<InputError>(role, quote(name), " has ", count_of(tensor.shape()[0], "sample"), ", but input ",
                       quote(model.inputs[0].name), " has ", size());
  };
  const std::map<size_t, Tensor> given = by_position(x, model.inputs, "input");
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    if (!given.contains(i))
      fail<InputError>("input ", quote(model.inputs[i].name),
                       " is missing; give the inputs by name or as a list");
    add(inputs, given.at(i), "input ", model.inputs[i].name);
  }
  for (const auto& [output, tensor] : by_position(y, model.outputs, "output"))
    add(targets, tensor, "the target for ", model.outputs[outputs.emplace_back(output)].name);
  if (targets.empty()) fail<InputError>("there are no targets");
  for (const Tensor& target : targets) is_binary.push_back(holds_only_zeros_and_ones(target));
}

Dataset Dataset::pick(std::span<const int64_t> rows) const {
  Dataset part = *this;
  for (std::vector<Tensor>* list : {&part.inputs, &part.targets}) {
    for (Tensor& tensor : *list) {
      Shape shape = tensor.shape();
      const size_t bytes = tensor.byte_size() / std::exchange(shape[0], std::ssize(rows));
      Tensor picked = Tensor::empty(tensor.dtype(), shape);
      for (size_t i = 0; i < rows.size(); ++i)
        std::memcpy(static_cast<char*>(picked.mutable_data()) + i * bytes,
                    static_cast<const char*>(tensor.data()) + rows[i] * bytes, bytes);
      tensor = std::move(picked);
    }
  }
  return part;
}

std::vector<int64_t> shuffled(std::vector<int64_t> rows, uint64_t seed, uint64_t round) {
  std::seed_seq words = {seed, seed >> 32, round};
  std::mt19937_64 random(words);
  for (size_t left = rows.size(); left > 1; --left) std::swap(rows[left - 1], rows[random() % left]);
  return rows;
}

}  // namespace hr::train
