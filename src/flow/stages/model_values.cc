#include "flow/stages/model_values.h"

#include <string>
#include <utility>
#include <variant>

#include "base/fail.h"
#include "base/shape.h"
#include "flow/embedding.h"
#include "flow/stages/stacking.h"
#include "formats/tensor_json.h"

namespace hr::flow {

// A list may hold itself, so `depth` counts the lists around the message.
static Tensor strings_in_message(const Message& message, int depth) {
  if (const auto* text = message.find<std::string>()) return Tensor::scalar(*text);
  if (const auto* bytes = message.find<Bytes>()) return Tensor::scalar(bytes->data);
  const auto* tensor = message.find<Tensor>();
  if (tensor != nullptr) return *tensor;
  const auto* list = message.find<Messages>();
  if (list == nullptr || depth == kMaxRank) return message.tensor();
  if (list->empty()) return Tensor::empty(DType::kString, {0});
  std::vector<Tensor> rows;
  for (const Message& item : *list) {
    const Tensor row = strings_in_message(item, depth + 1);
    Shape shape = row.shape();
    shape.insert(shape.begin(), 1);
    rows.push_back(row.reshaped(std::move(shape)));
    if (row.dtype() != DType::kString || rows.back().shape() != rows[0].shape())
      fail<InputError>("a list must hold only strings, or equally long lists of them");
  }
  return join_along(rows, 0);
}

Datum model_input(const Message& message, const TensorSpec& spec) {
  if (spec.key_dtype) {
    if (const auto* text = message.find<std::string>())
      return map_from_json(parse_json(*text), *spec.key_dtype);
    return message.as<Map>();
  }
  if (spec.dtype != DType::kString) return message.tensor();
  const Tensor strings = strings_in_message(message, /*depth=*/0);
  return strings.shape().empty() && spec.shape ? strings.reshaped(Shape(spec.shape->size(), 1)) : strings;
}

Message model_output(const Datum& output) {
  if (const auto* tensor = std::get_if<Tensor>(&output)) return tensor->read_only();
  if (const auto* map = std::get_if<Map>(&output))
    return Message::of(Map{map->keys.read_only(), map->values.read_only()});
  const auto* sequence = std::get_if<std::vector<Tensor>>(&output);
  if (sequence == nullptr) return {};
  Messages list;
  for (const Tensor& item : *sequence) list.emplace_back(item.read_only());
  return Message::of(std::move(list));
}

}  // namespace hr::flow
