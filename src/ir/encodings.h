// The ways in which a language model's file stores the rows of a matrix: as floats, or in GGUF's blocks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "headrace/tensor.h"

namespace hr::ir {

/// What one weight is, once it is packed.
enum class CodeFormat : uint8_t {
  k2Bits,
  k4Bits,
  k5Bits,
  k6Bits,
  k8Bits,
  /// Four bits that pick an entry of kCodeTable.
  kTable,
  // These have no scales.
  kFloat16,
  kBFloat16,
  kFloat32,
};

constexpr int bits_of_code(CodeFormat format) {
  switch (format) {
    case CodeFormat::k2Bits: return 2;
    case CodeFormat::k4Bits:
    case CodeFormat::kTable: return 4;
    case CodeFormat::k5Bits: return 5;
    case CodeFormat::k6Bits: return 6;
    case CodeFormat::k8Bits: return 8;
    case CodeFormat::kFloat16:
    case CodeFormat::kBFloat16: return 16;
    case CodeFormat::kFloat32: break;
  }
  return 32;
}

constexpr bool holds_floats(CodeFormat format) { return bits_of_code(format) > 8; }

/// IQ4_NL's values, plus 128.
alignas(16) inline constexpr uint8_t kCodeTable[16] = {1,   24,  45,  63,  79,  93,  106, 118,
                                                       129, 141, 153, 166, 181, 197, 217, 241};

/// The numbers are those of GGUF.
enum class Encoding : uint8_t {
  kF32 = 0,
  kF16 = 1,
  kQ4Zero = 2,
  kQ4One = 3,
  kQ5Zero = 6,
  kQ5One = 7,
  kQ8Zero = 8,
  kQ4K = 12,
  kQ5K = 13,
  kQ6K = 14,
  kIq4Nl = 20,
  kBF16 = 30,
};

/// A weight is (code - zero point) * scale + offset. Each block has a float16 scale, and may have a float16
/// offset. With factors, each of its groups multiplies those by bytes of its own.
struct EncodingTraits {
  Encoding encoding;
  std::string_view name;
  CodeFormat codes;
  int block_size, block_bytes;
  int zero_point = 0;
  bool has_offsets = false;
  bool has_factors = false;
  int group_size = 32;
};

inline constexpr EncodingTraits kEncodings[] = {
    {Encoding::kF32, "F32", CodeFormat::kFloat32, 1, 4},
    {Encoding::kF16, "F16", CodeFormat::kFloat16, 1, 2},
    {Encoding::kBF16, "BF16", CodeFormat::kBFloat16, 1, 2},
    {Encoding::kQ8Zero, "Q8_0", CodeFormat::k8Bits, 32, 34, 128},
    {Encoding::kQ4Zero, "Q4_0", CodeFormat::k4Bits, 32, 18, 8},
    {Encoding::kQ4One, "Q4_1", CodeFormat::k4Bits, 32, 20, 0, true},
    {Encoding::kQ5Zero, "Q5_0", CodeFormat::k5Bits, 32, 22, 16},
    {Encoding::kQ5One, "Q5_1", CodeFormat::k5Bits, 32, 24, 0, true},
    {Encoding::kIq4Nl, "IQ4_NL", CodeFormat::kTable, 32, 18, 128},
    {Encoding::kQ4K, "Q4_K", CodeFormat::k4Bits, 256, 144, 0, true, true},
    {Encoding::kQ5K, "Q5_K", CodeFormat::k5Bits, 256, 176, 0, true, true},
    {Encoding::kQ6K, "Q6_K", CodeFormat::k6Bits, 256, 210, 32, false, true, 16},
};

/// Null if no encoding has that number.
constexpr const EncodingTraits* find_encoding(int64_t number) {
  for (const EncodingTraits& row : kEncodings) {
    if (static_cast<int64_t>(row.encoding) == number) return &row;
  }
  return nullptr;
}

constexpr const EncodingTraits& traits(Encoding encoding) {
  return *find_encoding(static_cast<int64_t>(encoding));
}
constexpr bool holds_floats(Encoding encoding) { return holds_floats(traits(encoding).codes); }
/// Of an encoding that holds floats.
constexpr DType float_type_of(Encoding encoding) {
  if (encoding == Encoding::kF32) return DType::kFloat32;
  return encoding == Encoding::kF16 ? DType::kFloat16 : DType::kBFloat16;
}
/// `depth` must be whole blocks.
constexpr int64_t row_bytes(Encoding encoding, int64_t depth) {
  return depth / traits(encoding).block_size * traits(encoding).block_bytes;
}

/// A block of any quantised encoding, with its fields in one form.
struct DecodedBlock {
  /// The bits of two float16s.
  uint16_t scale, offset;
  /// For each group.
  int8_t scale_factors[16], offset_factors[8];
  /// A byte for each code, in order.
  uint32_t codes[64];
};

using BlockDecoder = void (*)(const std::byte* stored, DecodedBlock& block);

/// Reads one block of `encoding` from a row that is stored as `stored`. The two are the same, or else floats
/// are rounded to Q8_0 or Q4_0. Null for any other pair.
BlockDecoder block_decoder(Encoding stored, Encoding encoding);

/// Writes the `depth` values that such a row stands for.
void decode_row(Encoding stored, Encoding encoding, const std::byte* row, int64_t depth, float* out);

}  // namespace hr::ir
