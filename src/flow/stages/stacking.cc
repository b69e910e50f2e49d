#include "flow/stages/stacking.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/element.h"
#include "base/fail.h"
#include "base/shape.h"
#include "base/string_table.h"

namespace hr::flow {

// Copies a box of `sizes` between the corners of two dense arrays.
static void copy_box(const std::byte* source, std::span<const int64_t> source_shape, std::byte* target,
                     std::span<const int64_t> target_shape, std::span<const int64_t> sizes,
                     size_t element_size) {
  if (product(sizes) == 0) return;
  const auto source_rest = source_shape.subspan(1);
  const auto target_rest = target_shape.subspan(1);
  const auto rest = sizes.subspan(1);
  if (std::ranges::equal(source_rest, rest) && std::ranges::equal(target_rest, rest)) {
    std::memcpy(target, source, product(sizes) * element_size);
    return;
  }
  for (int64_t i = 0; i < sizes[0]; ++i) {
    copy_box(source + i * product(source_rest) * element_size, source_rest,
             target + i * product(target_rest) * element_size, target_rest, rest, element_size);
  }
}

Tensor join_along(std::span<const Tensor> parts, int64_t axis, double pad) {
  if (parts.size() == 1) return parts[0];
  const DType dtype = parts[0].dtype();
  if (dtype == DType::kString) {
    StringTable table;
    std::vector<Tensor> ids;
    for (const Tensor& part : parts) ids.push_back(table.encode(part));
    return table.decode(join_along(ids, axis, StringTable::kEmpty));
  }
  Shape shape(parts[0].shape().size());
  int64_t filled = 0;
  for (const Tensor& part : parts) {
    for (int64_t a = 0; a < std::ssize(shape); ++a)
      shape[a] = a == axis ? shape[a] + part.shape()[a] : std::max(shape[a], part.shape()[a]);
    filled += part.size();
  }
  Tensor joined = Tensor::empty(dtype, shape);
  auto* target = static_cast<std::byte*>(joined.mutable_data());
  if (filled < joined.size()) {
    const Store<double> write = storer<double>(dtype);
    for (int64_t i = 0; i < joined.size(); ++i) write(target, i, pad);
  }
  for (const Tensor& part : parts) {
    copy_box(static_cast<const std::byte*>(part.data()), part.shape(), target, shape, part.shape(),
             size_of(dtype));
    target += part.shape()[axis] * product(shape, axis + 1, std::ssize(shape)) * size_of(dtype);
  }
  return joined;
}

Tensor cut_out(const Tensor& tensor, int64_t first, const Shape& shape) {
  const Shape& whole = tensor.shape();
  const size_t element_size = size_of(tensor.dtype());
  const std::byte* source =
      static_cast<const std::byte*>(tensor.dtype() == DType::kString ? tensor.address() : tensor.data()) +
      first * product(whole, 1, std::ssize(whole)) * element_size;
  if (std::equal(shape.begin() + 1, shape.end(), whole.begin() + 1))
    return Tensor::view(tensor.dtype(), shape, source, std::make_shared<Tensor>(tensor));
  if (tensor.dtype() == DType::kString) {
    StringTable table;
    Shape rows = whole;
    rows[0] = shape[0];
    return table.decode(cut_out(table.encode(cut_out(tensor, first, rows)), 0, shape));
  }
  Tensor part = Tensor::empty(tensor.dtype(), shape);
  copy_box(source, whole, static_cast<std::byte*>(part.mutable_data()), shape, shape, element_size);
  return part;
}

}  // namespace hr::flow
