#include "engine/run/run_arguments.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/fail.h"
#include "engine/inputs.h"

namespace hr {

RunArguments::RunArguments(const GraphDef& graph) : owned_(graph.inputs.size()) {
  refs_.reserve(graph.inputs.size() + graph.variables.size());
}

template <class Input>
void RunArguments::add_by_position(const InputBindings& bindings, std::span<const Input> given) {
  const size_t declared = bindings.graph().inputs.size();
  const std::vector<std::string>& frozen_names = bindings.frozen_names();
  const size_t expected = declared - frozen_names.size();
  if (frozen_names.empty()) check_input_count(bindings.graph(), given.size());
  if (given.size() != expected) {
    fail<InputError>("with ", quote_all(frozen_names), " frozen, the model takes ",
                     count_of(expected, "input"), ", but got ", given.size());
  }
  auto next = given.begin();
  for (size_t i = 0; i < declared; ++i) {
    if (const Tensor* frozen = bindings.frozen(i)) {
      refs_.emplace_back(*frozen);
    } else {
      refs_.emplace_back(*next);
      ++next;
    }
  }
}

void RunArguments::add_by_name(const InputBindings& bindings, const NamedData& given) {
  const GraphDef& graph = bindings.graph();
  for (const std::string& name : bindings.frozen_names()) {
    if (!given.contains(name)) continue;
    fail<InputError>("input ", quote(name),
                     " is frozen; write into its buffer, and leave it out of the call");
  }
  check_input_names(graph, given);
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const Tensor* frozen = bindings.frozen(i);
    refs_.push_back(frozen != nullptr ? DatumRef(*frozen) : input_named(graph, graph.inputs[i], given));
  }
}

void RunArguments::set_inputs(const InputBindings& bindings, const RunInputs& inputs) {
  if (const auto* tensors = std::get_if<std::span<const Tensor>>(&inputs)) {
    add_by_position(bindings, *tensors);
  } else if (const auto* data = std::get_if<std::vector<Datum>>(&inputs)) {
    add_by_position(bindings, std::span(*data));
  } else {
    add_by_name(bindings, std::get<std::reference_wrapper<const NamedData>>(inputs));
  }
  const GraphDef& graph = bindings.graph();
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    std::optional<Datum> converted = conform_input(graph, graph.inputs[i], refs_[i]);
    if (converted) replace(i, std::move(*converted));
  }
}

void RunArguments::replace(size_t index, Datum value) {
  owned_[index] = std::move(value);
  refs_[index] = DatumRef(owned_[index]);
  owns_any_ = true;
}

void RunArguments::clear() {
  refs_.clear();
  if (owns_any_) std::ranges::fill(owned_, Datum());
  owns_any_ = false;
}

std::vector<Datum> RunArguments::to_data() const {
  std::vector<Datum> data;
  data.reserve(refs_.size());
  for (const DatumRef ref : refs_) data.push_back(ref.to_datum());
  return data;
}

}  // namespace hr
