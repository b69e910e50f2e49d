#include "serve/models/pipeline_values.h"

#include <algorithm>
#include <iterator>
#include <memory>
#include <utility>

#include "base/element.h"
#include "base/fail.h"
#include "base/shape.h"
#include "flow/embedding.h"

namespace hr::serve {
namespace {

class BinaryPayload final : public Payload {
 public:
  explicit BinaryPayload(std::string data) : bytes_{std::move(data)} {}

  const void* find(const std::type_info& type) const override {
    if (type == typeid(flow::Bytes)) return &bytes_;
    return type == typeid(std::string) ? &bytes_.data : nullptr;
  }
  std::string type_name() const override { return "bytes"; }

 private:
  flow::Bytes bytes_;
};

Texts one_text(std::string text) {
  Texts texts;
  texts.items.push_back(std::move(text));
  return texts;
}

template <class... Numbers>
std::optional<Tensor> scalar_in(const Message& value) {
  std::optional<Tensor> scalar;
  const auto try_as = [&](const auto* number) {
    if (number != nullptr) scalar = Tensor::scalar(*number);
    return number != nullptr;
  };
  (try_as(value.find<Numbers>()) || ...);
  return scalar;
}

// A list may hold itself, so `depth` counts the lists around the value.
std::optional<Array> plain_array_of(const Message& value, int depth) {
  if (const auto* tensor = value.find<Tensor>()) return array_of(*tensor);
  if (const auto* text = value.find<std::string>()) return one_text(*text);
  if (const auto* bytes = value.find<flow::Bytes>()) return one_text(bytes->data);
  const auto* list = value.find<Messages>();
  if (list == nullptr) return scalar_in<int64_t, int, size_t, double, float, bool>(value);
  if (depth == kMaxRank) return std::nullopt;
  if (list->empty()) return Texts{.shape = {0}};
  std::vector<Array> items;
  for (const Message& item : *list) {
    std::optional<Array> array = plain_array_of(item, depth + 1);
    if (!array) return std::nullopt;
    items.push_back(std::move(*array));
  }
  if (make_alike(items)) return std::nullopt;
  return stack(items, {std::ssize(items)});
}

}  // namespace

Message message_of_bytes(std::string bytes) {
  if (is_utf8(bytes)) return {std::move(bytes)};
  return Message(std::make_shared<const BinaryPayload>(std::move(bytes)));
}

Message input_message(Tensor tensor, const TensorSpec& spec) {
  if (!spec.key_dtype) return {std::move(tensor)};
  if (tensor.size() != 1)
    fail<InputError>("input ", quote(spec.name), " is a map, so it takes one JSON object, but has ",
                     tensor.size());
  return {tensor.values<std::string>()[0]};
}

Array array_of_value(const Message& value, const Host& host) {
  if (std::optional<Array> array = plain_array_of(value, /*depth=*/0)) return std::move(*array);
  std::optional<std::string> json = host.to_json ? host.to_json(value) : std::nullopt;
  if (const auto* map = json ? nullptr : value.find<Map>()) return array_of(*map);
  if (!json)
    refuse(Status::kInternal, "the pipeline gave ", value.payload()->type_name(),
           "; give tensors, numbers or strings");
  return one_text(std::move(*json));
}

std::string describe_array(const Array& array) { return join(datatype_of(array), " ", shape_of(array)); }

std::optional<size_t> make_alike(std::vector<Array>& arrays) {
  const auto has_type = [](const Array& array, DType dtype) {
    return std::holds_alternative<Tensor>(array) && std::get<Tensor>(array).dtype() == dtype;
  };
  for (const DType wide : {DType::kInt64, DType::kFloat64}) {
    if (std::ranges::none_of(arrays, [&](const Array& array) { return has_type(array, wide); })) continue;
    for (Array& array : arrays) {
      const bool is_narrower =
          has_type(array, DType::kBool) || (wide == DType::kFloat64 && has_type(array, DType::kInt64));
      if (is_narrower) array = convert(std::get<Tensor>(array), wide);
    }
  }
  for (size_t i = 1; i < arrays.size(); ++i) {
    if (datatype_of(arrays[i]) != datatype_of(arrays[0]) || shape_of(arrays[i]) != shape_of(arrays[0]))
      return i;
  }
  return std::nullopt;
}

Array stack(std::vector<Array>& arrays, Shape leading) {
  const Array& first = arrays.at(0);
  Shape shape = std::move(leading);
  std::ranges::copy(shape_of(first), std::back_inserter(shape));

  if (const auto* tensor = std::get_if<Tensor>(&first)) {
    if (arrays.size() == 1) return tensor->reshaped(shape);
    Tensor stacked = Tensor::empty(tensor->dtype(), shape);
    auto* end = static_cast<std::byte*>(stacked.mutable_data());
    for (const Array& array : arrays)
      end = std::copy_n(static_cast<const std::byte*>(std::get<Tensor>(array).data()), tensor->byte_size(),
                        end);
    return stacked;
  }
  Texts stacked = {.shape = shape};
  for (Array& array : arrays)
    std::ranges::move(std::get<Texts>(array).items, std::back_inserter(stacked.items));
  return stacked;
}

}  // namespace hr::serve
