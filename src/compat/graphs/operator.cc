#include <algorithm>
#include <atomic>

#include "compat/graphs/definition.h"

namespace hr::compat {
namespace {

constexpr uint32_t kMostPorts = UINT16_MAX;

std::map<std::string, Schema> make_schemas() {
  using ge::op::Ints;
  std::map<std::string, Schema> all;
  Schema* schema = nullptr;
  const auto input = [&](const char* name, Schema::Input::Kind kind) {
    schema->inputs.push_back({name, kind});
  };
  const auto attribute = [&](const char* name, Attr initial, bool is_required) {
    schema->attributes.insert({name, {std::move(initial), is_required}});
  };
  const auto begin = [&](const char* type) { schema = &all[type]; };
  const auto output = [&](const char* name) { schema->output = name; };
#define HR_OP(Type, ...) \
  begin(#Type);          \
  __VA_ARGS__
#define HR_INPUT(port) input(#port, Schema::Input::kRequired);
#define HR_OPTIONAL(port) input(#port, Schema::Input::kOptional);
#define HR_DYNAMIC(port) input(#port, Schema::Input::kDynamic);
#define HR_OUTPUT(port) output(#port);
#define HR_ATTR(name, Type, ...) attribute(#name, stored(Type{__VA_ARGS__}), false);
#define HR_REQUIRED(name, Type) attribute(#name, stored(Type()), true);
#include "graph/ops.inc"
  return all;
}

void check_input(const OperatorState& state, const std::string& name) {
  const std::vector<std::string> names = state.input_names();
  if (std::ranges::count(names, name) == 0)
    fail<InputError>("it has no input ", quote(name), names.empty() ? "" : suggest(name, names));
}

void check_output(const OperatorState& state, const std::string& name) {
  const Schema* schema = schema_of(state.type);
  if (schema == nullptr || schema->output != name)
    fail<InputError>(describe(state), " has no output ", quote(name));
}

void add_reader(OperatorState& source, OperatorState& reader) {
  source.readers.push_back(&reader);
  std::shared_ptr<Family> smaller = source.family.lock(), larger = reader.family.lock();
  if (smaller == larger) return;
  if (smaller->members.size() > larger->members.size()) std::swap(smaller, larger);
  for (auto& member : std::exchange(smaller->members, {}))
    larger->members.emplace_back(std::move(member))->family = larger;
  smaller->larger = larger;
}

void connect(const ge::Operator& reader, const std::string& input, const ge::Operator& source,
             uint32_t output) {
  OperatorState& from = state_of(source);
  if (output >= from.outputs)
    fail<InputError>(describe(from), " has ", count_of(from.outputs, "output"), ", so there is no output ",
                     output);
  state_of(reader).inputs[input] = {&from, output};
  add_reader(from, state_of(reader));
}

// Programs give a whole number for a float or a flag, and a DataType for its code.
Attr conformed(const std::string& name, Attr value, const Attr& model) {
  if (const auto* type = std::get_if<ge::DataType>(&value);
      type != nullptr && std::holds_alternative<int64_t>(model))
    return int64_t{*type};
  const auto* number = std::get_if<int64_t>(&value);
  if (number != nullptr && std::holds_alternative<float>(model)) return static_cast<float>(*number);
  if (number != nullptr && std::holds_alternative<bool>(model)) return *number != 0;
  if (value.index() != model.index()) fail<InputError>("attribute ", quote(name), " is of another type");
  // A program may go on to fill the same tensor for the next constant.
  if (const auto* tensor = std::get_if<ge::Tensor>(&value)) return tensor->Clone();
  return value;
}

}  // namespace

const Schema* schema_of(const std::string& type) {
  static const auto& all = *new auto(make_schemas());
  const auto found = all.find(type);
  return found == all.end() ? nullptr : &found->second;
}

std::vector<std::string> Definition::input_names() const {
  static const Schema kNumbered = {{{"", Schema::Input::kDynamic}}};
  std::vector<std::string> names;
  const Schema* schema = schema_of(type);
  for (const Schema::Input& input : (schema != nullptr ? *schema : kNumbered).inputs) {
    if (input.kind != Schema::Input::kDynamic) names.push_back(input.name);
    for (uint32_t i = 0; input.kind == Schema::Input::kDynamic && i < counted_inputs; ++i)
      names.push_back(join(input.name, i));
  }
  return names;
}

const Attr* Definition::find(const std::string& attribute) const {
  if (const auto set = attributes.find(attribute); set != attributes.end()) return &set->second;
  const Schema* schema = schema_of(type);
  if (schema == nullptr) return nullptr;
  const auto known = schema->attributes.find(attribute);
  return known == schema->attributes.end() || known->second.is_required ? nullptr : &known->second.initial;
}

std::string describe(const Definition& definition) {
  return definition.is_flow()
             ? join(definition.type, " ", quote(definition.name))
             : join("operator ", quote(definition.name), " (", printable(definition.type), ")");
}

std::shared_ptr<OperatorState> add_operator(OperatorState state, const std::shared_ptr<Family>& family) {
  state.family = family;
  return {family, family->members.emplace_back(std::make_unique<OperatorState>(std::move(state))).get()};
}

OperatorState& state_of(const ge::Operator& handle) {
  if (handle.IsEmpty()) fail<InputError>("the operator is empty; construct it with a name and a type");
  return *Access::state(handle);
}

}  // namespace hr::compat

namespace ge {

using namespace hr::compat;
using hr::fail, hr::InputError, hr::quote;

Operator::Operator(const AscendString& name, const AscendString& type)
    : state_(add_operator({}, std::make_shared<Family>())) {
  static std::atomic<uint64_t> unnamed = 0;
  state_->type = text_of(type);
  state_->name = name.GetLength() > 0 ? text_of(name) : hr::join(state_->type, "_", ++unnamed);
}

graphStatus Operator::GetName(AscendString& name) const {
  return guarded("GetName", [&] { name = state_of(*this).name; });
}

graphStatus Operator::GetOpType(AscendString& type) const {
  return guarded("GetOpType", [&] { type = state_of(*this).type; });
}

Operator& Operator::SetInput(const AscendString& input, const Operator& source, uint32_t output) {
  change(*this, "SetInput", [&](OperatorState& state) {
    check_input(state, text_of(input)), connect(*this, text_of(input), source, output);
  });
  return *this;
}

Operator& Operator::SetInput(const AscendString& input, const Operator& source, const AscendString& output) {
  change(*this, "SetInput", [&](OperatorState&) { check_output(state_of(source), text_of(output)); });
  return SetInput(input, source);
}

Operator& Operator::SetInput(uint32_t input, const Operator& source, uint32_t output) {
  change(*this, "SetInput", [&](OperatorState& state) {
    const std::vector<std::string> names = state.input_names();
    if (input >= names.size())
      fail<InputError>("it has ", hr::count_of(names.size(), "input"), ", so there is no input ", input);
    connect(*this, names[input], source, output);
  });
  return *this;
}

Operator& Operator::AddControlInput(const Operator& source) {
  change(*this, "AddControlInput", [&](OperatorState& state) {
    if (state.is_flow()) fail<InputError>("a FlowGraph has no control edges");
    add_reader(state_of(source), state);
    state.controls.push_back(source.state_.get());
  });
  return *this;
}

void Operator::DynamicInputRegister(uint32_t count) {
  change(*this, "create_dynamic_input", [&](OperatorState& state) {
    if (count > kMostPorts) fail<InputError>("it cannot have ", count, " inputs; the most is ", kMostPorts);
    state.counted_inputs = count;
  });
}

void Operator::set_dynamic_input(uint32_t index, const Operator& source, uint32_t output) {
  change(*this, "set_dynamic_input", [&](OperatorState& state) {
    if (index >= state.counted_inputs)
      fail<InputError>("create_dynamic_input made ", hr::count_of(state.counted_inputs, "input"),
                       ", so there is no input ", index);
    connect(*this, hr::join(schema_of(state.type)->inputs[0].name, index), source, output);
  });
}

Operator& Operator::set(const AscendString& given, Attr value) {
  change(*this, "SetAttr", [&](OperatorState& state) {
    const std::string name = text_of(given);
    const Schema* schema = schema_of(state.type);
    if (schema != nullptr && schema->attributes.contains(name))
      value = conformed(name, std::move(value), schema->attributes.at(name).initial);
    state.attributes.insert_or_assign(name, std::move(value));
  });
  return *this;
}

graphStatus Operator::get(const AscendString& name, Attr& value) const {
  return guarded("GetAttr", [&] {
    const Attr* found = state_of(*this).find(text_of(name));
    if (found == nullptr) fail<InputError>(describe(*state_), " has no attribute ", quote(text_of(name)));
    value = conformed(text_of(name), *found, value);
  });
}

graphStatus Operator::UpdateInputDesc(const AscendString& input, const TensorDesc& desc) {
  return guarded("UpdateInputDesc", [&] {
    check_input(state_of(*this), text_of(input)), state_->input_descs[text_of(input)] = desc;
  });
}

graphStatus Operator::UpdateOutputDesc(const AscendString& output, const TensorDesc& desc) {
  return guarded("UpdateOutputDesc",
                 [&] { check_output(state_of(*this), text_of(output)), state_->output_desc = desc; });
}

TensorDesc Operator::GetInputDescByName(const AscendString& input) const {
  return state_ && state_->input_descs.contains(text_of(input)) ? state_->input_descs.at(text_of(input))
                                                                : TensorDesc();
}

TensorDesc Operator::GetOutputDescByName(const AscendString& output) const {
  const bool is_known =
      guarded("GetOutputDescByName", [&] { check_output(state_of(*this), text_of(output)); }) == SUCCESS;
  return is_known ? state_->output_desc.value_or(TensorDesc()) : TensorDesc();
}

}  // namespace ge
