// ge::Operator.
#include "graph/operator.h"

#include <algorithm>
#include <atomic>

#include "compat/graphs/operator_state.h"
#include "compat/graphs/schema.h"

namespace hr::compat {
namespace {

void check_has_input(const OperatorState& state, const std::string& name) {
  const std::vector<std::string> names = state.input_names();
  if (std::ranges::count(names, name) == 0)
    fail<InputError>("it has no input ", quote(name), names.empty() ? "" : suggest(name, names));
}

void check_has_output(const OperatorState& state, const std::string& name) {
  const OperatorSchema* schema = schema_of(state.type);
  if (schema == nullptr || schema->output != name)
    fail<InputError>(describe(state), " has no output ", quote(name));
}

void connect(OperatorState& consumer, const std::string& input, const ge::Operator& source, uint32_t output) {
  OperatorState& producer = state_of(source);
  if (output >= producer.output_count)
    fail<InputError>(describe(producer), " has ", count_of(producer.output_count, "output"),
                     ", so there is no output ", output);
  consumer.inputs[input] = {&producer, output};
  add_consumer(producer, consumer);
}

// Gives `value` the type of `example`. Programs pass an integer for a float or a flag, and a DataType for its
// code.
Attr convert_attribute(const std::string& name, Attr value, const Attr& example) {
  const auto* type = std::get_if<ge::DataType>(&value);
  const auto* integer = std::get_if<int64_t>(&value);
  if (type != nullptr && std::holds_alternative<int64_t>(example)) return int64_t{*type};
  if (integer != nullptr && std::holds_alternative<float>(example)) return static_cast<float>(*integer);
  if (integer != nullptr && std::holds_alternative<bool>(example)) return *integer != 0;
  if (value.index() != example.index()) fail<InputError>("attribute ", quote(name), " is of another type");
  // A program may go on to fill the same tensor for the next constant.
  if (const auto* tensor = std::get_if<ge::Tensor>(&value)) return tensor->Clone();
  return value;
}

std::string generated_name(const std::string& type) {
  static std::atomic<uint64_t> count = 0;
  const uint64_t number = ++count;
  return join(type, "_", number);
}

}  // namespace
}  // namespace hr::compat

namespace ge {

using namespace hr::compat;
using hr::count_of, hr::fail, hr::InputError, hr::quote;

Operator::Operator(const AscendString& name, const AscendString& type)
    : state_(add_to_group({}, std::make_shared<OperatorGroup>())) {
  state_->type = text_of(type);
  state_->name = name.GetLength() > 0 ? text_of(name) : generated_name(state_->type);
}

graphStatus Operator::GetName(AscendString& name) const {
  return catch_errors("GetName", [&] { name = state_of(*this).name; });
}

graphStatus Operator::GetOpType(AscendString& type) const {
  return catch_errors("GetOpType", [&] { type = state_of(*this).type; });
}

Operator& Operator::SetInput(const AscendString& input, const Operator& source, uint32_t output) {
  edit_operator(*this, "SetInput", [&](OperatorState& state) {
    check_has_input(state, text_of(input));
    connect(state, text_of(input), source, output);
  });
  return *this;
}

Operator& Operator::SetInput(const AscendString& input, const Operator& source, const AscendString& output) {
  edit_operator(*this, "SetInput",
                [&](OperatorState&) { check_has_output(state_of(source), text_of(output)); });
  return SetInput(input, source);
}

Operator& Operator::SetInput(uint32_t input, const Operator& source, uint32_t output) {
  edit_operator(*this, "SetInput", [&](OperatorState& state) {
    const std::vector<std::string> names = state.input_names();
    if (input >= names.size())
      fail<InputError>("it has ", count_of(names.size(), "input"), ", so there is no input ", input);
    connect(state, names[input], source, output);
  });
  return *this;
}

Operator& Operator::AddControlInput(const Operator& source) {
  edit_operator(*this, "AddControlInput", [&](OperatorState& state) {
    if (state.is_flow()) fail<InputError>("a FlowGraph has no control edges");
    OperatorState& producer = state_of(source);
    add_consumer(producer, state);
    state.control_inputs.push_back(&producer);
  });
  return *this;
}

void Operator::DynamicInputRegister(uint32_t count) {
  edit_operator(*this, "create_dynamic_input", [&](OperatorState& state) {
    if (count > kMaxPorts) fail<InputError>("it cannot have ", count, " inputs; the most is ", kMaxPorts);
    state.dynamic_input_count = count;
  });
}

void Operator::set_dynamic_input(uint32_t index, const Operator& source, uint32_t output) {
  edit_operator(*this, "set_dynamic_input", [&](OperatorState& state) {
    if (index >= state.dynamic_input_count)
      fail<InputError>("create_dynamic_input made ", count_of(state.dynamic_input_count, "input"),
                       ", so there is no input ", index);
    // A dynamic input is always the first.
    const std::string& prefix = schema_of(state.type)->inputs[0].name;
    connect(state, hr::join(prefix, index), source, output);
  });
}

Operator& Operator::set(const AscendString& attribute, AttrPointer given) {
  edit_operator(*this, "SetAttr", [&](OperatorState& state) {
    Attr value = read_attr(given);
    const std::string name = text_of(attribute);
    const OperatorSchema* schema = schema_of(state.type);
    if (schema != nullptr && schema->attributes.contains(name))
      value = convert_attribute(name, std::move(value), schema->attributes.at(name).default_value);
    state.attributes.insert_or_assign(name, std::move(value));
  });
  return *this;
}

graphStatus Operator::get(const AscendString& attribute, AttrPointer value) const {
  return catch_errors("GetAttr", [&] {
    const std::string name = text_of(attribute);
    const Attr* found = state_of(*this).find_attribute(name);
    if (found == nullptr) fail<InputError>(describe(*state_), " has no attribute ", quote(name));
    write_attr(value, convert_attribute(name, *found, read_attr(value)));
  });
}

graphStatus Operator::UpdateInputDesc(const AscendString& input, const TensorDesc& desc) {
  return catch_errors("UpdateInputDesc", [&] {
    check_has_input(state_of(*this), text_of(input));
    state_->input_descs[text_of(input)] = desc;
  });
}

graphStatus Operator::UpdateOutputDesc(const AscendString& output, const TensorDesc& desc) {
  return catch_errors("UpdateOutputDesc", [&] {
    check_has_output(state_of(*this), text_of(output));
    state_->output_desc = desc;
  });
}

TensorDesc Operator::GetInputDescByName(const AscendString& input) const {
  if (IsEmpty()) return {};
  const auto found = state_->input_descs.find(text_of(input));
  return found != state_->input_descs.end() ? found->second : TensorDesc();
}

TensorDesc Operator::GetOutputDescByName(const AscendString& output) const {
  TensorDesc desc;
  catch_errors("GetOutputDescByName", [&] {
    check_has_output(state_of(*this), text_of(output));
    if (state_->output_desc) desc = *state_->output_desc;
  });
  return desc;
}

TensorDesc Operator::GetInputDesc(uint32_t index) const {
  return index < GetInputsSize() ? GetInputDescByName(state_->input_names()[index]) : TensorDesc();
}

TensorDesc Operator::GetOutputDesc(uint32_t index) const {
  return index < GetOutputsSize() ? state_->output_desc.value_or(TensorDesc()) : TensorDesc();
}

size_t Operator::GetInputsSize() const { return IsEmpty() ? 0 : state_->input_names().size(); }
size_t Operator::GetOutputsSize() const { return IsEmpty() ? 0 : state_->output_count; }

bool OperatorFactory::IsExistOp(const AscendString& type) { return schema_of(text_of(type)) != nullptr; }

}  // namespace ge
