// Writing a GraphDef as an ONNX model.
#include <strings.h>
#include <protozero/pbf_writer.hpp>

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/fail.h"
#include "base/file.h"
#include "base/packed_bits.h"
#include "base/shape.h"
#include "formats/onnx.h"
#include "formats/onnx/fields.h"
#include "graph/variables.h"

namespace hr::onnx {
namespace {

using protozero::pbf_writer;

// Protobuf stops at 2 GiB; this leaves room for the nodes.
constexpr size_t kMaxInlineBytes = size_t{1900} << 20;
constexpr size_t kSmallestExternal = 1024;
constexpr int64_t kExternalAlignment = 4096;

// The oldest IR version that has this opset, so that older runtimes can read the file.
int64_t ir_version_for(int64_t opset) {
  constexpr int64_t kFirstOpsetOfIr8Onward[] = {15, 19, 21, 23, 24, 25, 28};
  int64_t version = 7;
  for (const int64_t first : kFirstOpsetOfIr8Onward) version += opset >= first ? 1 : 0;
  return version;
}

void write_tensor_header(pbf_writer& out, DType dtype, const Shape& shape) {
  for (const int64_t size : shape) out.add_int64(TensorField::kDims, size);
  out.add_int32(TensorField::kDataType, onnx_code_of(dtype));
}

void write_elements(pbf_writer& out, const Tensor& tensor) {
  if (tensor.dtype() != DType::kString) return out.add_bytes(TensorField::kRawData, packed_bytes(tensor));
  for (const std::string& text : tensor.values<std::string>()) out.add_bytes(TensorField::kStringData, text);
}

// Each writes an attribute's value, and gives the number of the field that it wrote.
struct AttributeWriter {
  pbf_writer& out;

  uint32_t operator()(int64_t value) const {
    out.add_int64(AttributeField::kInt, value);
    return AttributeField::kInt;
  }
  uint32_t operator()(double value) const {
    out.add_float(AttributeField::kFloat, static_cast<float>(value));
    return AttributeField::kFloat;
  }
  uint32_t operator()(const std::string& value) const {
    out.add_bytes(AttributeField::kString, value);
    return AttributeField::kString;
  }
  uint32_t operator()(const Tensor& value) const {
    pbf_writer tensor(out, AttributeField::kTensor);
    write_tensor_header(tensor, value.dtype(), value.shape());
    write_elements(tensor, value);
    return AttributeField::kTensor;
  }
  uint32_t operator()(const std::vector<int64_t>& values) const {
    for (const int64_t value : values) out.add_int64(AttributeField::kInts, value);
    return AttributeField::kInts;
  }
  uint32_t operator()(const std::vector<double>& values) const {
    for (const double value : values) out.add_float(AttributeField::kFloats, static_cast<float>(value));
    return AttributeField::kFloats;
  }
  uint32_t operator()(const std::vector<std::string>& values) const {
    for (const std::string& value : values) out.add_bytes(AttributeField::kStrings, value);
    return AttributeField::kStrings;
  }
};

// Lays tensors out in the file of external data.
class ExternalDataWriter {
 public:
  /// Without a file, it only says where each tensor is.
  ExternalDataWriter(std::string location, AtomicFile* file) : file_(file), location_(std::move(location)) {}

  void add(pbf_writer& out, const Tensor& tensor) {
    const int64_t offset = round_up(size_, kExternalAlignment);
    const size_t length = packed_size(tensor.dtype(), tensor.size());
    if (file_ != nullptr) {
      file_->write(std::string(offset - size_, '\0'));
      file_->write(packed_bytes(tensor));
    }
    size_ = offset + static_cast<int64_t>(length);
    const std::pair<const char*, std::string> entries[] = {
        {"location", location_}, {"offset", join(offset)}, {"length", join(length)}};
    for (const auto& [key, value] : entries) {
      pbf_writer entry(out, TensorField::kExternalData);
      entry.add_string(EntryField::kKey, key);
      entry.add_string(EntryField::kValue, value);
    }
    out.add_int32(TensorField::kDataLocation, kExternalLocation);
  }

 private:
  AtomicFile* file_;
  std::string location_;
  int64_t size_ = 0;
};

// Without `data`, all weights stand inside the model.
void write_graph(pbf_writer out, const GraphDef& graph, ExternalDataWriter* data);

void write_node(pbf_writer out, const NodeDef& node, ExternalDataWriter* data) {
  for (const std::string& input : node.inputs) out.add_string(NodeField::kInput, input);
  for (const std::string& output : node.outputs) out.add_string(NodeField::kOutput, output);
  if (!node.name.empty()) out.add_string(NodeField::kName, node.name);
  out.add_string(NodeField::kOpType, node.op);
  // `write_value` gives the field that it wrote.
  const auto write_attribute = [&](const std::string& name, const auto& write_value) {
    pbf_writer attribute(out, NodeField::kAttribute);
    attribute.add_string(AttributeField::kName, name);
    const uint32_t field = write_value(attribute);
    attribute.add_int32(AttributeField::kType, attribute_type_of(field));
  };
  for (const auto& named : node.attributes)
    write_attribute(named.first,
                    [&](pbf_writer& to) { return std::visit(AttributeWriter{to}, named.second); });
  for (const auto& named : node.types) {
    write_attribute(named.first, [&](pbf_writer& to) {
      to.add_message(AttributeField::kTypeProto, named.second);
      return AttributeField::kTypeProto;
    });
  }
  for (const auto& named : node.subgraphs) {
    write_attribute(named.first, [&](pbf_writer& to) {
      write_graph(pbf_writer(to, AttributeField::kGraph), *named.second, data);
      return AttributeField::kGraph;
    });
  }
  if (!node.domain.empty()) out.add_string(NodeField::kDomain, node.domain);
}

// Built from the inside out, because nested writers drop empty messages, and here those have a meaning.
std::string encode_shape(const std::vector<Dim>& shape) {
  std::string encoded;
  for (const Dim& dim : shape) {
    std::string field;
    if (dim.size) pbf_writer(field).add_int64(DimField::kValue, *dim.size);
    if (!dim.size && !dim.name.empty()) pbf_writer(field).add_string(DimField::kParam, dim.name);
    pbf_writer(encoded).add_message(ShapeField::kDim, field);
  }
  return encoded;
}

void write_spec(pbf_writer out, const TensorSpec& spec, const GraphDef& graph) {
  out.add_string(ValueInfoField::kName, spec.name);
  if (graph.untyped.contains(spec.name)) return;
  const auto wrapped = [](uint32_t field, const std::string& message) {
    std::string outer;
    pbf_writer(outer).add_message(field, message);
    return outer;
  };
  std::string type;
  pbf_writer(type).add_int32(TensorTypeField::kElemType, onnx_code_of(spec.dtype));
  if (spec.shape) pbf_writer(type).add_message(TensorTypeField::kShape, encode_shape(*spec.shape));
  type = wrapped(TypeField::kTensorType, type);
  if (spec.key_dtype) {
    type = wrapped(MapTypeField::kValueType, type);
    pbf_writer(type).add_int32(MapTypeField::kKeyType, onnx_code_of(*spec.key_dtype));
    type = wrapped(TypeField::kMapType, type);
  }
  if (spec.is_sequence) type = wrapped(TypeField::kSequenceType, wrapped(TypeField::kInner, type));
  if (spec.is_optional) type = wrapped(TypeField::kOptionalType, wrapped(TypeField::kInner, type));
  out.add_message(ValueInfoField::kType, type);
}

void write_graph(pbf_writer out, const GraphDef& graph, ExternalDataWriter* data) {
  for (const NodeDef& node : graph.nodes) write_node(pbf_writer(out, GraphField::kNode), node, data);
  out.add_string(GraphField::kName, graph.name.empty() ? "graph" : graph.name);
  if (!graph.description.empty()) out.add_string(GraphField::kDescription, graph.description);
  for (const WeightDef& weight : graph.weights) {
    pbf_writer tensor(out, GraphField::kInitializer);
    write_tensor_header(tensor, weight.dtype(), weight.shape());
    tensor.add_string(TensorField::kName, weight.name);
    const bool has_raw_data = weight.dtype() != DType::kString;
    if (data != nullptr && has_raw_data && weight.tensor.byte_size() >= kSmallestExternal) {
      data->add(tensor, weight.tensor);
    } else {
      write_elements(tensor, weight.tensor);
    }
    if (weight.file) weight.file->check_unchanged();
  }
  for (const TensorSpec& input : graph.inputs) write_spec(pbf_writer(out, GraphField::kInput), input, graph);
  for (const TensorSpec& output : graph.outputs)
    write_spec(pbf_writer(out, GraphField::kOutput), output, graph);
}

size_t weight_bytes(const GraphDef& graph) {
  size_t bytes = 0;
  for (const WeightDef& weight : graph.weights) bytes += weight.tensor.byte_size();
  for (const NodeDef& node : graph.nodes) {
    for (const auto& [name, subgraph] : node.subgraphs) bytes += weight_bytes(*subgraph);
  }
  return bytes;
}

void write_metadata(pbf_writer& out, const ModelMetadata& metadata) {
  if (!metadata.description.empty()) out.add_string(ModelField::kDescription, metadata.description);
  if (!metadata.domain.empty()) out.add_string(ModelField::kDomain, metadata.domain);
  if (metadata.version != 0) out.add_int64(ModelField::kVersion, metadata.version);
  for (const auto& [key, value] : metadata.properties) {
    pbf_writer entry(out, ModelField::kMetadata);
    entry.add_string(EntryField::kKey, key);
    entry.add_string(EntryField::kValue, value);
  }
}

std::string encode_model(const GraphDef& graph, ExternalDataWriter* data) {
  std::string encoded;
  pbf_writer out(encoded);
  const int64_t standard_opset = graph.opsets.contains("") ? graph.opsets.at("") : 1;
  out.add_int64(ModelField::kIrVersion, ir_version_for(standard_opset));
  out.add_string(ModelField::kProducerName, "headrace");
  write_graph(pbf_writer(out, ModelField::kGraph), graph, data);
  for (const auto& [domain, version] : graph.opsets) {
    pbf_writer opset(out, ModelField::kOpsetImport);
    opset.add_string(OpsetField::kDomain, domain);
    opset.add_int64(OpsetField::kVersion, version);
  }
  write_metadata(out, graph.metadata);
  return encoded;
}

}  // namespace
}  // namespace hr::onnx

namespace hr {

bool needs_external_data(const GraphDef& graph) { return onnx::weight_bytes(graph) > onnx::kMaxInlineBytes; }

size_t onnx_size_of(const GraphDef& graph) {
  return needs_external_data(graph) ? onnx::weight_bytes(graph) : to_onnx_bytes(graph).size();
}

void check_onnx_name(const std::filesystem::path& path) {
  for (const char* other : {".tflite", ".circle"}) {
    if (strcasecmp(path.extension().c_str(), other) == 0)
      fail<InputError>("a graph is saved as ONNX, not as ", other, "; end the name in .onnx");
  }
}

std::string to_onnx_bytes(const GraphDef& graph) {
  if (needs_external_data(graph))
    fail<ModelError>(
        "the model is too large to be sent; open it in the constructor of a class, and place that");
  return onnx::encode_model(with_variables_as_nodes(graph), /*data=*/nullptr);
}

void write_onnx(const GraphDef& graph, const std::filesystem::path& path, bool external_data) {
  const GraphDef with_nodes = with_variables_as_nodes(graph);
  if (external_data || needs_external_data(with_nodes)) {
    onnx::save_with_data(path, [&](const std::string& location, AtomicFile* file) {
      onnx::ExternalDataWriter data(location, file);
      return onnx::encode_model(with_nodes, &data);
    });
    return;
  }
  AtomicFile file(path);
  file.write(onnx::encode_model(with_nodes, /*data=*/nullptr));
  file.commit();
}

}  // namespace hr
