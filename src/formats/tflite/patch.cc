// Data that fits is overwritten. For the rest, new buffers go in front of the file with a new root, because
// a flatbuffer's offsets only point forward.
#include "formats/tflite/patch.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/shape.h"
#include "formats/tflite/slots.h"

namespace hr::tflite {
namespace {

// More than either schema has.
constexpr int kRootSlots = 24;

template <class T>
void set(std::string& bytes, size_t at, T value) {
  std::memcpy(&bytes[at], &value, sizeof(value));
}

template <class T>
size_t push(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
  return bytes.size() - sizeof(value);
}

void point(std::string& bytes, size_t from, size_t to) { set(bytes, from, static_cast<uint32_t>(to - from)); }

class Patcher {
 public:
  explicit Patcher(const File& file)
      : file_(file),
        bytes_(file.contents.bytes),
        root_(FlatTable::root_of(file.contents.bytes)),
        users_(file.buffers.size()) {
    for (const FlatTable& graph : root_.tables(ModelSlot::kSubgraphs)) {
      for (const FlatTable& tensor : tensors_.emplace_back(graph.tables(SubgraphSlot::kTensors))) {
        if (const auto buffer = tensor.number<uint32_t>(TensorSlot::kBuffer); buffer < users_.size())
          ++users_[buffer];
      }
    }
  }

  void replace(const WeightDef& weight) {
    const auto [graph, index] = weight.stored_as.value();
    const FlatTable& table = tensors_[graph][index];
    const void* const field = table.find(TensorSlot::kBuffer, 4);
    if (field == nullptr || table.table(TensorSlot::kSparsity))
      fail<InputError>("weight ", quote(weight.name), " is stored sparsely, so export the model as ONNX");
    const Shape& old = file_.subgraphs[graph].tensors[index].shape;
    for (size_t axis = 0; axis < old.size(); ++axis) {
      if (old[axis] == weight.tensor.shape()[axis]) continue;
      resize(table, axis, weight.tensor.shape()[axis]);
      resize_after(graph, static_cast<int64_t>(index), old[axis], weight.tensor.shape()[axis]);
    }
    const std::string_view data = bytes_in(weight.tensor);
    const auto buffer = table.number<uint32_t>(TensorSlot::kBuffer);
    if (users_[buffer] == 1 && file_.buffers[buffer].size() == data.size())
      return void(bytes_.replace(place_of(file_.buffers[buffer].data()), data.size(), data));
    set(bytes_, place_of(field), static_cast<uint32_t>(users_.size() + added_.size()));
    added_.push_back(data);
  }

  std::string finish() && {
    if (added_.empty()) return std::move(bytes_);
    std::string front = make_front();
    if (front.size() + place_of(root_.start()) > INT32_MAX)
      fail<InputError>("the file would pass 2 GB, so export the model as ONNX");
    for (const auto& [from, to] : links_) point(front, from, front.size() + to);
    // These count from the start of the file.
    const auto shift = [&](const FlatTable& table, int slot) {
      if (const auto offset = table.number<uint64_t>(slot); offset > 1)
        set(bytes_, place_of(table.find(slot, 8)), offset + front.size());
    };
    for (const FlatTable& buffer : root_.tables(ModelSlot::kBuffers)) shift(buffer, BufferSlot::kOffset);
    for (const FlatTable& graph : root_.tables(ModelSlot::kSubgraphs)) {
      for (const FlatTable& op : graph.tables(SubgraphSlot::kOperators))
        shift(op, OperatorSlot::kLargeCustom);
    }
    return front + bytes_;
  }

 private:
  size_t place_of(const void* address) const {
    return static_cast<const char*>(address) - file_.contents.bytes.data();
  }

  void resize(const FlatTable& tensor, size_t axis, int64_t size) {
    for (const int slot : {TensorSlot::kShape, TensorSlot::kOpenShape}) {
      if (const std::string_view sizes = tensor.bytes(slot, 4); 4 * axis < sizes.size())
        set(bytes_, place_of(&sizes[4 * axis]), static_cast<int32_t>(size));
    }
  }

  void resize_after(size_t graph, int64_t tensor, int64_t old, int64_t size) {
    const Subgraph& subgraph = file_.subgraphs[graph];
    std::set<int64_t> changed = {tensor};
    for (const Operator& op : subgraph.operators) {
      if (std::ranges::none_of(op.inputs, [&](int64_t input) { return changed.contains(input); })) continue;
      for (const int64_t output : op.outputs) {
        const Shape& shape = subgraph.tensors[output].shape;
        const size_t axis = op.name == "DEQUANTIZE" ? 0 : shape.size() - 1;
        if (!shape.empty() && shape[axis] == old)
          resize(tensors_[graph][output], axis, size), changed.insert(output);
      }
    }
  }

  // Gives the place of the offset to the buffers.
  size_t add_root(std::string& front) {
    const size_t layout = push<uint16_t>(front, 4 + 2 * kRootSlots);
    push<uint16_t>(front, 4 + 4 * kRootSlots);
    for (int slot = 0; slot < kRootSlots; ++slot)
      push<uint16_t>(front, root_.find(slot, 4) != nullptr ? 4 + 4 * slot : 0);
    const size_t table = push(front, static_cast<int32_t>(front.size() - layout));
    point(front, 0, table);
    push(front, root_.number<uint32_t>(ModelSlot::kVersion));
    for (int slot = 1; slot < kRootSlots; ++slot) {
      const size_t field = push<uint32_t>(front, 0);
      if (const uint8_t* target = root_.follow(root_.find(slot, 4));
          target != nullptr && slot != ModelSlot::kBuffers)
        links_.emplace_back(field, place_of(target));
    }
    return table + 4 + 4 * size_t{ModelSlot::kBuffers};
  }

  std::string make_front() {
    std::string front = bytes_.substr(0, 8);
    const size_t buffers = add_root(front);
    point(front, buffers, push(front, static_cast<uint32_t>(users_.size() + added_.size())));
    for (const FlatTable& old : root_.tables(ModelSlot::kBuffers))
      links_.emplace_back(push<uint32_t>(front, 0), place_of(old.start()));
    const size_t entries = front.size(), layout = entries + 4 * added_.size();
    front.resize(layout);
    for (const uint16_t word : {6, 8, 4, 0}) push(front, word);
    for (size_t i = 0; i < added_.size(); ++i) {
      // The data, which is 12 bytes on, is aligned.
      front.resize(round_up(std::ssize(front) + 12, 16) - 12);
      point(front, entries + 4 * i, push(front, static_cast<int32_t>(front.size() - layout)));
      push<uint32_t>(front, 4), push(front, static_cast<uint32_t>(added_[i].size()));
      front += added_[i];
    }
    front.resize(round_up(std::ssize(front), 4096));
    return front;
  }

  const File& file_;
  std::string bytes_;
  const FlatTable root_;
  std::vector<std::vector<FlatTable>> tensors_;
  /// How many tensors share each buffer.
  std::vector<int> users_;
  std::vector<std::string_view> added_;
  /// From places in the front to places in the old file.
  std::vector<std::pair<size_t, size_t>> links_;
};

}  // namespace

std::string with_weights(const File& file, const std::vector<WeightDef>& weights) {
  Patcher patcher(file);
  for (const WeightDef& weight : weights) patcher.replace(weight);
  return std::move(patcher).finish();
}

}  // namespace hr::tflite
