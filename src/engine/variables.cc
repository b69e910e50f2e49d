#include "engine/variables.h"

#include <algorithm>

#include "base/fail.h"
#include "engine/inputs.h"

namespace hr {
namespace {

class Held {
 public:
  Held(VariableState& state, bool writes) : state_(state), writes_(writes) { state.lock(writes); }
  ~Held() { state_.unlock(writes_); }
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;

 private:
  VariableState& state_;
  bool writes_;
};

ir::Type type_of(const Tensor& tensor) { return {tensor.dtype(), tensor.shape()}; }
std::string describe(const ir::Type& type) { return join(type.dtype, " ", type.shape); }

}  // namespace

void VariableState::lock(bool writes) {
  const std::lock_guard turn(turnstile);
  writes ? mutex.lock() : mutex.lock_shared();
}

void VariableState::unlock(bool writes) { writes ? mutex.unlock() : mutex.unlock_shared(); }

Variable::Variable(const Tensor& value)
    : state_(new VariableState{type_of(value), value.to("cpu").clone()}) {}

Tensor Variable::get() const {
  const Held held(*state_, false);
  return state_->value.clone();
}

void Variable::set(const Tensor& value) const {
  if (value.shape() != state_->type.shape)
    fail<InputError>("the variable has shape ", state_->type.shape, ", but the value has ", value.shape());
  Tensor copy = converted_harmlessly(value, state_->type.dtype, "the value", "the variable");
  const Held held(*state_, true);
  std::swap(state_->value, copy);
}

Variables::Variables(const GraphDef& graph, const NamedVariables& given) : named_(given) {
  std::vector<std::string> names;
  for (const VariableDef& declared : graph.variables) {
    names.push_back(declared.name);
    if (!named_.contains(declared.name)) named_.emplace(declared.name, Variable(declared.initial));
    VariableState* state = all_.emplace_back(named_.at(declared.name).state_.get());
    if (state->type != type_of(declared.initial))
      fail<InputError>("variable ", quote(declared.name), " is ", describe(type_of(declared.initial)),
                       ", but the one given is ", describe(state->type));
    if (!locks_.emplace(state, !declared.next.empty()).second)
      fail<InputError>("one Variable is given for ", quote(declared.name), " and for another name");
    if (!declared.next.empty()) assigned_.push_back(state), assigned_names_.push_back(declared.name);
  }
  for (const auto& [name, variable] : given) {
    if (std::ranges::count(names, name) == 0)
      fail<InputError>("the model has no variable ", quote(name), names.empty() ? "" : suggest(name, names));
  }
}

void Variables::lock() const {
  for (const auto& [state, writes] : locks_) state->lock(writes);
}

void Variables::unlock() const {
  for (const auto& [state, writes] : locks_) state->unlock(writes);
}

void Variables::assign(std::span<Datum> values) const {
  for (size_t i = 0; i < assigned_.size(); ++i) {
    const auto* tensor = std::get_if<Tensor>(&values[i]);
    if (tensor != nullptr && type_of(*tensor) == assigned_[i]->type) continue;
    fail<ModelError>("variable ", quote(assigned_names_[i]), " is ", describe(assigned_[i]->type),
                     ", but is assigned ",
                     tensor != nullptr ? describe(type_of(*tensor)) : "something that is not a tensor");
  }
  for (size_t i = 0; i < assigned_.size(); ++i) assigned_[i]->value = std::get<Tensor>(std::move(values[i]));
}

}  // namespace hr
