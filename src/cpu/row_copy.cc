// Concatenation and padding: copies of whole rows.
#include "base/element.h"
#include "cpu/family.h"

namespace hr::cpu {
namespace {

struct Rows {
  int64_t count, bytes;
};

// The result, cut into rows before `axis`.
Rows rows_before(const ir::Type& type, int64_t axis) {
  const int64_t count = product(type.shape, 0, axis);
  return {count, type.bytes() / count};
}

std::optional<Kernel> compile_concat(const Request& request) {
  if (request.node.op != ir::Op::kConcat) return std::nullopt;
  return kernel_with(rows_before(request.node.type, request.node.get<ir::AlongAxis>().axis));
}

void launch_concat(const Job& job) {
  const auto& rows = job.params<Rows>();
  // A few rows at a time, so that each is still in cache when its next part arrives.
  const int64_t band = ceil_div(16 << 10, rows.bytes);
  job.for_ranges(
      ceil_div(rows.count, band), band * rows.bytes / 4, [&](int64_t begin, int64_t end, std::byte*) {
        for (int64_t first = begin * band; first < end * band; first += band) {
          std::byte* target = job.out<std::byte>();
          for (const ir::Operand& part : job.inputs) {
            const int64_t bytes = part.type->bytes() / rows.count;
            for (int64_t row = first; bytes > 0 && row < std::min(first + band, rows.count); ++row) {
              std::memcpy(target + row * rows.bytes, static_cast<const std::byte*>(part.data) + row * bytes,
                          bytes);
            }
            target += bytes;
          }
        }
      });
}

// Rows start at the last padded axis.
struct PadParams {
  Rows rows;
  int64_t axis, margin_bytes, source_bytes;
};

std::optional<Kernel> compile_pad(const Request& request) {
  const ir::Node& node = request.node;
  if (node.op != ir::Op::kPad || node.type.rank() == 0) return std::nullopt;
  const Shape& shape = request.input(0).shape;
  int64_t axis = node.type.rank() - 1;
  while (axis > 0 && shape[axis] == node.type.shape[axis]) --axis;
  const Rows rows = rows_before(node.type, axis);
  const int64_t unit = rows.bytes / node.type.shape[axis];
  return kernel_with(PadParams{rows, axis, node.get<ir::Pads>().before[axis] * unit, shape[axis] * unit});
}

void fill(std::byte* target, int64_t bytes, const void* element, int64_t size) {
  if (bytes > 0) std::memcpy(target, element, size);
  for (int64_t done = size; done < bytes; done *= 2)
    std::memcpy(target + done, target, std::min(done, bytes - done));
}

// The row of the source that a row of the result holds, or -1.
int64_t source_row(const Job& job, int64_t axes, int64_t row) {
  const Shape &from = job.inputs[0].type->shape, &to = job.node.type.shape;
  int64_t source = 0;
  for (int64_t axis = axes - 1, stride = 1; axis >= 0; row /= to[axis], stride *= from[axis], --axis) {
    const int64_t at = row % to[axis] - job.node.get<ir::Pads>().before[axis];
    if (at < 0 || at >= from[axis]) return -1;
    source += at * stride;
  }
  return source;
}

// Such as a pixel's three bytes that become a word. Calls of memcpy would cost ten times as much.
void pad_short_rows(const Job& job, const PadParams p, int64_t begin, int64_t end) {
  std::byte* const target = job.out<std::byte>();
  const std::byte* const source = job.in<std::byte>(0);
  fill(target + begin * p.rows.bytes, (end - begin) * p.rows.bytes, job.inputs[1].data,
       job.inputs[1].type->bytes());
  for (int64_t byte = 0; byte < p.source_bytes; ++byte) {
    for (int64_t row = begin; row < end; ++row)
      target[row * p.rows.bytes + p.margin_bytes + byte] = source[row * p.source_bytes + byte];
  }
}

void launch_pad(const Job& job) {
  const auto& p = job.params<PadParams>();
  const auto size = static_cast<int64_t>(size_of(job.node.type.dtype));
  const bool are_short = p.source_bytes <= 8 && p.rows.count * p.source_bytes == job.inputs[0].type->bytes();
  job.for_ranges(p.rows.count, p.rows.bytes / 4 + 32, [&](int64_t begin, int64_t end, std::byte*) {
    if (are_short) return pad_short_rows(job, p, begin, end);
    for (int64_t row = begin; row < end; ++row) {
      std::byte* target = job.out<std::byte>() + row * p.rows.bytes;
      int64_t done = 0;
      if (const int64_t source = source_row(job, p.axis, row); source >= 0 && p.source_bytes > 0) {
        fill(target, p.margin_bytes, job.inputs[1].data, size);
        std::memcpy(target + p.margin_bytes, job.in<std::byte>(0) + source * p.source_bytes, p.source_bytes);
        done = p.margin_bytes + p.source_bytes;
      }
      fill(target + done, p.rows.bytes - done, job.inputs[1].data, size);
    }
  });
}

}  // namespace

const Family kConcat = {"concat", compile_concat, launch_concat};
const Family kPad = {"pad", compile_pad, launch_pad};

}  // namespace hr::cpu
