// Copies of the rows that indices pick.
#include <algorithm>
#include <cstring>
#include <span>
#include <type_traits>
#include <utility>

#include "cpu/kernels/family.h"
#include "cpu/kernels/strided_layout.h"

namespace hr::cpu {
namespace {

using ir::Op;

bool has_wide_indices(const KernelRequest& request, Op op) {
  return request.node.op == op && size_of(request.input(1).dtype) >= sizeof(int32_t);
}

// An operand of int32 or int64, whose tuples index axes of the given sizes.
class CheckedIndices {
 public:
  // Throws InputError if one is out of range.
  CheckedIndices(const ir::Operand& operand, std::span<const int64_t> sizes)
      : data_(operand.data), is_int64_(operand.type->dtype == DType::kInt64) {
    const int64_t count = operand.type->size();
    const int64_t tuple_size = std::ssize(sizes);
    for (int64_t axis = 0; axis < tuple_size; ++axis) {
      const int64_t size = sizes[axis];
      for (int64_t i = axis; i < count; i += tuple_size) {
        if (given(i) >= size || given(i) < -size) ir::checked_index(given(i), size);
      }
    }
  }

  // It is clamped all the same, in case another thread changes the caller's array after the check.
  int64_t at(int64_t i, int64_t size) const {
    const int64_t index = given(i);
    return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size - 1);
  }

 private:
  int64_t given(int64_t i) const {
    return is_int64_ ? static_cast<const int64_t*>(data_)[i] : static_cast<const int32_t*>(data_)[i];
  }

  const void* data_;
  bool is_int64_;
};

// `Bytes` is an integer, or a constant of a type of its own.
template <class Bytes, class Picker>
void copy_rows_of(Bytes row_bytes, const KernelJob& job, int64_t groups, int64_t count,
                  const Picker& picker_for) {
  const int64_t row_cost = row_bytes / kFloatBytes + 4;
  job.for_ranges(groups * count, row_cost, [&](int64_t begin, int64_t end, std::byte*) {
    const std::byte* data = job.in<std::byte>(0);
    std::byte* target = job.out<std::byte>() + begin * row_bytes;
    for (int64_t group = begin / count; group * count < end; ++group) {
      const auto source_row = picker_for(group);
      const int64_t first = std::max<int64_t>(begin - group * count, 0);
      const int64_t last = std::min(count, end - group * count);
      for (int64_t i = first; i < last; ++i) {
        std::memcpy(target, data + source_row(i) * row_bytes, row_bytes);
        target += row_bytes;
      }
    }
  });
}

// The result is `groups` of `count` rows. `picker_for(group)` gives a function from a row's place in that
// group to its place in the data.
template <class Picker>
void copy_picked_rows(const KernelJob& job, int64_t groups, int64_t count, const Picker& picker_for) {
  const int64_t row_bytes = job.node.type.bytes() / (groups * count);
  if (row_bytes == kFloatBytes) {
    // A copy of a fixed size needs no call.
    copy_rows_of(std::integral_constant<int64_t, kFloatBytes>(), job, groups, count, picker_for);
  } else {
    copy_rows_of(row_bytes, job, groups, count, picker_for);
  }
}

std::optional<Kernel> compile_gather(const KernelRequest& request) {
  return plain_kernel_if(has_wide_indices(request, Op::kGather));
}

void launch_gather(const KernelJob& job) {
  const Shape& shape = job.inputs[0].type->shape;
  const int64_t axis = job.node.get<ir::AlongAxis>().axis;
  const int64_t size = shape[axis];
  const CheckedIndices indices(job.inputs[1], {&size, 1});
  copy_picked_rows(job, product(shape, 0, axis), job.inputs[1].type->size(), [&](int64_t group) {
    return [=](int64_t i) { return group * size + indices.at(i, size); };
  });
}

std::optional<Kernel> compile_gather_nd(const KernelRequest& request) {
  return plain_kernel_if(has_wide_indices(request, Op::kGatherNd));
}

void launch_gather_nd(const KernelJob& job) {
  const Shape& shape = job.inputs[0].type->shape;
  const Shape& tuples = job.inputs[1].type->shape;
  const int64_t batch_rank = job.node.get<ir::AlongAxis>().axis;
  const int64_t tuple_size = tuples.back();
  const int64_t count = product(tuples, batch_rank, std::ssize(tuples) - 1);
  const std::span<const int64_t> sizes = std::span(shape).subspan(batch_rank, tuple_size);
  const CheckedIndices indices(job.inputs[1], sizes);
  copy_picked_rows(job, product(shape, 0, batch_rank), count, [&](int64_t group) {
    return [=](int64_t i) {
      const int64_t tuple = (group * count + i) * tuple_size;
      int64_t row = group;
      for (int64_t k = 0; k < tuple_size; ++k) row = row * sizes[k] + indices.at(tuple + k, sizes[k]);
      return row;
    };
  });
}

struct GatherElementsParams {
  // From a place in the result to that in the data, with no movement along the indexed axis.
  StridedLayout layout;
  int64_t indexed_stride;
};

std::optional<Kernel> compile_gather_elements(const KernelRequest& request) {
  if (!has_wide_indices(request, Op::kGatherElements)) return std::nullopt;
  Strides strides = dense_strides(request.input(0).shape);
  const int64_t indexed_stride = std::exchange(strides[request.node.get<ir::AlongAxis>().axis], 0);
  return kernel_with(GatherElementsParams{StridedLayout(request.node.type.shape, strides), indexed_stride});
}

void launch_gather_elements(const KernelJob& job) {
  const auto& p = job.params<GatherElementsParams>();
  const int64_t size = job.inputs[0].type->shape[job.node.get<ir::AlongAxis>().axis];
  const int64_t count = p.layout.run();
  const int64_t step = p.layout.run_stride();
  const int64_t indexed_stride = p.indexed_stride;
  const CheckedIndices indices(job.inputs[1], {&size, 1});
  copy_picked_rows(job, p.layout.size() / count, count, [&](int64_t group) {
    const int64_t first = p.layout.offset_of(group * count);
    return [=](int64_t i) { return first + i * step + indices.at(group * count + i, size) * indexed_stride; };
  });
}

}  // namespace

const Family kGather = {"gather", compile_gather, launch_gather};
const Family kGatherNd = {"gather_nd", compile_gather_nd, launch_gather_nd};
const Family kGatherElements = {"gather_elements", compile_gather_elements, launch_gather_elements};

}  // namespace hr::cpu
