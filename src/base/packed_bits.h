// Files pack elements of fewer than 8 bits end to end, lowest bit first. A Tensor gives each a byte.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/dtype_traits.h"
#include "headrace/tensor.h"

namespace hr {

inline size_t packed_size(DType dtype, size_t count) { return (count * bits_of(dtype) + 7) / 8; }

/// Writes `count` elements, a byte each.
inline void unpack_bits(DType dtype, const uint8_t* bytes, int64_t count, uint8_t* elements) {
  const int bits = bits_of(dtype);
  uint32_t buffer = 0;
  int buffered_bits = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (buffered_bits < bits) {
      buffer |= *bytes << buffered_bits;
      buffered_bits += 8;
      ++bytes;
    }
    elements[i] = static_cast<uint8_t>(buffer & ((1U << bits) - 1));
    buffer >>= bits;
    buffered_bits -= bits;
  }
}

/// `bytes` must have the packed size.
inline Tensor unpack_bits(DType dtype, const Shape& shape, std::string_view bytes) {
  Tensor tensor = Tensor::empty(dtype, shape);
  unpack_bits(dtype, reinterpret_cast<const uint8_t*>(bytes.data()), tensor.size(),
              static_cast<uint8_t*>(tensor.mutable_data()));
  return tensor;
}

/// The elements of a tensor of any type, as a file holds them.
inline std::string packed_bytes(const Tensor& tensor) {
  const auto* elements = static_cast<const char*>(tensor.data());
  const int bits = bits_of(tensor.dtype());
  if (bits >= 8) return {elements, tensor.byte_size()};
  std::string bytes;
  uint32_t buffer = 0;
  int buffered_bits = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    buffer |= (elements[i] & ((1U << bits) - 1)) << buffered_bits;
    buffered_bits += bits;
    if (buffered_bits >= 8) {
      bytes += static_cast<char>(buffer);
      buffer >>= 8;
      buffered_bits -= 8;
    }
  }
  if (buffered_bits > 0) bytes += static_cast<char>(buffer);
  return bytes;
}

}  // namespace hr
