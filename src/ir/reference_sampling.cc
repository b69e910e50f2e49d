// Weighted sums of picked elements.
#include "base/element.h"
#include "ir/reference_parts.h"
#include "ir/roi_bins.h"

namespace hr::ir::reference {

void resample(const Node& node, Operands in, void* out) {
  const Load<double> read = loader<double>(node.type.dtype);
  const Shape& shape = in[0].type->shape;
  const int64_t axis = node.get<Along>().axis, taps = in[1].type->shape[1];
  for_each_index(node.type.shape, [&](Index index, int64_t position) {
    double sum = 0;
    for (int64_t tap = index[axis] * taps, end = tap + taps; tap < end; ++tap) {
      index[axis] = checked_index(static_cast<const int64_t*>(in[1].data)[tap], shape[axis]);
      if (const double weight = read(in[2].data, tap); weight != 0)
        sum += weight * read(in[0].data, position_in(shape, index));
    }
    storer<double>(node.type.dtype)(out, position, sum);
  });
}

void roi_align(const Node& node, Operands in, void* out) {
  const auto& attrs = node.get<RoiAlign>();
  const Load<double> read = loader<double>(node.type.dtype);
  const Shape& shape = in[0].type->shape;
  for_each_index(node.type.shape, [&](const Index& index, int64_t position) {
    const int64_t image = checked_index(loader<int64_t>(in[2].type->dtype)(in[2].data, index[0]), shape[0]);
    const auto edge = [&](int64_t i) { return static_cast<float>(read(in[1].data, 4 * index[0] + i)); };
    const RoiAxis rows(attrs, edge(1), edge(3), attrs.height, shape[1]),
        columns(attrs, edge(0), edge(2), attrs.width, shape[2]);
    const int64_t count = rows.samples() * columns.samples();
    // As in the standard, the maximum is over the weighted corners, and not over their sums.
    double result = attrs.is_max && count > 0 ? -INFINITY : 0;
    for (int64_t i = 0; i < 4 * count; ++i) {
      const RoiAxis::Sample y = rows.sample(index[1], i / 4 / columns.samples()),
                            x = columns.sample(index[2], i / 4 % columns.samples());
      const double term =
          y.weights[i / 2 % 2] * x.weights[i % 2] *
          read(in[0].data, position_in(shape, {image, y.pixels[i / 2 % 2], x.pixels[i % 2], index[3]}));
      result = attrs.is_max ? std::max(result, term) : result + term / static_cast<double>(count);
    }
    storer<double>(node.type.dtype)(out, position, result);
  });
}

}  // namespace hr::ir::reference
