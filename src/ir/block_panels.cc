#include "ir/block_panels.h"

#include <algorithm>
#include <cstring>

#include "base/dtype_traits.h"
#include "base/element.h"

namespace hr::ir {
namespace {

constexpr int64_t kCodeWordBytes = sizeof(uint32_t);

int64_t element_bytes(DType dtype) { return static_cast<int64_t>(size_of(dtype)); }

// What makes the codes of this type unsigned.
uint32_t unsigned_offset(DType dtype, int64_t bits) {
  return traits(dtype).kind == DTypeKind::kSigned ? 1U << (bits - 1) : 0;
}

// One row of an operand that `Blocks` describes.
class SourceRow {
 public:
  SourceRow(const Operand& operand, const BlockMatrix& matrix, int64_t row)
      : dtype_(operand.type->dtype),
        bits_(matrix.bits),
        size_(operand.type->bytes() / matrix.rows),
        bytes_(static_cast<const uint8_t*>(operand.data) + row * size_) {}

  // Made unsigned.
  uint32_t code(int64_t index) const {
    const int64_t bit = index * (dtype_ == DType::kUInt8 ? bits_ : 8);
    const uint32_t field = bytes_[bit / 8] >> (bit % 8);
    return (field + unsigned_offset(dtype_, bits_)) & ((1U << bits_) - 1);
  }

  // Codes that are past `depth` may have any value.
  uint32_t word(int64_t index, int64_t depth) const {
    if (dtype_ == DType::kUInt8 && (index + 1) * kCodeWordBytes <= size_) {
      uint32_t in_order = 0;
      std::memcpy(&in_order, bytes_ + index * kCodeWordBytes, kCodeWordBytes);
      return interleaved(in_order);
    }
    const int64_t first = index * (32 / bits_);
    uint32_t in_order = 0;
    for (int64_t i = 0; i < std::min(32 / bits_, depth - first); ++i)
      in_order |= code(first + i) << (i * bits_);
    return interleaved(in_order);
  }

  // Copies a scale or a zero point to place `lane` of an array.
  void copy_parameter(int64_t block, std::byte* target, int64_t lane) const {
    const int64_t bytes = element_bytes(dtype_);
    if (is_float(dtype_)) {
      std::memcpy(target + lane * bytes, bytes_ + block * bytes, bytes);
    } else {
      target[lane] = static_cast<std::byte>(code(block));
    }
  }

 private:
  // Exchanges the bits under `mask` with those that are `distance` above them.
  static uint32_t exchanged(uint32_t word, uint32_t mask, int distance) {
    const uint32_t difference = (word ^ (word >> distance)) & mask;
    return word ^ difference ^ (difference << distance);
  }

  // Moves code 4f + i to field f of byte i.
  uint32_t interleaved(uint32_t word) const {
    if (bits_ == 4) return exchanged(exchanged(word, 0x0000FF00, 8), 0x00F000F0, 4);
    if (bits_ == 2) return exchanged(exchanged(word, 0x0000F0F0, 12), 0x00CC00CC, 6);
    return word;
  }

  DType dtype_;
  int64_t bits_, size_;
  const uint8_t* bytes_;
};

}  // namespace

PanelSizes::PanelSizes(const BlockPanels& layout) {
  const BlockMatrix& matrix = layout.matrix;
  const EncodingTraits* const form = matrix.encoded ? &traits(matrix.encoded->encoding) : nullptr;
  group_size = matrix.block_size % kLongGroup == 0 ? kLongGroup : kShortGroup;
  if (form != nullptr) group_size = form->group_size;
  groups_per_block = matrix.block_size / group_size;
  groups = ceil_div(matrix.depth, group_size);
  panels = ceil_div(matrix.rows, layout.width);

  const bool has_offsets = form != nullptr && form->has_offsets;
  const bool has_factors = form != nullptr && form->has_factors;
  scale_bytes = holds_floats(matrix.codes()) ? 0 : layout.width * element_bytes(layout.scale_type);
  factors_offset = has_offsets ? 2 * scale_bytes : scale_bytes;
  if (layout.zero_point_type) factors_offset += layout.width * element_bytes(*layout.zero_point_type);
  factor_bytes = has_factors ? layout.width * (has_offsets ? 2 : 1) : 0;
  header_bytes = factors_offset + groups_per_block * factor_bytes;
  group_bytes = layout.width * group_size * matrix.bits / 8;
  block_bytes = header_bytes + groups_per_block * group_bytes;
  panel_bytes = ceil_div(groups, groups_per_block) * header_bytes + groups * group_bytes;
}

void pack_block_panel(const BlockPanels& layout, std::span<const Operand> operands, int64_t panel,
                      std::byte* panels) {
  const BlockMatrix& matrix = layout.matrix;
  const PanelSizes sizes(layout);
  const int64_t word_stride = layout.width * kCodeWordBytes;
  const int64_t words = sizes.groups * sizes.group_bytes / word_stride;
  const int64_t words_per_block = matrix.block_size * matrix.bits / 32;
  const int64_t lanes = std::min(layout.width, matrix.rows - panel * layout.width);
  std::byte* const start = panels + panel * sizes.panel_bytes;
  if (lanes < layout.width) std::memset(start, 0, sizes.panel_bytes);
  if (matrix.encoded) return pack_encoded_panel(layout, operands, panel * layout.width, lanes, start);

  for (int64_t lane = 0; lane < lanes; ++lane) {
    const int64_t row = panel * layout.width + lane;
    const SourceRow codes(operands[0], matrix, row);
    const SourceRow scales(operands[1], matrix, row);
    const SourceRow zero_points(operands.back(), matrix, row);
    for (int64_t block = 0; block * words_per_block < words; ++block) {
      std::byte* const header = start + block * sizes.block_bytes;
      scales.copy_parameter(block, header, lane);
      if (layout.zero_point_type) zero_points.copy_parameter(block, header + sizes.scale_bytes, lane);
      std::byte* target = header + sizes.header_bytes + lane * kCodeWordBytes;
      const int64_t end = std::min(words, (block + 1) * words_per_block);
      for (int64_t index = block * words_per_block; index < end; ++index) {
        const uint32_t word = codes.word(index, matrix.depth);
        std::memcpy(target, &word, kCodeWordBytes);
        target += word_stride;
      }
    }
  }
}

void unpack_block_row(const BlockPanels& layout, const std::byte* panels, int64_t row, float* out) {
  const BlockMatrix& matrix = layout.matrix;
  const PanelSizes sizes(layout);
  const int64_t lane = row % layout.width;
  const std::byte* header = panels + row / layout.width * sizes.panel_bytes;
  if (matrix.encoded) return unpack_encoded_row(layout, header, lane, out);

  const Load<double> read_scale = loader<double>(layout.scale_type);
  const Load<double> read_zero_point =
      layout.zero_point_type ? loader<double>(*layout.zero_point_type) : nullptr;
  const int64_t bits = matrix.bits;
  const uint32_t mask = (1U << bits) - 1;
  for (int64_t first = 0; first < matrix.depth; first += matrix.block_size) {
    const auto scale = static_cast<float>(read_scale(header, lane));
    auto zero_point = static_cast<float>(matrix.zero_point);
    if (read_zero_point != nullptr)
      zero_point = static_cast<float>(read_zero_point(header + sizes.scale_bytes, lane));
    const auto* word = reinterpret_cast<const uint8_t*>(header + sizes.header_bytes) + lane * kCodeWordBytes;
    const int64_t end = std::min(matrix.depth, first + matrix.block_size);
    int64_t shift = 0;
    for (int64_t k = first; k < end; k += kCodeWordBytes) {
      for (int64_t i = 0; i < std::min(kCodeWordBytes, end - k); ++i)
        out[k + i] = (static_cast<float>((word[i] >> shift) & mask) - zero_point) * scale;
      shift = (shift + bits) % 8;
      if (shift == 0) word += layout.width * kCodeWordBytes;
    }
    header += sizes.block_bytes;
  }
}

}  // namespace hr::ir
