// The tensors of the Open Inference Protocol, which also has BYTES.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "headrace/tensor.h"
#include "serve/exchange/exchange.h"

namespace hr::serve {

inline constexpr std::string_view kBytesType = "BYTES";

struct Texts {
  Shape shape;
  std::vector<std::string> items;
};

using Array = std::variant<Tensor, Texts>;

struct NamedArray {
  std::string name;
  Array array;
};

/// Such as "FP32", or nothing if the protocol lacks the type.
std::optional<std::string_view> datatype_of(DType dtype);
/// Throws a Refusal if the protocol lacks the type.
std::string_view datatype_of(const Array& array);
const Shape& shape_of(const Array& array);

/// A tensor of strings is Texts, and so are maps, with a JSON object for each.
Array array_of(const Tensor& tensor);
Array array_of(const Map& map);
Tensor tensor_of(Array array);

/// An input that is yet to be filled from `encoded_bytes` of the request. Texts start empty. Throws
/// InputError if the type or the shape is wrong, or so few bytes could not hold it.
Array make_array(std::string_view datatype, const Shape& shape, size_t encoded_bytes, Exchange& exchange);
/// Throws InputError unless the shape has so many elements.
void expect_elements(const Shape& shape, int64_t found);
/// Throws InputError if the tensor's type cannot hold it.
void store_integer(Tensor& tensor, int64_t index, int64_t value);

/// The binary form has the elements one after another, and each of BYTES after its length.
Array array_from_binary(std::string_view datatype, const Shape& shape, std::string_view bytes,
                        Exchange& exchange);
size_t binary_size(const Array& array);
void append_binary(std::string& bytes, const Array& array);

}  // namespace hr::serve
