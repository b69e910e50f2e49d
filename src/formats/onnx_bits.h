// ONNX packs elements of fewer than 8 bits end to end, lowest bit first. A Tensor gives each a byte.
#pragma once

#include <string>
#include <string_view>

#include "base/element.h"

namespace hr::onnx {

inline size_t packed_size(DType dtype, size_t count) { return (count * bits_of(dtype) + 7) / 8; }

/// `bytes` must have the packed size.
inline Tensor unpack_bits(DType dtype, const Shape& shape, std::string_view bytes) {
  Tensor tensor = Tensor::empty(dtype, shape);
  auto* out = static_cast<uint8_t*>(tensor.mutable_data());
  const int bits = bits_of(dtype);
  uint32_t waiting = 0;
  for (int64_t i = 0, next = 0, held = 0; i < tensor.size(); ++i, waiting >>= bits, held -= bits) {
    if (held < bits) waiting |= static_cast<uint8_t>(bytes[next++]) << held, held += 8;
    out[i] = static_cast<uint8_t>(waiting & ((1U << bits) - 1));
  }
  return tensor;
}

/// The elements of a tensor of any type, as a file holds them.
inline std::string packed_bytes(const Tensor& tensor) {
  const auto* data = static_cast<const char*>(tensor.data());
  const int bits = bits_of(tensor.dtype());
  if (bits >= 8) return {data, tensor.byte_size()};
  std::string bytes;
  uint32_t waiting = 0;
  int held = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    waiting |= (data[i] & ((1U << bits) - 1)) << held;
    if ((held += bits) >= 8) bytes += static_cast<char>(waiting), waiting >>= 8, held -= 8;
  }
  return held > 0 ? bytes + static_cast<char>(waiting) : bytes;
}

}  // namespace hr::onnx
