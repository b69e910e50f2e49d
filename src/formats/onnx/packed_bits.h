// ONNX packs elements of fewer than 8 bits end to end, lowest bit first. A Tensor gives each a byte.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/dtype_traits.h"
#include "headrace/tensor.h"

namespace hr::onnx {

inline size_t packed_size(DType dtype, size_t count) { return (count * bits_of(dtype) + 7) / 8; }

/// `bytes` must have the packed size.
inline Tensor unpack_bits(DType dtype, const Shape& shape, std::string_view bytes) {
  Tensor tensor = Tensor::empty(dtype, shape);
  auto* elements = static_cast<uint8_t*>(tensor.mutable_data());
  const int bits = bits_of(dtype);
  uint32_t buffer = 0;
  int buffered_bits = 0;
  size_t next_byte = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (buffered_bits < bits) {
      buffer |= static_cast<uint8_t>(bytes[next_byte]) << buffered_bits;
      buffered_bits += 8;
      ++next_byte;
    }
    elements[i] = static_cast<uint8_t>(buffer & ((1U << bits) - 1));
    buffer >>= bits;
    buffered_bits -= bits;
  }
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

}  // namespace hr::onnx
