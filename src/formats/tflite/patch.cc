// Data that fits is overwritten. For the rest, new buffers go in front of the file, with a new root table,
// because a flatbuffer's offsets only point forward.
#include "formats/tflite/patch.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/shape.h"
#include "formats/tflite/slots.h"

namespace hr::tflite {
namespace {

// More than the root table has in either schema.
constexpr int kRootSlots = 24;
// A flatbuffer starts with the offset of its root table and a file identifier.
constexpr size_t kHeaderBytes = 8;

template <class T>
void write_at(std::string& bytes, size_t position, T value) {
  std::memcpy(&bytes[position], &value, sizeof(value));
}

// Gives its position.
template <class T>
size_t append_value(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
  return bytes.size() - sizeof(value);
}

void write_offset(std::string& bytes, size_t from, size_t to) {
  write_at(bytes, from, static_cast<uint32_t>(to - from));
}

// A table starts with the distance back to its vtable. That holds its own size, the table's size, and the
// position of each field within the table, all as uint16. Gives the table's position.
size_t start_table(std::string& bytes, size_t vtable) {
  return append_value(bytes, static_cast<int32_t>(bytes.size() - vtable));
}

// Within the new root table.
uint16_t field_position(int slot) { return static_cast<uint16_t>(4 + 4 * slot); }

class Patcher {
 public:
  explicit Patcher(const File& file)
      : file_(file),
        bytes_(file.contents.bytes),
        root_(FlatTable::root_of(file.contents.bytes)),
        buffer_users_(file.buffers.size()) {
    for (const FlatTable& graph : root_.tables(ModelSlot::kSubgraphs)) {
      tensors_.push_back(graph.tables(SubgraphSlot::kTensors));
      for (const FlatTable& tensor : tensors_.back()) {
        const auto buffer = tensor.number<uint32_t>(TensorSlot::kBuffer);
        if (buffer < buffer_users_.size()) ++buffer_users_[buffer];
      }
    }
  }

  void replace(const WeightDef& weight) {
    const auto [graph, index] = weight.stored_as.value();
    const FlatTable& table = tensors_[graph][index];
    const void* const buffer_field = table.find(TensorSlot::kBuffer, sizeof(uint32_t));
    if (buffer_field == nullptr || table.table(TensorSlot::kSparsity))
      fail<InputError>("weight ", quote(weight.name), " is stored sparsely, so export the model as ONNX");

    const Shape& old_shape = file_.subgraphs[graph].tensors[index].shape;
    const Shape& new_shape = weight.tensor.shape();
    for (size_t axis = 0; axis < old_shape.size(); ++axis) {
      if (old_shape[axis] == new_shape[axis]) continue;
      resize(table, axis, new_shape[axis]);
      resize_dependents(graph, static_cast<int64_t>(index), old_shape[axis], new_shape[axis]);
    }

    const std::string_view data = bytes_in(weight.tensor);
    const auto buffer = table.number<uint32_t>(TensorSlot::kBuffer);
    if (buffer_users_[buffer] == 1 && file_.buffers[buffer].size() == data.size()) {
      bytes_.replace(position_of(file_.buffers[buffer].data()), data.size(), data);
    } else {
      write_at(bytes_, position_of(buffer_field), buffer_count());
      new_buffers_.push_back(data);
    }
  }

  void describe_data(std::string_view description) {
    description_buffer_ = buffer_count();
    new_buffers_.push_back(description);
  }

  std::string finish() && {
    if (new_buffers_.empty()) return std::move(bytes_);
    std::string front = bytes_.substr(0, kHeaderBytes);
    const size_t root = add_root(front);
    if (description_buffer_) add_metadata(front, root + field_position(ModelSlot::kMetadata));
    add_buffers(front, root + field_position(ModelSlot::kBuffers));
    // Whole pages keep the old data as aligned as it was.
    front.resize(round_up(std::ssize(front), 4096));
    if (front.size() + position_of(root_.start()) > INT32_MAX)
      fail<InputError>("the file would pass 2 GB, so export the model as ONNX");
    for (const Link& link : links_) write_offset(front, link.in_front, front.size() + link.in_old_file);
    shift_data_offsets(front.size());
    return front + bytes_;
  }

 private:
  // An offset in the new front that points into the old file.
  struct Link {
    size_t in_front;
    size_t in_old_file;
  };

  size_t position_of(const void* address) const {
    return static_cast<const char*>(address) - file_.contents.bytes.data();
  }

  uint32_t buffer_count() const { return static_cast<uint32_t>(file_.buffers.size() + new_buffers_.size()); }

  void resize(const FlatTable& tensor, size_t axis, int64_t size) {
    for (const int slot : {TensorSlot::kShape, TensorSlot::kShapeSignature}) {
      const std::string_view sizes = tensor.bytes(slot, sizeof(int32_t));
      const size_t offset = axis * sizeof(int32_t);
      if (offset < sizes.size()) write_at(bytes_, position_of(&sizes[offset]), static_cast<int32_t>(size));
    }
  }

  // A new number of filters is the new last size of what is computed from them.
  void resize_dependents(size_t graph, int64_t tensor, int64_t old_size, int64_t new_size) {
    const Subgraph& subgraph = file_.subgraphs[graph];
    std::set<int64_t> resized = {tensor};
    for (const Operator& op : subgraph.operators) {
      if (std::ranges::none_of(op.inputs, [&](int64_t input) { return resized.contains(input); })) continue;
      for (const int64_t output : op.outputs) {
        const Shape& shape = subgraph.tensors[output].shape;
        if (shape.empty()) continue;
        // Dequantised weights still have their filters first.
        const size_t axis = op.name == "DEQUANTIZE" ? 0 : shape.size() - 1;
        if (shape[axis] != old_size) continue;
        resize(tensors_[graph][output], axis, new_size);
        resized.insert(output);
      }
    }
  }

  // A copy of the root table. All its fields but the version are offsets. Those of the new vectors are left
  // to be written. Gives its position.
  size_t add_root(std::string& front) {
    const auto is_new = [&](int slot) {
      return slot == ModelSlot::kBuffers || (slot == ModelSlot::kMetadata && description_buffer_);
    };
    const size_t vtable = append_value<uint16_t>(front, 4 + 2 * kRootSlots);
    append_value(front, field_position(kRootSlots));
    for (int slot = 0; slot < kRootSlots; ++slot)
      append_value<uint16_t>(front,
                             is_new(slot) || root_.find(slot, 4) != nullptr ? field_position(slot) : 0);

    const size_t table = start_table(front, vtable);
    write_offset(front, 0, table);
    append_value(front, root_.number<uint32_t>(ModelSlot::kVersion));
    for (int slot = ModelSlot::kVersion + 1; slot < kRootSlots; ++slot) {
      const size_t field = append_value<uint32_t>(front, 0);
      const uint8_t* target = root_.follow(root_.find(slot, 4));
      if (target != nullptr && !is_new(slot)) links_.push_back({field, position_of(target)});
    }
    return table;
  }

  // The vector of the other entries and the description's, and then that entry.
  void add_metadata(std::string& front, size_t metadata_field) {
    const std::string_view key = kDataDescriptionKey;
    std::vector<FlatTable> others = root_.tables(ModelSlot::kMetadata);
    std::erase_if(others, [&](const FlatTable& entry) { return entry.bytes(MetadataSlot::kName) == key; });
    write_offset(front, metadata_field, append_value(front, static_cast<uint32_t>(others.size() + 1)));
    for (const FlatTable& entry : others)
      links_.push_back({append_value<uint32_t>(front, 0), position_of(entry.start())});
    const size_t new_entry = append_value<uint32_t>(front, 0);

    // 8 bytes of its own, and a table of 12 bytes with the name at 4 and the buffer at 8.
    const size_t vtable = front.size();
    for (const uint16_t word : {8, 12, 4, 8}) append_value(front, word);
    write_offset(front, new_entry, start_table(front, vtable));
    const size_t name_field = append_value<uint32_t>(front, 0);
    append_value(front, description_buffer_.value());
    write_offset(front, name_field, append_value(front, static_cast<uint32_t>(key.size())));
    front += key;
    // A string ends with a zero.
    front.resize(round_up(std::ssize(front) + 1, 4));
  }

  // The vector of the old and the new buffers, and then the new ones themselves.
  void add_buffers(std::string& front, size_t buffers_field) {
    const size_t vector = append_value(front, buffer_count());
    write_offset(front, buffers_field, vector);
    for (const FlatTable& buffer : root_.tables(ModelSlot::kBuffers)) {
      const size_t entry = append_value<uint32_t>(front, 0);
      links_.push_back({entry, position_of(buffer.start())});
    }
    const size_t new_entries = front.size();
    front.resize(new_entries + sizeof(uint32_t) * new_buffers_.size());

    // One vtable serves them all: 6 bytes of its own, tables of 8 bytes with a field at 4, and padding.
    const size_t vtable = front.size();
    for (const uint16_t word : {6, 8, 4, 0}) append_value(front, word);
    // The table and the data's length come before the data, which is aligned.
    constexpr int64_t kBytesBeforeData = 12;
    for (size_t i = 0; i < new_buffers_.size(); ++i) {
      front.resize(round_up(std::ssize(front) + kBytesBeforeData, 16) - kBytesBeforeData);
      const size_t table = start_table(front, vtable);
      write_offset(front, new_entries + sizeof(uint32_t) * i, table);
      const size_t data_field = append_value<uint32_t>(front, 0);
      const size_t data = append_value(front, static_cast<uint32_t>(new_buffers_[i].size()));
      write_offset(front, data_field, data);
      front += new_buffers_[i];
    }
  }

  // Data that lies after the flatbuffer is found by its distance from the start of the file.
  void shift_data_offsets(size_t distance) {
    const auto shift = [&](const FlatTable& table, int slot) {
      const auto offset = table.number<uint64_t>(slot);
      if (is_data_offset(offset))
        write_at(bytes_, position_of(table.find(slot, sizeof(offset))), offset + distance);
    };
    for (const FlatTable& buffer : root_.tables(ModelSlot::kBuffers)) shift(buffer, BufferSlot::kOffset);
    for (const FlatTable& graph : root_.tables(ModelSlot::kSubgraphs)) {
      for (const FlatTable& op : graph.tables(SubgraphSlot::kOperators))
        shift(op, OperatorSlot::kCustomOptionsOffset);
    }
  }

  const File& file_;
  // A copy of the old file, which is changed in place.
  std::string bytes_;
  const FlatTable root_;
  // By subgraph.
  std::vector<std::vector<FlatTable>> tensors_;
  // How many tensors share each buffer.
  std::vector<int> buffer_users_;
  std::vector<std::string_view> new_buffers_;
  std::optional<uint32_t> description_buffer_;
  std::vector<Link> links_;
};

}  // namespace

std::string with_weights(const File& file, const std::vector<WeightDef>& weights,
                         std::string_view description) {
  Patcher patcher(file);
  for (const WeightDef& weight : weights) patcher.replace(weight);
  if (!description.empty()) patcher.describe_data(description);
  return std::move(patcher).finish();
}

}  // namespace hr::tflite
