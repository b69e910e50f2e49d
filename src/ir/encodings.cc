#include "ir/encodings.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/element.h"

namespace hr::ir {
namespace {

// Codes are handled four at a time, as the bytes of a word.
constexpr uint32_t kEachByte = 0x01010101;
constexpr uint32_t kLowNibbles = 0x0F * kEachByte;

template <class T>
T read_unaligned(const std::byte* at) {
  T value;
  std::memcpy(&value, at, sizeof(value));
  return value;
}

uint32_t word_at(const std::byte* bytes, int index) { return read_unaligned<uint32_t>(bytes + 4 * index); }

// Byte j holds codes j and j + 16.
void read_nibbles(const std::byte* bytes, DecodedBlock& block) {
  for (int i = 0; i < 4; ++i) {
    block.codes[i] = word_at(bytes, i) & kLowNibbles;
    block.codes[i + 4] = (word_at(bytes, i) >> 4) & kLowNibbles;
  }
}

// Bit j is the fifth of code j.
void add_fifth_bits(uint32_t bits, DecodedBlock& block) {
  // Multiplying by this puts bit i of a nibble at the start of byte i.
  constexpr uint32_t kSpread = 0x00204081;
  for (int i = 0; i < 8; ++i) block.codes[i] |= ((((bits >> (4 * i)) & 0xF) * kSpread) & kEachByte) << 4;
}

// Q4_0, Q4_1, Q5_0, Q5_1 and IQ4_NL.
template <bool kHasOffset, bool kHasFifthBits>
void decode_nibbles(const std::byte* stored, DecodedBlock& block) {
  block.scale = read_unaligned<uint16_t>(stored);
  if constexpr (kHasOffset) block.offset = read_unaligned<uint16_t>(stored + 2);
  const std::byte* const after_header = stored + (kHasOffset ? 4 : 2);
  read_nibbles(after_header + (kHasFifthBits ? 4 : 0), block);
  if constexpr (kHasFifthBits) add_fifth_bits(word_at(after_header, 0), block);
}

void decode_q8(const std::byte* stored, DecodedBlock& block) {
  block.scale = read_unaligned<uint16_t>(stored);
  for (int i = 0; i < 8; ++i) block.codes[i] = word_at(stored + 2, i) ^ (0x80 * kEachByte);
}

// Twelve bytes hold sixteen factors of six bits.
void read_six_bit_factors(const std::byte* bytes, DecodedBlock& block) {
  const uint32_t scales = word_at(bytes, 0);
  const uint32_t offsets = word_at(bytes, 1);
  const uint32_t nibbles = word_at(bytes, 2);
  const auto both_halves = [](uint32_t first, uint32_t low_bits) {
    const uint32_t top_bits = (first >> 2) & (0x30 * kEachByte);
    const uint64_t second = (low_bits & kLowNibbles) | top_bits;
    return (first & (0x3F * kEachByte)) | (second << 32);
  };
  const uint64_t factors[] = {both_halves(scales, nibbles), both_halves(offsets, nibbles >> 4)};
  std::memcpy(block.scale_factors, &factors[0], sizeof(uint64_t));
  std::memcpy(block.offset_factors, &factors[1], sizeof(uint64_t));
}

// Q4_K and Q5_K.
template <bool kHasFifthBits>
void decode_k_nibbles(const std::byte* stored, DecodedBlock& block) {
  constexpr uint16_t kSignBit = 0x8000;
  block.scale = read_unaligned<uint16_t>(stored);
  // The file's offset is subtracted.
  block.offset = read_unaligned<uint16_t>(stored + 2) ^ kSignBit;
  read_six_bit_factors(stored + 4, block);
  const std::byte* const fifth_bits = stored + 16;
  const std::byte* const nibbles = fifth_bits + (kHasFifthBits ? 32 : 0);
  for (int group = 0; group < 8; ++group) {
    for (int i = 0; i < 8; ++i) {
      uint32_t codes = (word_at(nibbles, group / 2 * 8 + i) >> (group % 2 * 4)) & kLowNibbles;
      if constexpr (kHasFifthBits) codes |= ((word_at(fifth_bits, i) >> group) & kEachByte) << 4;
      block.codes[8 * group + i] = codes;
    }
  }
}

void decode_q6_k(const std::byte* stored, DecodedBlock& block) {
  const std::byte* const top_bits = stored + 128;
  std::memcpy(block.scale_factors, stored + 192, sizeof(block.scale_factors));
  block.scale = read_unaligned<uint16_t>(stored + 208);
  // A run is 32 codes, and each half of the block has four.
  for (int run = 0; run < 8; ++run) {
    const int half = run / 4;
    const int in_half = run % 4;
    for (int i = 0; i < 8; ++i) {
      const uint32_t low = word_at(stored, 16 * half + in_half % 2 * 8 + i) >> (in_half / 2 * 4);
      const uint32_t high = word_at(top_bits, 8 * half + i) >> (2 * in_half);
      block.codes[8 * run + i] = (low & kLowNibbles) | ((high & (3 * kEachByte)) << 4);
    }
  }
}

float from_half_bits(uint16_t bits) { return static_cast<float>(loader<double>(DType::kFloat16)(&bits, 0)); }

// The value of the largest magnitude gets the lowest code, which has no positive twin.
template <Encoding kStored, int kZeroPoint>
void round_floats(const std::byte* stored, DecodedBlock& block) {
  constexpr int kCount = 32;
  alignas(float) std::byte aligned[row_bytes(kStored, kCount)];
  std::memcpy(aligned, stored, sizeof(aligned));
  float values[kCount];
  convert(float_type_of(kStored), aligned, DType::kFloat32, values, kCount);
  float extreme = 0;
  for (const float value : values) {
    if (std::abs(value) > std::abs(extreme) || std::isnan(value)) extreme = value;
  }
  storer<double>(DType::kFloat16)(&block.scale, 0, extreme / -kZeroPoint);
  const float scale = from_half_bits(block.scale);
  uint8_t codes[kCount];
  if (scale == 0 || !std::isfinite(scale)) {
    std::ranges::fill(codes, kZeroPoint);
  } else {
    for (int i = 0; i < kCount; ++i) {
      const float shifted = values[i] / scale + (kZeroPoint + 0.5F);
      codes[i] = static_cast<uint8_t>(std::clamp<float>(shifted, 0, 2 * kZeroPoint - 1));
    }
  }
  std::memcpy(block.codes, codes, sizeof(codes));
}

template <int kZeroPoint>
BlockDecoder rounder_of(Encoding stored) {
  switch (stored) {
    case Encoding::kF32: return round_floats<Encoding::kF32, kZeroPoint>;
    case Encoding::kF16: return round_floats<Encoding::kF16, kZeroPoint>;
    case Encoding::kBF16: return round_floats<Encoding::kBF16, kZeroPoint>;
    default: return nullptr;
  }
}

void write_values(const EncodingTraits& form, const DecodedBlock& block, float* out) {
  const auto* const codes = reinterpret_cast<const uint8_t*>(block.codes);
  for (int group = 0; group < form.block_size / form.group_size; ++group) {
    float scale = from_half_bits(block.scale);
    float offset = form.has_offsets ? from_half_bits(block.offset) : 0;
    if (form.has_factors) scale *= block.scale_factors[group];
    if (form.has_factors && form.has_offsets) offset *= block.offset_factors[group];
    for (int i = group * form.group_size; i < (group + 1) * form.group_size; ++i) {
      const int code = form.codes == CodeFormat::kTable ? kCodeTable[codes[i]] : codes[i];
      out[i] = static_cast<float>(code - form.zero_point) * scale + offset;
    }
  }
}

}  // namespace

BlockDecoder block_decoder(Encoding stored, Encoding encoding) {
  if (stored != encoding) {
    if (encoding == Encoding::kQ8Zero) return rounder_of<traits(Encoding::kQ8Zero).zero_point>(stored);
    if (encoding == Encoding::kQ4Zero) return rounder_of<traits(Encoding::kQ4Zero).zero_point>(stored);
    return nullptr;
  }
  switch (encoding) {
    case Encoding::kQ8Zero: return decode_q8;
    case Encoding::kQ4Zero:
    case Encoding::kIq4Nl: return decode_nibbles<false, false>;
    case Encoding::kQ4One: return decode_nibbles<true, false>;
    case Encoding::kQ5Zero: return decode_nibbles<false, true>;
    case Encoding::kQ5One: return decode_nibbles<true, true>;
    case Encoding::kQ4K: return decode_k_nibbles<false>;
    case Encoding::kQ5K: return decode_k_nibbles<true>;
    case Encoding::kQ6K: return decode_q6_k;
    default: return nullptr;
  }
}

void decode_row(Encoding stored, Encoding encoding, const std::byte* row, int64_t depth, float* out) {
  if (holds_floats(encoding)) {
    const Load<double> read = loader<double>(float_type_of(stored));
    for (int64_t k = 0; k < depth; ++k) out[k] = static_cast<float>(read(row, k));
    return;
  }
  const EncodingTraits& form = traits(encoding);
  const BlockDecoder decode = block_decoder(stored, encoding);
  for (int64_t first = 0; first < depth; first += form.block_size) {
    DecodedBlock block;
    decode(row + row_bytes(stored, first), block);
    write_values(form, block, out + first);
  }
}

}  // namespace hr::ir
