#include "formats/tensorflow/file.h"

#include <algorithm>

#include "base/fail.h"
#include "base/interrupt.h"
#include "base/numbers.h"
#include "base/shape.h"
#include "formats/proto_reader.h"
#include "formats/tensorflow/fields.h"

namespace hr::tensorflow {
namespace {

std::vector<std::string_view> all_bytes_of(std::string_view message, uint32_t field) {
  std::vector<std::string_view> found;
  for (ProtoReader in(message); in.next();) {
    if (in.field() == field) found.push_back(in.bytes());
  }
  return found;
}

// As in protobuf, the last counts, and a missing one is empty.
std::string_view bytes_of(std::string_view message, uint32_t field) {
  return find_bytes(message, field).value_or("");
}

template <class T = int64_t>
T number_of(std::string_view message, std::initializer_list<uint32_t> fields) {
  T found = 0;
  for (ProtoReader in(message); in.next();) {
    if (std::ranges::count(fields, in.field()) > 0) found = in.number<T>();
  }
  return found;
}

std::pair<std::string_view, std::string_view> read_map_entry(std::string_view entry) {
  return {bytes_of(entry, MapField::kKey), bytes_of(entry, MapField::kValue)};
}

// A graph writes "node" or "node:1". A function writes "node:output:0", with the name of a list of outputs.
Port read_port(std::string_view text) {
  const size_t first_colon = text.find(':');
  if (first_colon == std::string_view::npos) return {std::string(text)};
  const size_t last_colon = text.rfind(':');
  const std::optional<uint16_t> index = parse_number<uint16_t>(text.substr(last_colon + 1));
  if (!index) fail<ModelError>(quote(text), " does not name a node's output, as \"node:0\" does");
  // Of the operators that have several lists, these are the later ones.
  static constexpr std::pair<std::string_view, size_t> kLists[] = {
      {":indices", 1},         {":batch_mean", 1},      {":batch_variance", 2},
      {":reserve_space_1", 3}, {":reserve_space_2", 4}, {":reserve_space_3", 5}};
  Port port = {std::string(text.substr(0, first_colon)), *index};
  for (const auto& [list, place] : kLists) {
    if (text.substr(first_colon, last_colon - first_colon) == list) port.index += place;
  }
  return port;
}

Node read_node(std::string_view message) {
  Node node;
  for (ProtoReader in(message); in.next();) {
    poll_after(64);
    if (in.field() == NodeField::kName) node.name = in.string();
    if (in.field() == NodeField::kOp) node.op = in.bytes();
    if (in.field() == NodeField::kAttribute) node.attributes.insert(read_map_entry(in.bytes()));
    if (in.field() != NodeField::kInput) continue;
    const std::string_view input = in.bytes();
    if (input.starts_with('^')) {
      node.controls.emplace_back(input.substr(1));
    } else {
      node.inputs.push_back(read_port(input));
    }
  }
  if (node.name.empty() || node.op.empty()) fail<ModelError>("a node has no name, or no operator");
  if (node.name.find(':') != std::string::npos)
    fail<ModelError>("the name ", quote(node.name), " has a colon");
  return node;
}

std::string_view value_of_attribute(const Node& node, std::string_view name) {
  const auto found = node.attributes.find(name);
  return found != node.attributes.end() ? found->second : std::string_view();
}

}  // namespace

int64_t Node::integer(std::string_view attribute, std::optional<int64_t> fallback) const {
  if (attributes.contains(attribute))
    return number_of(attributes.at(attribute), {ValueField::kInt, ValueField::kBool, ValueField::kType});
  if (!fallback) fail<ModelError>("attribute ", quote(attribute), " is required");
  return *fallback;
}

double Node::number(std::string_view attribute, double fallback) const {
  if (!attributes.contains(attribute)) return fallback;
  return number_of<float>(attributes.at(attribute), {ValueField::kFloat});
}

std::string_view Node::text(std::string_view attribute, std::string_view fallback) const {
  return attributes.contains(attribute) ? bytes_of(attributes.at(attribute), ValueField::kString) : fallback;
}

Shape Node::integers(std::string_view attribute) const {
  Shape values;
  for (ProtoReader in(bytes_of(value_of_attribute(*this, attribute), ValueField::kList)); in.next();) {
    if (in.field() == ValueField::kInt) in.numbers(values);
  }
  return values;
}

std::optional<Shape> Node::shape(std::string_view attribute) const {
  if (!attributes.contains(attribute)) return std::nullopt;
  return read_shape(bytes_of(attributes.at(attribute), ValueField::kShape));
}

std::string_view Node::tensor(std::string_view attribute) const {
  return bytes_of(value_of_attribute(*this, attribute), ValueField::kTensor);
}

std::string_view Node::function(std::string_view attribute) const {
  return bytes_of(bytes_of(value_of_attribute(*this, attribute), ValueField::kFunction), kNameField);
}

File::File(std::string_view bytes) {
  for (ProtoReader in(bytes); in.next();) {
    if (in.field() == GraphField::kNode) nodes.push_back(read_node(in.bytes()));
    if (in.field() == GraphField::kVersions) producer = number_of(in.bytes(), {VersionsField::kProducer});
    if (in.field() != GraphField::kLibrary) continue;
    for (const std::string_view function : all_bytes_of(in.bytes(), LibraryField::kFunction))
      functions[bytes_of(bytes_of(function, FunctionField::kSignature), kNameField)] = function;
  }
}

Function read_function(std::string_view message) {
  Function function;
  for (const std::string_view node : all_bytes_of(message, FunctionField::kNode))
    function.nodes.push_back(read_node(node));
  std::map<std::string_view, std::string_view> returned;
  for (const std::string_view entry : all_bytes_of(message, FunctionField::kReturn))
    returned.insert(read_map_entry(entry));
  const std::string_view signature = bytes_of(message, FunctionField::kSignature);
  for (const std::string_view argument : all_bytes_of(signature, SignatureField::kInput))
    function.arguments.push_back(bytes_of(argument, kNameField));
  for (const std::string_view result : all_bytes_of(signature, SignatureField::kOutput))
    function.results.push_back(read_port(returned[bytes_of(result, kNameField)]));
  return function;
}

std::optional<Shape> read_shape(std::string_view message) {
  if (number_of(message, {ShapeField::kUnknownRank}) != 0) return std::nullopt;
  Shape shape;
  for (const std::string_view dim : all_bytes_of(message, ShapeField::kDim))
    shape.push_back(number_of(dim, {DimField::kSize}));
  if (std::ssize(shape) > kMaxRank) fail<ModelError>("a shape has more than ", kMaxRank, " axes");
  return shape;
}

}  // namespace hr::tensorflow
