#include "engine/variables.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "engine/inputs.h"

namespace hr {

static ir::Type type_of(const Tensor& tensor) { return {tensor.dtype(), tensor.shape()}; }

static std::string describe_type(const ir::Type& type) { return join(type.dtype, " ", type.shape); }

void FairSharedMutex::lock() {
  const std::lock_guard queued(turnstile_);
  mutex_.lock();
}

void FairSharedMutex::lock_shared() {
  const std::lock_guard queued(turnstile_);
  mutex_.lock_shared();
}

void FairSharedMutex::reset() {
  std::construct_at(&mutex_);
  std::construct_at(&turnstile_);
}

VariableState::VariableState(const Tensor& initial)
    : type(type_of(initial)), value(initial.to("cpu").clone()) {}

Variable::Variable(const Tensor& value) : state_(std::make_shared<VariableState>(value)) {}

Tensor Variable::get() const {
  const std::shared_lock lock(state_->mutex);
  return state_->value.clone();
}

void Variable::set(const Tensor& value) const {
  if (value.shape() != state_->type.shape)
    fail<InputError>("the variable has shape ", state_->type.shape, ", but the value has ", value.shape());
  Tensor copy = converted_harmlessly(value, state_->type.dtype, "the value", "the variable");
  const std::lock_guard lock(state_->mutex);
  std::swap(state_->value, copy);
}

Variables::Variables(const GraphDef& graph, const NamedVariables& given) : named_(given) {
  std::vector<std::string> names;
  for (const VariableDef& declared : graph.variables) {
    names.push_back(declared.name);
    add(declared);
  }
  for (const auto& [name, variable] : given) {
    if (std::ranges::count(names, name) == 0)
      fail<InputError>("the model has no variable ", quote(name), names.empty() ? "" : suggest(name, names));
  }
}

void Variables::add(const VariableDef& declared) {
  if (!named_.contains(declared.name)) named_.emplace(declared.name, Variable(declared.initial));
  VariableState* state = named_.at(declared.name).state_.get();
  if (state->type != type_of(declared.initial)) {
    fail<InputError>("variable ", quote(declared.name), " is ", describe_type(type_of(declared.initial)),
                     ", but the one given is ", describe_type(state->type));
  }
  if (lock_order_.contains(state))
    fail<InputError>("one Variable is given for ", quote(declared.name), " and for another name");

  const bool is_assigned = !declared.next.empty();
  lock_order_[state] = is_assigned;
  all_.push_back(state);
  if (is_assigned) {
    assigned_.push_back(state);
    assigned_names_.push_back(declared.name);
  }
}

void Variables::lock() const {
  for (const auto& [state, is_assigned] : lock_order_) {
    if (is_assigned) {
      state->mutex.lock();
    } else {
      state->mutex.lock_shared();
    }
  }
}

void Variables::unlock() const {
  for (const auto& [state, is_assigned] : lock_order_) {
    if (is_assigned) {
      state->mutex.unlock();
    } else {
      state->mutex.unlock_shared();
    }
  }
}

void Variables::assign(std::span<Datum> values) const {
  for (size_t i = 0; i < assigned_.size(); ++i) {
    const auto* tensor = std::get_if<Tensor>(&values[i]);
    if (tensor != nullptr && type_of(*tensor) == assigned_[i]->type) continue;
    const std::string found =
        tensor != nullptr ? describe_type(type_of(*tensor)) : "something that is not a tensor";
    fail<ModelError>("variable ", quote(assigned_names_[i]), " is ", describe_type(assigned_[i]->type),
                     ", but is assigned ", found);
  }
  for (size_t i = 0; i < assigned_.size(); ++i) assigned_[i]->value = std::get<Tensor>(std::move(values[i]));
}

void Variables::allocate_spares() const {
  for (VariableState* state : assigned_) {
    if (state->spare.size() == 0) state->spare = Tensor::zeros(state->type.dtype, state->type.shape);
  }
}

void Variables::swap_with_spares() const {
  for (VariableState* state : assigned_) std::swap(state->value, state->spare);
}

}  // namespace hr
