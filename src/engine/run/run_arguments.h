#pragma once

#include <span>
#include <vector>

#include "engine/datum_ref.h"
#include "engine/run/input_bindings.h"
#include "engine/run/run_request.h"

namespace hr {

/// The values that a model's first stage takes: its inputs in their declared order, and then its variables.
/// It refers to them where they are, and owns only those that had to be converted or moved. It can be
/// cleared and filled again without allocating.
class RunArguments {
 public:
  explicit RunArguments(const GraphDef& graph);

  /// Puts the caller's inputs and the frozen ones in order, checks them, and converts those whose type
  /// differs harmlessly. Throws InputError if they do not fit.
  void set_inputs(const InputBindings& bindings, const RunInputs& inputs);
  void add_variable(const Tensor& value) { refs_.emplace_back(value); }
  void replace(size_t index, Datum value);
  void clear();

  std::span<const DatumRef> refs() const { return refs_; }
  std::vector<Datum> to_data() const;

 private:
  template <class Input>
  void add_by_position(const InputBindings& bindings, std::span<const Input> given);
  void add_by_name(const InputBindings& bindings, const NamedData& given);

  std::vector<DatumRef> refs_;
  /// A slot for each input, so that references to them stay valid.
  std::vector<Datum> owned_;
  bool owns_any_ = false;
};

}  // namespace hr
