// Copies of rows that indices pick.
#include <utility>

#include "cpu/family.h"
#include "cpu/walk.h"

namespace hr::cpu {
namespace {

using ir::Op;

bool serves(const Request& request, Op op) {
  return request.node.op == op && size_of(request.input(1).dtype) >= 4;
}

// An operand of int32 or int64, whose tuples index axes of the given sizes.
class Indices {
 public:
  Indices(const ir::Operand& operand, std::span<const int64_t> sizes)
      : data_(operand.data), is_wide_(operand.type->dtype == DType::kInt64) {
    const int64_t count = operand.type->size(), depth = std::ssize(sizes);
    for (int64_t axis = 0; axis < depth; ++axis) {
      for (int64_t i = axis, size = sizes[axis]; i < count; i += depth) {
        if (given(i) >= size || given(i) < -size) ir::checked_index(given(i), size);
      }
    }
  }

  // Clamped all the same, in case another thread changes the caller's array after the check.
  int64_t at(int64_t i, int64_t size) const {
    const int64_t index = given(i);
    return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size - 1);
  }

 private:
  int64_t given(int64_t i) const {
    return is_wide_ ? static_cast<const int64_t*>(data_)[i] : static_cast<const int32_t*>(data_)[i];
  }

  const void* data_;
  bool is_wide_;
};

// The result is `lines` of `count` rows. `source(line)` gives a function from a row's place in that
// line to its place in the data.
template <class Source>
void copy_rows(const Job& job, int64_t lines, int64_t count, const Source& source) {
  const int64_t row_bytes = job.node.type.bytes() / (lines * count);
  const auto copy = [&](auto bytes) {
    job.for_ranges(lines * count, bytes / 4 + 4, [&](int64_t begin, int64_t end, std::byte*) {
      const std::byte* data = job.in<std::byte>(0);
      std::byte* target = job.out<std::byte>() + begin * bytes;
      for (int64_t line = begin / count; line * count < end; ++line) {
        const auto row_of = source(line);
        const int64_t last = std::min(count, end - line * count);
        for (int64_t i = std::max<int64_t>(begin - line * count, 0); i < last; ++i, target += bytes)
          std::memcpy(target, data + row_of(i) * bytes, bytes);
      }
    });
  };
  row_bytes == 4 ? copy(std::integral_constant<int64_t, 4>()) : copy(row_bytes);
}

template <Op kOp>
std::optional<Kernel> compile_plain(const Request& request) {
  return serves(request, kOp) ? std::optional(Kernel()) : std::nullopt;
}

void launch_gather(const Job& job) {
  const Shape& shape = job.inputs[0].type->shape;
  const int64_t axis = job.node.get<ir::AlongAxis>().axis, size = shape[axis];
  const Indices indices(job.inputs[1], {&size, 1});
  copy_rows(job, product(shape, 0, axis), job.inputs[1].type->size(),
            [&](int64_t line) { return [=](int64_t i) { return line * size + indices.at(i, size); }; });
}

void launch_gather_nd(const Job& job) {
  const Shape &shape = job.inputs[0].type->shape, &tuples = job.inputs[1].type->shape;
  const int64_t batch = job.node.get<ir::AlongAxis>().axis, depth = tuples.back();
  const int64_t count = product(tuples, batch, std::ssize(tuples) - 1);
  const std::span<const int64_t> sizes = std::span(shape).subspan(batch, depth);
  const Indices indices(job.inputs[1], sizes);
  copy_rows(job, product(shape, 0, batch), count, [&](int64_t line) {
    return [=](int64_t i) {
      int64_t row = line;
      for (int64_t k = 0; k < depth; ++k)
        row = row * sizes[k] + indices.at((line * count + i) * depth + k, sizes[k]);
      return row;
    };
  });
}

struct ElementParams {
  // Over the result, with no movement along the indexed axis.
  Walk walk;
  int64_t stride;
};

std::optional<Kernel> compile_elements(const Request& request) {
  if (!serves(request, Op::kGatherElements)) return std::nullopt;
  Strides strides = dense_strides(request.input(0).shape);
  const int64_t stride = std::exchange(strides[request.node.get<ir::AlongAxis>().axis], 0);
  return kernel_with(ElementParams{Walk(request.node.type.shape, strides), stride});
}

void launch_elements(const Job& job) {
  const auto& p = job.params<ElementParams>();
  const int64_t size = job.inputs[0].type->shape[job.node.get<ir::AlongAxis>().axis], count = p.walk.run();
  const Indices indices(job.inputs[1], {&size, 1});
  copy_rows(job, p.walk.size() / count, count, [&](int64_t line) {
    return [=, first = p.walk.offset_of(line * count), step = p.walk.run_stride(), stride = p.stride](
               int64_t i) { return first + i * step + indices.at(line * count + i, size) * stride; };
  });
}

}  // namespace

const Family kGather = {"gather", compile_plain<Op::kGather>, launch_gather};
const Family kGatherNd = {"gather_nd", compile_plain<Op::kGatherNd>, launch_gather_nd};
const Family kGatherElements = {"gather_elements", compile_elements, launch_elements};

}  // namespace hr::cpu
