// The element types of a matrix product or a convolution that a back end has prepared.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/enum_table.h"
#include "headrace/tensor.h"

namespace hr::ir {

/// The CPU packs weights that are narrower than float32 in int32 words, each of which joins neighbours in
/// depth. The node's format then says what is inside the words.
enum class ProductFormat : uint8_t {
  kFloat32,
  kBFloat16,
  kInt16,
  kUInt8Int8,
  /// The same factors, with the weights sorted as `Packing::sorted_segments` says.
  kSortedBytes,
  /// Only depthwise convolutions have these two.
  kUInt8Int16,
  kUInt8Float32,
};

struct ProductFormatTraits {
  std::string_view name;
  /// The left factor is the input, and the right one the weights.
  DType left, right, sums;
};

// A format without a row does not compile.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"
constexpr std::optional<ProductFormatTraits> product_format_row(ProductFormat format) {
  using enum DType;
  using Row = ProductFormatTraits;
  switch (format) {
    case ProductFormat::kFloat32: return Row{"f32", kFloat32, kFloat32, kFloat32};
    case ProductFormat::kBFloat16: return Row{"bf16", kBFloat16, kBFloat16, kFloat32};
    case ProductFormat::kInt16: return Row{"s16", kInt16, kInt16, kInt32};
    case ProductFormat::kUInt8Int8: return Row{"u8s8", kUInt8, kInt8, kInt32};
    case ProductFormat::kSortedBytes: return Row{"u8s8_sorted", kUInt8, kInt8, kInt32};
    case ProductFormat::kUInt8Int16: return Row{"u8s16", kUInt8, kInt16, kInt32};
    case ProductFormat::kUInt8Float32: return Row{"u8f32", kUInt8, kFloat32, kInt32};
  }
  return std::nullopt;
}
#pragma GCC diagnostic pop

inline constexpr EnumTable<ProductFormat, product_format_row> kProductFormatTable;

constexpr const ProductFormatTraits& traits(ProductFormat format) { return kProductFormatTable[format]; }

}  // namespace hr::ir
