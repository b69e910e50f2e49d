#include "serve/models/arrays.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/element.h"
#include "base/fail.h"
#include "base/shape.h"
#include "formats/tensor_json.h"
#include "serve/exchange/limits.h"

namespace hr::serve {
namespace {

constexpr std::pair<DType, std::string_view> kDatatypes[] = {
    {DType::kFloat32, "FP32"},  {DType::kFloat64, "FP64"},  {DType::kFloat16, "FP16"},
    {DType::kBFloat16, "BF16"}, {DType::kInt8, "INT8"},     {DType::kInt16, "INT16"},
    {DType::kInt32, "INT32"},   {DType::kInt64, "INT64"},   {DType::kUInt8, "UINT8"},
    {DType::kUInt16, "UINT16"}, {DType::kUInt32, "UINT32"}, {DType::kUInt64, "UINT64"},
    {DType::kBool, "BOOL"}};

using TextLength = uint32_t;

DType dtype_of_datatype(std::string_view datatype) {
  for (const auto& [dtype, name] : kDatatypes) {
    if (name == datatype) return dtype;
  }
  std::vector<std::string> known = {std::string(kBytesType)};
  for (const auto& [dtype, name] : kDatatypes) known.emplace_back(name);
  fail<InputError>("the datatype is ", quote(datatype), ", but must be one of ", quote_all(known));
}

int64_t count_elements(const Shape& shape) {
  try {
    return checked_size(shape);
  } catch (const ModelError& error) {
    throw InputError(error.what());
  }
}

void fill_texts(Texts& texts, std::string_view bytes) {
  for (int64_t left = product(texts.shape); left > 0; --left) {
    TextLength length = 0;
    bytes.copy(reinterpret_cast<char*>(&length), sizeof(length));
    if (bytes.size() < sizeof(length) + length)
      fail<InputError>("the data ends in element ", texts.items.size(),
                       "; each needs a length of 4 bytes first");
    texts.items.emplace_back(bytes.substr(sizeof(length), length));
    bytes.remove_prefix(sizeof(length) + length);
  }
  if (!bytes.empty())
    fail<InputError>("the data has ", count_of(bytes.size(), "byte"), " after its last element");
}

void fill_tensor(Tensor& tensor, std::string_view bytes) {
  if (bytes.size() != tensor.byte_size())
    fail<InputError>("the shape ", tensor.shape(), " needs ", tensor.byte_size(), " bytes, but there are ",
                     bytes.size());
  auto* const elements = static_cast<char*>(tensor.mutable_data());
  if (tensor.dtype() == DType::kBool) {
    std::ranges::transform(bytes, elements, [](char byte) { return byte != 0; });
  } else {
    std::ranges::copy(bytes, elements);
  }
}

}  // namespace

std::optional<std::string_view> datatype_of(DType dtype) {
  if (dtype == DType::kString) return kBytesType;
  for (const auto& [known, name] : kDatatypes) {
    if (known == dtype) return name;
  }
  return std::nullopt;
}

std::string_view datatype_of(const Array& array) {
  const auto* tensor = std::get_if<Tensor>(&array);
  if (tensor == nullptr) return kBytesType;
  const std::optional<std::string_view> datatype = datatype_of(tensor->dtype());
  if (!datatype) refuse(Status::kUnsupported, "an output is ", tensor->dtype(), ", which the protocol lacks");
  return *datatype;
}

const Shape& shape_of(const Array& array) {
  const auto* tensor = std::get_if<Tensor>(&array);
  return tensor != nullptr ? tensor->shape() : std::get<Texts>(array).shape;
}

Array array_of(const Tensor& tensor) {
  if (tensor.dtype() != DType::kString) return tensor.to("cpu");
  const std::span<const std::string> items = tensor.values<std::string>();
  return Texts{tensor.shape(), std::vector(items.begin(), items.end())};
}

Array array_of(const Map& map) {
  Texts texts;
  for (const Json& object : maps_as_json(map)) texts.items.push_back(to_text(object));
  texts.shape = {std::ssize(texts.items)};
  return texts;
}

Tensor tensor_of(Array array) {
  auto* texts = std::get_if<Texts>(&array);
  if (texts == nullptr) return std::get<Tensor>(std::move(array));
  Tensor strings = Tensor::empty(DType::kString, texts->shape);
  HR_ASSERT(strings.size() == std::ssize(texts->items));
  std::ranges::move(texts->items, strings.mutable_values<std::string>().begin());
  return strings;
}

Array make_array(std::string_view datatype, const Shape& shape, size_t encoded_bytes, Exchange& exchange) {
  const int64_t count = count_elements(shape);
  if (std::cmp_greater(count, encoded_bytes))
    fail<InputError>("the shape ", shape, " has ", count_of(count, "element"), ", but the data has fewer");
  if (datatype == kBytesType) {
    if (count > kMaxTexts)
      refuse(Status::kTooLarge, "a BYTES input has ", count, " elements, but the most is ", kMaxTexts);
    exchange.hold(count * sizeof(std::string));
    return Texts{.shape = shape};
  }
  const DType dtype = dtype_of_datatype(datatype);
  // The array takes the place of its part of the body.
  const size_t bytes = count * size_of(dtype);
  if (bytes > static_cast<size_t>(exchange.commons().settings.max_request_bytes))
    refuse(Status::kTooLarge, "an input has more bytes than a request may have; send less at a time");
  exchange.hold(bytes - std::min(bytes, encoded_bytes));
  return Tensor::empty(dtype, shape);
}

void expect_elements(const Shape& shape, int64_t found) {
  const int64_t count = product(shape);
  if (found == count) return;
  fail<InputError>("the shape ", shape, " has ", count_of(count, "element"), ", but the data has ",
                   found > count ? "more" : join(found));
}

void store_integer(Tensor& tensor, int64_t index, int64_t value) {
  const DType dtype = tensor.dtype();
  storer<int64_t>(dtype)(tensor.mutable_data(), index, value);
  if (loader<int64_t>(dtype)(tensor.data(), index) != value || (value < 0 && !is_signed_integer(dtype)))
    fail<InputError>("element ", index, " is ", value, ", which ", *datatype_of(dtype), " cannot hold");
}

Array array_from_binary(std::string_view datatype, const Shape& shape, std::string_view bytes,
                        Exchange& exchange) {
  Array array = make_array(datatype, shape, bytes.size(), exchange);
  if (auto* texts = std::get_if<Texts>(&array)) {
    fill_texts(*texts, bytes);
  } else {
    fill_tensor(std::get<Tensor>(array), bytes);
  }
  return array;
}

size_t binary_size(const Array& array) {
  if (const auto* tensor = std::get_if<Tensor>(&array)) return tensor->byte_size();
  size_t size = 0;
  for (const std::string& text : std::get<Texts>(array).items) size += sizeof(TextLength) + text.size();
  return size;
}

void append_binary(std::string& bytes, const Array& array) {
  if (const auto* tensor = std::get_if<Tensor>(&array)) {
    bytes += std::string_view(static_cast<const char*>(tensor->data()), tensor->byte_size());
    return;
  }
  for (const std::string& text : std::get<Texts>(array).items) {
    const auto length = static_cast<TextLength>(text.size());
    bytes.append(reinterpret_cast<const char*>(&length), sizeof(length));
    bytes += text;
  }
}

}  // namespace hr::serve
