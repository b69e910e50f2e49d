#include "formats/tflite/file.h"

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "formats/tflite/slots.h"

namespace hr::tflite {
namespace {

size_t checked_reference(int64_t index, size_t count, std::string_view noun) {
  if (index < 0 || index >= static_cast<int64_t>(count)) {
    fail<ModelError>("it refers to ", noun, " ", index, ", but there ", count == 1 ? "is " : "are ", count,
                     "; convert the model again");
  }
  return index;
}

// Data is either in the table, or lies after the flatbuffer. The slot after `offset_slot` then has its size.
std::string_view data_of(const FlatTable& table, int inline_slot, int offset_slot, std::string_view file) {
  const auto offset = table.number<uint64_t>(offset_slot);
  const auto size = table.number<uint64_t>(offset_slot + 1);
  if (!is_data_offset(offset)) return table.bytes(inline_slot);
  if (offset > file.size() || size > file.size() - offset) {
    fail<ModelError>("it is cut off after ", file.size(), " bytes, but has ", size, " bytes of data at ",
                     offset, "; download or convert it again");
  }
  return file.substr(offset, size);
}

// An operator that has only its name so far.
Operator read_operator_code(const FlatTable& table, bool is_circle) {
  // Old files have only the byte, which cannot hold codes from 127 on. Circle's own codes are negative.
  const auto code = table.number<int32_t>(CodeSlot::kCode);
  const int32_t byte_code{table.number<int8_t>(CodeSlot::kByteCode)};
  const std::string name = builtin_name(code >= INT8_MAX || byte_code == 0 ? code : byte_code, is_circle);
  if (name == "CUSTOM") return {.name = table.text(CodeSlot::kCustomName), .is_custom = true};
  return {.name = name};
}

std::vector<int64_t> read_tensor_indices(const FlatTable& table, int slot, const Subgraph& graph) {
  std::vector<int64_t> indices = table.numbers<int32_t>(slot);
  for (const int64_t index : indices) checked_reference(index, graph.tensors.size(), "tensor");
  return indices;
}

Operator read_operator(const File& file, const FlatTable& table, const Subgraph& graph,
                       const std::vector<Operator>& codes) {
  const auto code = table.number<uint32_t>(OperatorSlot::kCode);
  Operator op = codes[checked_reference(code, codes.size(), "operator code")];
  op.inputs = table.numbers<int32_t>(OperatorSlot::kInputs);
  for (const int64_t input : op.inputs) {
    if (input != Operator::kLeftOut) checked_reference(input, graph.tensors.size(), "tensor");
  }
  op.outputs = read_tensor_indices(table, OperatorSlot::kOutputs, graph);
  op.intermediates = read_tensor_indices(table, OperatorSlot::kIntermediates, graph);
  if (const int tag = table.number<uint8_t>(OperatorSlot::kSecondOptionsTag); tag != 0) {
    op.options_tag = Operator::kSecondUnion + tag;
    op.options = table.table(OperatorSlot::kSecondOptions);
  } else {
    op.options_tag = table.number<uint8_t>(OperatorSlot::kOptionsTag);
    op.options = table.table(OperatorSlot::kOptions);
  }
  op.custom_options =
      data_of(table, OperatorSlot::kCustomOptions, OperatorSlot::kCustomOptionsOffset, file.contents.bytes);
  table.spend(op.name.size() + op.custom_options.size());
  return op;
}

Subgraph read_subgraph(const File& file, const FlatTable& table, const std::vector<Operator>& codes) {
  if (file.is_circle && table.number<int8_t>(SubgraphSlot::kCircleFormat) != 0)
    fail<ModelError>("it is marked channels-first, which circle has withdrawn; convert the model again");
  Subgraph graph;
  for (const FlatTable& item : table.tables(SubgraphSlot::kTensors)) {
    const size_t index = graph.tensors.size();
    try {
      TensorInfo tensor = read_tensor(file, item);
      if (tensor.constant) tensor.constant->stored_as = {file.subgraphs.size(), index};
      graph.tensors.push_back(std::move(tensor));
    } catch (const Error&) {
      rethrow_at(join("tensor ", index));
    }
  }
  for (const FlatTable& item : table.tables(SubgraphSlot::kOperators)) {
    try {
      graph.operators.push_back(read_operator(file, item, graph, codes));
    } catch (const Error&) {
      rethrow_at(join("operator ", graph.operators.size()));
    }
  }
  graph.inputs = read_tensor_indices(table, SubgraphSlot::kInputs, graph);
  graph.outputs = read_tensor_indices(table, SubgraphSlot::kOutputs, graph);
  return graph;
}

Signature::Names read_tensor_names(const FlatTable& signature, int slot, const Subgraph& graph) {
  Signature::Names names;
  for (const FlatTable& entry : signature.tables(slot)) {
    const auto tensor = entry.number<uint32_t>(TensorMapSlot::kTensor);
    names.emplace(checked_reference(tensor, graph.tensors.size(), "tensor"),
                  entry.text(TensorMapSlot::kName));
  }
  return names;
}

Signature read_signature(const File& file, const FlatTable& table) {
  Signature signature = {.key = table.text(SignatureSlot::kKey),
                         .subgraph = table.number<uint32_t>(SignatureSlot::kSubgraph)};
  const Subgraph& graph = file.subgraph(static_cast<int64_t>(signature.subgraph));
  signature.inputs = read_tensor_names(table, SignatureSlot::kInputs, graph);
  signature.outputs = read_tensor_names(table, SignatureSlot::kOutputs, graph);
  return signature;
}

}  // namespace

Contents Contents::of_file(const std::shared_ptr<const FileBytes>& file) {
  return {.bytes = file->bytes(), .owner = file, .file = file->is_mapped() ? file : nullptr};
}

Contents Contents::of_text(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {.bytes = *owner, .owner = owner};
}

bool File::recognises(std::string_view bytes) {
  return identifier_of(bytes) == "TFL3" || identifier_of(bytes) == "CIR0";
}

File::File(Contents stored)
    : contents(std::move(stored)), is_circle(identifier_of(contents.bytes) == "CIR0") {
  if (!recognises(contents.bytes))
    fail<ModelError>("not a TFLite or circle model: it starts with ", quote(contents.bytes.substr(0, 16)));
  const FlatTable model = FlatTable::root_of(contents.bytes);
  if (const auto version = model.number<uint32_t>(ModelSlot::kVersion); !is_circle && version != 3)
    fail<ModelError>("it has version ", version, " of TFLite's schema, but Headrace reads version 3");
  description = model.text(ModelSlot::kDescription);
  for (const FlatTable& table : model.tables(ModelSlot::kBuffers))
    buffers.push_back(data_of(table, BufferSlot::kData, BufferSlot::kOffset, contents.bytes));

  std::vector<Operator> codes;
  for (const FlatTable& table : model.tables(ModelSlot::kCodes))
    codes.push_back(read_operator_code(table, is_circle));
  for (const FlatTable& table : model.tables(ModelSlot::kSubgraphs))
    subgraphs.push_back(read_subgraph(*this, table, codes));
  if (subgraphs.empty()) fail<ModelError>("it holds no graph; convert the model again");

  for (const FlatTable& table : model.tables(ModelSlot::kSignatures))
    signatures.push_back(read_signature(*this, table));
  for (const FlatTable& table : model.tables(ModelSlot::kMetadata))
    metadata.emplace_back(table.text(MetadataSlot::kName),
                          buffer(table.number<uint32_t>(MetadataSlot::kBuffer)));
}

Signature File::signature(const std::string& key) const {
  if (key.empty()) return {};
  std::vector<std::string> keys;
  for (const Signature& each : signatures) {
    if (each.key == key) return each;
    keys.push_back(each.key);
  }
  fail<InputError>("it has no signature ", quote(key), keys.empty() ? ", nor any other" : suggest(key, keys));
}

const Subgraph& File::subgraph(int64_t index) const {
  return subgraphs[checked_reference(index, subgraphs.size(), "subgraph")];
}

std::string_view File::buffer(uint32_t index) const {
  // Buffer 0 stands for no data, even in a file that has no buffers.
  if (index == 0 && buffers.empty()) return "";
  return buffers[checked_reference(index, buffers.size(), "buffer")];
}

}  // namespace hr::tflite
