// Reading an ONNX model into a GraphDef.
#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <unordered_set>
#include <utility>

#include "base/fail.h"
#include "formats/onnx.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/tensor_reader.h"
#include "formats/proto_reader.h"
#include "formats/sniff.h"
#include "graph/functions.h"
#include "graph/variables.h"

namespace hr::onnx {
namespace {

constexpr int kDeepestSubgraph = 32;

std::string canonical_domain(std::string domain) { return domain == "ai.onnx" ? "" : std::move(domain); }

Dim read_dim(ProtoReader in) {
  Dim dim;
  while (in.next()) {
    if (in.field() == DimField::kValue) dim = Dim(in.number());
    if (in.field() == DimField::kParam) dim = Dim(in.string());
  }
  return dim;
}

std::vector<Dim> read_shape(ProtoReader in) {
  std::vector<Dim> shape;
  while (in.next()) {
    if (in.field() == ShapeField::kDim) shape.push_back(read_dim(ProtoReader(in.bytes())));
  }
  return shape;
}

// If `type` is an optional's or a sequence's, as `field` says, replaces it by the type inside.
bool unwrap_type(std::string_view& type, uint32_t field) {
  const std::optional<std::string_view> wrapper = find_bytes(type, field);
  if (!wrapper) return false;
  type = find_bytes(*wrapper, TypeField::kInner).value_or("");
  return true;
}

// If `type` is a map's, replaces it by that of the values, and gives the code of the keys' type.
std::optional<int64_t> unwrap_map_type(std::string_view& type) {
  const std::optional<std::string_view> map = find_bytes(type, TypeField::kMapType);
  if (!map) return std::nullopt;
  type = find_bytes(*map, MapTypeField::kValueType).value_or("");
  int64_t key_type = 0;
  for (ProtoReader in(*map); in.next();) {
    if (in.field() == MapTypeField::kKeyType) key_type = in.number();
  }
  return key_type;
}

void read_property(std::string_view entry, ModelMetadata& metadata) {
  metadata.properties.emplace_back(find_bytes(entry, EntryField::kKey).value_or(""),
                                   find_bytes(entry, EntryField::kValue).value_or(""));
}

struct AttributeProto {
  // The number of the field that holds the value. Writers leave out zeros and empty lists, so the declared
  // type comes first. The oldest writers leave out the type.
  int64_t value_field() const {
    if (declared_type == kSparseAttributeType) return AttributeField::kSparseTensor;
    if (declared_type > 0 && declared_type < AttributeField::kType) return declared_type + 1;
    return last_value_field;
  }

  std::string name;
  /// In a function, the name of the caller's attribute that stands here.
  std::string reference;
  int64_t declared_type = 0;
  int64_t last_value_field = 0;
  int64_t integer = 0;
  float number = 0;
  std::string text;
  std::vector<int64_t> integers;
  std::vector<float> numbers;
  std::vector<std::string> texts;
  /// A tensor, a type or a graph.
  std::string_view message;
};

AttributeProto parse_attribute(ProtoReader in) {
  AttributeProto proto;
  while (in.next()) {
    switch (in.field()) {
      case AttributeField::kName: proto.name = in.string(); continue;
      case AttributeField::kType: proto.declared_type = in.number(); continue;
      case AttributeField::kReference: proto.reference = in.string(); continue;
      case AttributeField::kFloat: proto.number = in.number<float>(); break;
      case AttributeField::kInt: proto.integer = in.number(); break;
      case AttributeField::kString: proto.text = in.string(); break;
      case AttributeField::kTensor:
      case AttributeField::kSparseTensor:
      case AttributeField::kTypeProto:
      case AttributeField::kGraph: proto.message = in.bytes(); break;
      case AttributeField::kFloats: in.numbers(proto.numbers); break;
      case AttributeField::kInts: in.numbers(proto.integers); break;
      case AttributeField::kStrings: proto.texts.push_back(in.string()); break;
      default: continue;
    }
    proto.last_value_field = in.field();
  }
  return proto;
}

// A `depth` below is the number of subgraphs and functions around the thing that is read.
class ModelReader {
 public:
  explicit ModelReader(TensorReader tensors) : tensors_(std::move(tensors)) {}

  GraphDef read_model(ProtoReader in) {
    std::optional<GraphDef> graph;
    std::map<std::string, int64_t> opsets;
    std::map<std::string, int64_t> function_opsets;
    Functions functions;
    ModelMetadata metadata;
    while (in.next()) {
      if (in.field() == ModelField::kMetadata) read_property(in.bytes(), metadata);
      if (in.field() == ModelField::kProducerName) metadata.producer = in.string();
      if (in.field() == ModelField::kIrVersion) metadata.ir_version = in.number();
      if (in.field() == ModelField::kDescription) metadata.description = in.string();
      if (in.field() == ModelField::kDomain) metadata.domain = in.string();
      if (in.field() == ModelField::kVersion) metadata.version = in.number();
      if (in.field() == ModelField::kFunctions)
        read_function(ProtoReader(in.bytes()), functions, function_opsets);
      if (in.field() == ModelField::kGraph) graph = read_graph(ProtoReader(in.bytes()), /*depth=*/0);
      if (in.field() == ModelField::kOpsetImport) read_opset(ProtoReader(in.bytes()), opsets);
    }
    if (!graph) fail<ModelError>("it holds no graph, so it is cut off or not an ONNX model");
    if (opsets.empty())
      fail<ModelError>("it names no operator set, so it is cut off or predates ONNX 1.0; export it again");
    inline_functions(*graph, functions);
    opsets.merge(function_opsets);
    graph->opsets = std::move(opsets);
    graph->metadata = std::move(metadata);
    graph->unsupported = std::move(unsupported_);
    variables_from_nodes(*graph);
    return std::move(*graph);
  }

 private:
  static void read_opset(ProtoReader in, std::map<std::string, int64_t>& opsets) {
    std::string domain;
    int64_t version = 0;
    while (in.next()) {
      if (in.field() == OpsetField::kDomain) domain = canonical_domain(in.string());
      if (in.field() == OpsetField::kVersion) version = in.number();
    }
    opsets[domain] = std::max(opsets[domain], version);
  }

  void read_function(ProtoReader in, Functions& functions, std::map<std::string, int64_t>& opsets) {
    FunctionDef function;
    NodeDef& head = function.defaults;
    while (in.next()) {
      switch (in.field()) {
        case FunctionField::kName: head.op = in.string(); break;
        case FunctionField::kDomain: head.domain = canonical_domain(in.string()); break;
        case FunctionField::kOverload: head.overload = in.string(); break;
        case FunctionField::kInput: function.body.inputs.push_back({in.string()}); break;
        case FunctionField::kOutput: function.body.outputs.push_back({in.string()}); break;
        case FunctionField::kNode: read_node(ProtoReader(in.bytes()), /*depth=*/1, function.body); break;
        case FunctionField::kDefaults: read_attribute(ProtoReader(in.bytes()), /*depth=*/1, head); break;
        case FunctionField::kOpsetImport: read_opset(ProtoReader(in.bytes()), opsets); break;
        default: break;
      }
    }
    const Functions::key_type key = {head.domain, head.op, head.overload};
    functions[key] = std::move(function);
  }

  GraphDef read_graph(ProtoReader in, int depth) {
    if (depth > kDeepestSubgraph)
      fail<ModelError>("subgraphs are nested more than ", kDeepestSubgraph, " deep");
    GraphDef graph;
    while (in.next()) {
      switch (in.field()) {
        case GraphField::kName: graph.name = in.string(); break;
        case GraphField::kDescription: graph.description = in.string(); break;
        case GraphField::kNode: read_node(ProtoReader(in.bytes()), depth, graph); break;
        case GraphField::kInitializer:
          graph.weights.push_back(tensors_.read_initializer(in.bytes(), unsupported_));
          break;
        case GraphField::kInput:
          graph.inputs.push_back(read_spec(in.bytes(), /*needs_type=*/depth == 0, graph));
          break;
        case GraphField::kOutput:
          graph.outputs.push_back(read_spec(in.bytes(), /*needs_type=*/false, graph));
          break;
        case GraphField::kSparseInitializer:
          graph.weights.push_back(tensors_.read_sparse(in.bytes(), unsupported_));
          break;
        default: break;
      }
    }
    // Older exporters list every weight as an input too.
    std::unordered_set<std::string_view> weights;
    for (const WeightDef& weight : graph.weights) weights.insert(weight.name);
    const auto is_weight = [&](const TensorSpec& input) { return weights.contains(input.name); };
    std::ranges::copy_if(graph.inputs, std::back_inserter(graph.overridable), is_weight);
    std::erase_if(graph.inputs, is_weight);
    return graph;
  }

  TensorSpec read_spec(std::string_view message, bool needs_type, GraphDef& graph) {
    TensorSpec spec = {std::string(find_bytes(message, ValueInfoField::kName).value_or(""))};
    std::string_view type = find_bytes(message, ValueInfoField::kType).value_or("");
    spec.is_optional = unwrap_type(type, TypeField::kOptionalType);
    spec.is_sequence = unwrap_type(type, TypeField::kSequenceType);
    if (const std::optional<int64_t> key_type = unwrap_map_type(type)) {
      spec.key_dtype = dtype_from_onnx(*key_type);
      if (spec.key_dtype != DType::kInt64 && spec.key_dtype != DType::kString)
        unsupported_.push_back(quote(spec.name) + ", a map whose keys are neither int64 nor strings");
    }
    const auto tensor = find_bytes(type, TypeField::kTensorType);
    int64_t element_type = 0;
    for (ProtoReader in(tensor.value_or("")); in.next();) {
      if (in.field() == TensorTypeField::kElemType) element_type = in.number();
      if (in.field() == TensorTypeField::kShape) spec.shape = read_shape(ProtoReader(in.bytes()));
    }
    if (const std::optional<DType> dtype = dtype_from_onnx(element_type)) {
      spec.dtype = *dtype;
    } else if (!needs_type && element_type == 0 && (tensor || type.empty())) {
      graph.untyped.insert(spec.name);
    } else if (tensor) {
      unsupported_.push_back(join(quote(spec.name), " of type ", onnx_type_name(element_type)));
    } else {
      unsupported_.push_back(quote(spec.name) +
                             ", which is not declared as a tensor, a map or a sequence of those");
    }
    return spec;
  }

  void read_node(ProtoReader in, int depth, GraphDef& graph) {
    NodeDef node;
    std::vector<std::string_view> attributes;
    while (in.next()) {
      switch (in.field()) {
        case NodeField::kInput: node.inputs.push_back(in.string()); break;
        case NodeField::kOutput: node.outputs.push_back(in.string()); break;
        case NodeField::kName: node.name = in.string(); break;
        case NodeField::kOpType: node.op = in.string(); break;
        case NodeField::kDomain: node.domain = canonical_domain(in.string()); break;
        case NodeField::kOverload: node.overload = in.string(); break;
        case NodeField::kAttribute: attributes.push_back(in.bytes()); break;
        default: break;
      }
    }
    // A Constant may be as large as any weight, so it is read in place like one.
    if (node.op == "Constant" && node.domain.empty() && attributes.size() == 1 && node.outputs.size() == 1) {
      if (const auto tensor = find_bytes(attributes[0], AttributeField::kTensor)) {
        graph.weights.push_back(tensors_.read(*tensor, unsupported_));
        graph.weights.back().name = node.outputs[0];
        graph.weights.back().is_inline = true;
        return;
      }
    }
    for (const std::string_view attribute : attributes) read_attribute(ProtoReader(attribute), depth, node);
    if (auto sparse = node.attributes.extract("sparse_value"))
      node.attributes[node.op == "Constant" ? "value" : sparse.key()] = sparse.mapped();
    graph.nodes.push_back(std::move(node));
  }

  void read_attribute(ProtoReader in, int depth, NodeDef& node) {
    AttributeProto proto = parse_attribute(in);
    const std::string& name = proto.name;
    if (!proto.reference.empty()) {
      node.references[name] = proto.reference;
      return;
    }
    switch (proto.value_field()) {
      case AttributeField::kSparseTensor:
        node.attributes[name] = tensors_.read_sparse(proto.message, unsupported_).tensor;
        break;
      case AttributeField::kTypeProto: node.types[name] = proto.message; break;
      case AttributeField::kFloat: node.attributes[name] = double{proto.number}; break;
      case AttributeField::kInt: node.attributes[name] = proto.integer; break;
      case AttributeField::kString: node.attributes[name] = std::move(proto.text); break;
      case AttributeField::kFloats:
        node.attributes[name] = std::vector<double>(proto.numbers.begin(), proto.numbers.end());
        break;
      case AttributeField::kInts: node.attributes[name] = std::move(proto.integers); break;
      case AttributeField::kStrings: node.attributes[name] = std::move(proto.texts); break;
      case AttributeField::kTensor:
        node.attributes[name] = tensors_.read(proto.message, unsupported_).tensor.clone();
        break;
      case AttributeField::kGraph:
        node.subgraphs[name] = std::make_shared<GraphDef>(read_graph(ProtoReader(proto.message), depth + 1));
        break;
      default: unsupported_.push_back(join("attribute ", quote(name), " of ", describe(node)));
    }
  }

  TensorReader tensors_;
  std::vector<std::string> unsupported_;
};

GraphDef decode_onnx(std::string_view bytes, TensorReader tensors) {
  if (const auto other = sniff_other_format(bytes))
    fail<ModelError>("not an ONNX, TFLite, circle or TensorFlow model: ", *other);
  // Every exporter writes the IR version first. A field's tag has its number above three bits of wire type.
  const bool starts_like_onnx = bytes[0] == ModelField::kIrVersion << 3;
  try {
    return ModelReader(std::move(tensors)).read_model(ProtoReader(bytes));
  } catch (const protozero::exception& error) {
    if (!starts_like_onnx)
      fail<ModelError>("not an ONNX, TFLite, circle or TensorFlow model: it starts with ",
                       quote(bytes.substr(0, 16)));
    const bool ends_early = dynamic_cast<const protozero::end_of_buffer_exception*>(&error) != nullptr;
    fail<ModelError>("the ONNX model is ",
                     ends_early ? join("cut off after ", bytes.size(), " bytes, or damaged") : "damaged",
                     "; download or export it again");
  }
}

}  // namespace
}  // namespace hr::onnx

namespace hr {

GraphDef read_onnx(const std::shared_ptr<const FileBytes>& file, onnx::ExternalData& data) {
  return onnx::decode_onnx(file->bytes(), onnx::TensorReader(file, data));
}

GraphDef read_onnx_bytes(std::string_view bytes) { return onnx::decode_onnx(bytes, {}); }

}  // namespace hr
