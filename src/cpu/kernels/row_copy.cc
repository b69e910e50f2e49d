// Concatenation and padding, which copy rows. Long rows, such as those of a cache of keys, go in pieces.
#include <algorithm>
#include <cstring>

#include "cpu/kernels/family.h"

namespace hr::cpu {
namespace {

// It is a multiple of every element's size.
constexpr int64_t kRowPieceBytes = 16 << 10;

// Some bytes of a row.
struct RowPiece {
  int64_t first, end;

  int64_t bytes() const { return end - first; }
  // The part of it that lies in a run of the row. It may be empty.
  RowPiece within(int64_t start, int64_t bytes) const {
    return {std::clamp(start, first, end), std::clamp(start + bytes, first, end)};
  }
};

struct ResultRows {
  int64_t count, bytes;

  int64_t pieces() const { return ceil_div(bytes, kRowPieceBytes); }
  RowPiece piece(int64_t index) const {
    return {index * kRowPieceBytes, std::min((index + 1) * kRowPieceBytes, bytes)};
  }
};

// A row is everything from `axis` on.
ResultRows rows_from(const ir::Type& type, int64_t axis) {
  const int64_t count = product(type.shape, 0, axis);
  return {count, type.bytes() / count};
}

std::optional<Kernel> compile_concat(const KernelRequest& request) {
  if (request.node.op != ir::Op::kConcat) return std::nullopt;
  return kernel_with(rows_from(request.node.type, request.node.get<ir::AlongAxis>().axis));
}

void concat_rows(const KernelJob& job, int64_t begin, int64_t end, RowPiece piece) {
  const auto& rows = job.params<ResultRows>();
  int64_t start = 0;
  for (const ir::Operand& part : job.inputs) {
    const int64_t bytes = part.type->bytes() / rows.count;
    const RowPiece copied = piece.within(start, bytes);
    for (int64_t row = begin; row < end && copied.bytes() > 0; ++row) {
      std::memcpy(job.out<std::byte>() + row * rows.bytes + copied.first,
                  bytes_of(part.data) + row * bytes + (copied.first - start), copied.bytes());
    }
    start += bytes;
  }
}

void launch_concat(const KernelJob& job) {
  const auto& rows = job.params<ResultRows>();
  // A few rows go at a time, so that each is still in the cache when its next part arrives.
  const int64_t band_rows = ceil_div(kRowPieceBytes, rows.bytes);
  // A piece looks through all the parts, so it pays only if they are long.
  const bool has_long_parts = rows.bytes / std::ssize(job.inputs) >= kRowPieceBytes;
  const int64_t pieces = has_long_parts ? rows.pieces() : 1;
  const int64_t cost = band_rows * rows.bytes / pieces / kFloatBytes;
  job.for_ranges(ceil_div(rows.count, band_rows) * pieces, cost, [&](int64_t begin, int64_t end, std::byte*) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t first_row = i / pieces * band_rows;
      const RowPiece piece = has_long_parts ? rows.piece(i % pieces) : RowPiece{0, rows.bytes};
      concat_rows(job, first_row, std::min(first_row + band_rows, rows.count), piece);
    }
  });
}

struct PadParams {
  // The last padded axis, at which rows start.
  int64_t axis;
  ResultRows rows;
  // A row that is not all padding has these bytes of it, then those of a row of the source, then more of it.
  int64_t before_bytes, source_bytes;
};

std::optional<Kernel> compile_pad(const KernelRequest& request) {
  const ir::Node& node = request.node;
  if (node.op != ir::Op::kPad || node.type.rank() == 0) return std::nullopt;
  const Shape& shape = request.input(0).shape;
  int64_t axis = node.type.rank() - 1;
  while (axis > 0 && shape[axis] == node.type.shape[axis]) --axis;
  const ResultRows rows = rows_from(node.type, axis);
  const int64_t step_bytes = rows.bytes / node.type.shape[axis];
  return kernel_with(PadParams{.axis = axis,
                               .rows = rows,
                               .before_bytes = node.get<ir::Pads>().before[axis] * step_bytes,
                               .source_bytes = shape[axis] * step_bytes});
}

// Repeats an element of `size` bytes, by doubling what is there.
void fill_with(std::byte* target, int64_t bytes, const void* element, int64_t size) {
  if (bytes > 0) std::memcpy(target, element, size);
  for (int64_t done = size; done < bytes; done *= 2)
    std::memcpy(target + done, target, std::min(done, bytes - done));
}

// The row of the source that a row of the result holds, or -1 if it is all padding.
int64_t source_row_of(const KernelJob& job, int64_t outer_axes, int64_t row) {
  const Shape& source_shape = job.inputs[0].type->shape;
  const Shape& result_shape = job.node.type.shape;
  const Shape& before = job.node.get<ir::Pads>().before;
  int64_t source_row = 0;
  int64_t stride = 1;
  for (int64_t axis = outer_axes - 1; axis >= 0; --axis) {
    const int64_t at = row % result_shape[axis] - before[axis];
    if (at < 0 || at >= source_shape[axis]) return -1;
    source_row += at * stride;
    stride *= source_shape[axis];
    row /= result_shape[axis];
  }
  return source_row;
}

// `begin` and `end` count the pieces of all rows.
void pad_rows(const KernelJob& job, int64_t begin, int64_t end) {
  const auto& p = job.params<PadParams>();
  const void* const padding = job.inputs[1].data;
  const auto element_size = static_cast<int64_t>(size_of(job.node.type.dtype));
  const int64_t pieces = p.rows.pieces();
  for (int64_t i = begin; i < end; ++i) {
    const int64_t row = i / pieces;
    std::byte* const target = job.out<std::byte>() + row * p.rows.bytes;
    const int64_t source_row = source_row_of(job, p.axis, row);
    const RowPiece piece = p.rows.piece(i % pieces);
    const RowPiece copied = piece.within(p.before_bytes, source_row >= 0 ? p.source_bytes : 0);
    fill_with(target + piece.first, copied.first - piece.first, padding, element_size);
    if (copied.bytes() > 0) {
      const int64_t source = source_row * p.source_bytes + copied.first - p.before_bytes;
      std::memcpy(target + copied.first, job.in<std::byte>(0) + source, copied.bytes());
    }
    fill_with(target + copied.end, piece.end - copied.end, padding, element_size);
  }
}

// For an image's pixels of three bytes, which become words.
void pad_three_bytes(const KernelJob& job, int64_t begin, int64_t end) {
  std::byte* const target = job.out<std::byte>();
  const std::byte* const source = job.in<std::byte>(0);
  const std::byte padding = *job.in<std::byte>(1);
  // Each but the last can be read as a whole word.
  for (int64_t row = begin; row < end; ++row) {
    if (row + 1 < end) {
      std::memcpy(target + 4 * row, source + 3 * row, 4);
    } else {
      std::memcpy(target + 4 * row, source + 3 * row, 3);
    }
    target[4 * row + 3] = padding;
  }
}

// For rows of a few bytes, where calls of memcpy would cost ten times as much.
void pad_short_rows(const KernelJob& job, int64_t begin, int64_t end) {
  // A copy, so that no store can change it.
  const PadParams p = job.params<PadParams>();
  std::byte* const target = job.out<std::byte>();
  const std::byte* const source = job.in<std::byte>(0);
  const ir::Operand& padding = job.inputs[1];
  fill_with(target + begin * p.rows.bytes, (end - begin) * p.rows.bytes, padding.data, padding.type->bytes());
  for (int64_t byte = 0; byte < p.source_bytes; ++byte) {
    for (int64_t row = begin; row < end; ++row)
      target[row * p.rows.bytes + p.before_bytes + byte] = source[row * p.source_bytes + byte];
  }
}

void launch_pad(const KernelJob& job) {
  const auto& p = job.params<PadParams>();
  const bool pads_one_axis = p.rows.count * p.source_bytes == job.inputs[0].type->bytes();
  const int64_t pieces = p.rows.pieces();
  auto pad = pads_one_axis && p.source_bytes <= 8 && pieces == 1 ? pad_short_rows : pad_rows;
  if (pads_one_axis && p.before_bytes == 0 && p.source_bytes == 3 && p.rows.bytes == 4) pad = pad_three_bytes;
  const int64_t piece_cost = p.rows.bytes / pieces / kFloatBytes + 32;
  job.for_ranges(p.rows.count * pieces, piece_cost,
                 [&](int64_t begin, int64_t end, std::byte*) { pad(job, begin, end); });
}

}  // namespace

const Family kConcat = {"concat", compile_concat, launch_concat};
const Family kPad = {"pad", compile_pad, launch_pad};

}  // namespace hr::cpu
