#include "formats/tflite/file.h"

#include <algorithm>

#include "base/fail.h"
#include "formats/tflite/slots.h"

namespace hr::tflite {
namespace {

size_t checked(int64_t index, size_t count, std::string_view noun) {
  if (index < 0 || index >= static_cast<int64_t>(count))
    fail<ModelError>("it refers to ", noun, " ", index, ", but there ", count == 1 ? "is " : "are ", count,
                     "; convert the model again");
  return index;
}

// Large data lies after the flatbuffer, at an offset that is followed by a size.
std::string_view data_of(const FlatTable& table, int inline_slot, int offset_slot, std::string_view file) {
  const auto offset = table.number<uint64_t>(offset_slot), size = table.number<uint64_t>(offset_slot + 1);
  if (offset <= 1) return table.bytes(inline_slot);
  if (offset > file.size() || size > file.size() - offset) {
    fail<ModelError>("it is cut off after ", file.size(), " bytes, but has ", size, " bytes of data at ",
                     offset, "; download or convert it again");
  }
  return file.substr(offset, size);
}

Operator read_code(const FlatTable& table, bool is_circle) {
  // Circle's own codes are negative, and old files have only the byte.
  const auto large = table.number<int32_t>(CodeSlot::kLarge);
  const auto small = int32_t{table.number<int8_t>(CodeSlot::kSmall)};
  const std::string name = builtin_name(large >= 127 || small == 0 ? large : small, is_circle);
  return name == "CUSTOM" ? Operator{table.text(CodeSlot::kCustomName), true} : Operator{name};
}

std::vector<int64_t> tensors_in(const FlatTable& table, int slot, const Subgraph& graph, bool may_skip) {
  std::vector<int64_t> indices = table.numbers<int32_t>(slot);
  for (const int64_t index : indices) {
    if (index != Operator::kLeftOut || !may_skip) checked(index, graph.tensors.size(), "tensor");
  }
  return indices;
}

Operator read_operator(const File& file, const FlatTable& table, const Subgraph& graph,
                       const std::vector<Operator>& codes) {
  Operator op = codes[checked(table.number<uint32_t>(OperatorSlot::kCode), codes.size(), "operator code")];
  op.inputs = tensors_in(table, OperatorSlot::kInputs, graph, true);
  op.outputs = tensors_in(table, OperatorSlot::kOutputs, graph, false);
  op.intermediates = tensors_in(table, OperatorSlot::kIntermediates, graph, false);
  const int second = table.number<uint8_t>(OperatorSlot::kSecondTag);
  op.options_tag = second != 0 ? 256 + second : table.number<uint8_t>(OperatorSlot::kOptionsTag);
  op.options = table.table(second != 0 ? OperatorSlot::kSecondTag + 1 : OperatorSlot::kOptions);
  op.custom_options = data_of(table, OperatorSlot::kCustom, OperatorSlot::kLargeCustom, file.contents.bytes);
  table.spend(op.name.size() + op.custom_options.size());
  return op;
}

Subgraph read_subgraph(const File& file, const FlatTable& table, const std::vector<Operator>& codes) {
  if (file.is_circle && table.number<int8_t>(SubgraphSlot::kCircleFormat) != 0)
    fail<ModelError>("it is marked channels-first, which circle has withdrawn; convert the model again");
  Subgraph graph;
  const auto read_all = [&](int slot, std::string_view noun, auto& list, const auto& read) {
    for (const FlatTable& item : table.tables(slot)) {
      try {
        list.push_back(read(item));
      } catch (const Error&) {
        rethrow_at(join(noun, " ", list.size()));
      }
    }
  };
  read_all(SubgraphSlot::kTensors, "tensor", graph.tensors,
           [&](const FlatTable& item) { return read_tensor(file, item); });
  read_all(SubgraphSlot::kOperators, "operator", graph.operators,
           [&](const FlatTable& item) { return read_operator(file, item, graph, codes); });
  for (size_t i = 0; i < graph.tensors.size(); ++i) {
    if (graph.tensors[i].constant) graph.tensors[i].constant->stored_as = {file.subgraphs.size(), i};
  }
  graph.inputs = tensors_in(table, SubgraphSlot::kInputs, graph, false);
  graph.outputs = tensors_in(table, SubgraphSlot::kOutputs, graph, false);
  return graph;
}

Signature read_signature(const File& file, const FlatTable& table) {
  Signature signature = {table.text(SignatureSlot::kKey), table.number<uint32_t>(SignatureSlot::kSubgraph)};
  const size_t count = file.subgraph(static_cast<int64_t>(signature.subgraph)).tensors.size();
  for (const int slot : {SignatureSlot::kInputs, SignatureSlot::kOutputs}) {
    for (const FlatTable& entry : table.tables(slot))
      (slot == SignatureSlot::kInputs ? signature.inputs : signature.outputs)
          .emplace(checked(entry.number<uint32_t>(1), count, "tensor"), entry.text(0));
  }
  return signature;
}

}  // namespace

Contents Contents::of_file(const std::shared_ptr<const FileBytes>& file) {
  return {file->bytes(), file, file->is_mapped() ? file : nullptr};
}

Contents Contents::of_text(std::string bytes) {
  const auto kept = std::make_shared<const std::string>(std::move(bytes));
  return {*kept, kept};
}

bool File::recognises(std::string_view bytes) {
  return bytes.size() >= 8 && (bytes.substr(4, 4) == "TFL3" || bytes.substr(4, 4) == "CIR0");
}

File::File(Contents stored) : contents(std::move(stored)) {
  if (!recognises(contents.bytes))
    fail<ModelError>("not a TFLite or circle model: it starts with ", quote(contents.bytes.substr(0, 16)));
  is_circle = contents.bytes[4] == 'C';
  const FlatTable model = FlatTable::root_of(contents.bytes);
  if (const auto version = model.number<uint32_t>(ModelSlot::kVersion); !is_circle && version != 3)
    fail<ModelError>("it has version ", version, " of TFLite's schema, but Headrace reads version 3");
  description = model.text(ModelSlot::kDescription);
  for (const FlatTable& table : model.tables(ModelSlot::kBuffers))
    buffers.push_back(data_of(table, BufferSlot::kData, BufferSlot::kOffset, contents.bytes));
  std::vector<Operator> codes;
  for (const FlatTable& table : model.tables(ModelSlot::kCodes)) codes.push_back(read_code(table, is_circle));
  for (const FlatTable& table : model.tables(ModelSlot::kSubgraphs))
    subgraphs.push_back(read_subgraph(*this, table, codes));
  if (subgraphs.empty()) fail<ModelError>("it holds no graph; convert the model again");
  for (const FlatTable& table : model.tables(ModelSlot::kSignatures))
    signatures.push_back(read_signature(*this, table));
  for (const FlatTable& table : model.tables(ModelSlot::kMetadata))
    metadata.emplace_back(table.text(0), buffer(table.number<uint32_t>(1)));
}

Signature File::signature(const std::string& key) const {
  if (key.empty()) return {};
  std::vector<std::string> keys;
  for (const Signature& each : signatures) {
    if (keys.emplace_back(each.key) == key) return each;
  }
  fail<InputError>("it has no signature ", quote(key), keys.empty() ? ", nor any other" : suggest(key, keys));
}

const Subgraph& File::subgraph(int64_t index) const {
  return subgraphs[checked(index, subgraphs.size(), "subgraph")];
}

std::string_view File::buffer(uint32_t index) const {
  return index == 0 && buffers.empty() ? "" : buffers[checked(index, buffers.size(), "buffer")];
}

}  // namespace hr::tflite
