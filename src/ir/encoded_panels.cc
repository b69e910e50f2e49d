// Panels of the matrices that have an Encoding.
#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "base/element.h"
#include "ir/block_panels.h"

namespace hr::ir {
namespace {

// A step is four codes that are neighbours, as the bytes of a word.
constexpr int64_t kStepBytes = sizeof(uint32_t);
constexpr uint32_t kNibbleOfEachByte = 0x0F0F0F0F;

template <class T>
void put(std::byte* array, int64_t index, T value) {
  std::memcpy(array + index * sizeof(T), &value, sizeof(T));
}

// Writes one lane's codes of a group. Its words are `width` words apart.
template <int kBits>
void put_group(const uint32_t* steps, int64_t width, std::byte* words) {
  constexpr int kSteps = (kBits == 6 ? kShortGroup : kLongGroup) / kStepBytes;
  if constexpr (kBits == 8) {
    for (int step = 0; step < kSteps; ++step) put(words, step * width, steps[step]);
    return;
  }
  for (int word = 0; word < kSteps / 2; ++word) {
    const uint32_t even = steps[2 * word] & kNibbleOfEachByte;
    const uint32_t odd = steps[2 * word + 1] & kNibbleOfEachByte;
    put(words, word * width, even | (odd << 4));
  }
  if constexpr (kBits == 5 || kBits == 6) {
    uint32_t plane = 0;
    for (int step = 0; step < kSteps; ++step)
      plane |= ((steps[step] >> 4) & kNibbleOfEachByte) << (step * (kBits - 4));
    put(words, kSteps / 2 * width, plane);
  }
}

template <int kBits>
void pack_quantised_rows(const BlockPanels& layout, std::span<const std::byte* const> rows,
                         std::byte* panel) {
  const auto [stored, encoding] = *layout.matrix.encoded;
  const EncodingTraits& form = traits(encoding);
  const PanelSizes sizes(layout);
  const int64_t width = layout.width;
  const int64_t stored_bytes = row_bytes(stored, form.block_size);
  const BlockDecoder decode = block_decoder(stored, encoding);
  DecodedBlock block;
  for (int64_t index = 0; index < layout.matrix.depth / form.block_size; ++index) {
    std::byte* const header = panel + index * sizes.block_bytes;
    for (int64_t lane = 0; lane < std::ssize(rows); ++lane) {
      decode(rows[lane] + index * stored_bytes, block);
      put(header, lane, block.scale);
      if (form.has_offsets) put(header + sizes.scale_bytes, lane, block.offset);
      for (int64_t group = 0; group < sizes.groups_per_block; ++group) {
        std::byte* const codes = header + sizes.header_bytes + group * sizes.group_bytes;
        put_group<kBits>(block.codes + group * sizes.group_size / kStepBytes, width,
                         codes + lane * kStepBytes);
        if (!form.has_factors) continue;
        std::byte* const factors = header + sizes.factors_offset + group * sizes.factor_bytes;
        put(factors, lane, block.scale_factors[group]);
        if (form.has_offsets) put(factors, width + lane, block.offset_factors[group]);
      }
    }
  }
}

// T is an integer of the floats' size.
template <class T>
void pack_float_rows(const BlockPanels& layout, std::span<const std::byte* const> rows, std::byte* panel) {
  const int64_t depth = layout.matrix.depth;
  const int64_t width = layout.width;
  for (int64_t first = 0; first < depth; first += kLongGroup) {
    const int64_t count = std::min(kLongGroup, depth - first);
    for (int64_t lane = 0; lane < std::ssize(rows); ++lane) {
      T values[kLongGroup] = {};
      std::memcpy(values, rows[lane] + first * sizeof(T), count * sizeof(T));
      for (int64_t k = 0; k < kLongGroup; ++k) put(panel, (first + k) * width + lane, values[k]);
    }
  }
}

// Code `index` of a group, whose words are `width` words apart.
int code_in_group(const std::byte* words, int64_t width, const PanelSizes& sizes, int bits, int64_t index) {
  const int64_t step = index / kStepBytes;
  const auto byte_of = [&](int64_t word) {
    return std::to_integer<int>(words[word * width * kStepBytes + index % kStepBytes]);
  };
  if (bits == 8) return byte_of(step);
  const int nibble = (byte_of(step / 2) >> (step % 2 * 4)) & 0xF;
  if (bits == 4) return nibble;
  const int plane = byte_of(sizes.group_size / (2 * kStepBytes));
  const int top_bits = (plane >> (step * (bits - 4))) & ((1 << (bits - 4)) - 1);
  return nibble | (top_bits << 4);
}

void unpack_quantised_row(const BlockPanels& layout, const std::byte* panel, int64_t lane, float* out) {
  const EncodingTraits& form = traits(layout.matrix.encoded->encoding);
  const PanelSizes sizes(layout);
  const Load<double> read_half = loader<double>(DType::kFloat16);
  for (int64_t group = 0; group < sizes.groups; ++group) {
    const std::byte* const header = panel + group / sizes.groups_per_block * sizes.block_bytes;
    const int64_t in_block = group % sizes.groups_per_block;
    auto scale = static_cast<float>(read_half(header, lane));
    auto offset = static_cast<float>(form.has_offsets ? read_half(header + sizes.scale_bytes, lane) : 0);
    const std::byte* const factors = header + sizes.factors_offset + in_block * sizes.factor_bytes;
    if (form.has_factors) scale *= std::bit_cast<int8_t>(factors[lane]);
    if (form.has_factors && form.has_offsets) offset *= std::bit_cast<int8_t>(factors[layout.width + lane]);

    const std::byte* const words =
        header + sizes.header_bytes + in_block * sizes.group_bytes + lane * kStepBytes;
    for (int64_t i = 0; i < sizes.group_size; ++i) {
      int code = code_in_group(words, layout.width, sizes, bits_of_code(form.codes), i);
      if (form.codes == CodeFormat::kTable) code = kCodeTable[code];
      out[group * sizes.group_size + i] = static_cast<float>(code - form.zero_point) * scale + offset;
    }
  }
}

}  // namespace

const std::byte* encoded_row(const BlockMatrix& matrix, std::span<const Operand> parts, int64_t row) {
  const int64_t bytes = row_bytes(matrix.encoded->stored, matrix.depth);
  int64_t offset = row * bytes;
  while (offset >= parts.front().type->bytes()) {
    offset -= parts.front().type->bytes();
    parts = parts.subspan(1);
  }
  return static_cast<const std::byte*>(parts.front().data) + offset;
}

void pack_encoded_panel(const BlockPanels& layout, std::span<const Operand> parts, int64_t first_row,
                        int64_t lanes, std::byte* panel) {
  std::vector<const std::byte*> rows;
  for (int64_t lane = 0; lane < lanes; ++lane)
    rows.push_back(encoded_row(layout.matrix, parts, first_row + lane));
  switch (layout.matrix.bits) {
    case 4: return pack_quantised_rows<4>(layout, rows, panel);
    case 5: return pack_quantised_rows<5>(layout, rows, panel);
    case 6: return pack_quantised_rows<6>(layout, rows, panel);
    case 8: return pack_quantised_rows<8>(layout, rows, panel);
    case 16: return pack_float_rows<uint16_t>(layout, rows, panel);
    default: return pack_float_rows<uint32_t>(layout, rows, panel);
  }
}

void unpack_encoded_row(const BlockPanels& layout, const std::byte* panel, int64_t lane, float* out) {
  const Encoding encoding = layout.matrix.encoded->encoding;
  if (!holds_floats(encoding)) return unpack_quantised_row(layout, panel, lane, out);
  const Load<double> read = loader<double>(float_type_of(encoding));
  for (int64_t k = 0; k < layout.matrix.depth; ++k)
    out[k] = static_cast<float>(read(panel, k * layout.width + lane));
}

}  // namespace hr::ir
