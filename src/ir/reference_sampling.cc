// Weighted sums of picked elements.
#include "base/element.h"
#include "ir/reference_parts.h"
#include "ir/roi_bins.h"

namespace hr::ir::reference {

void resample(const Node& node, Operands in, void* out) {
  const Load<double> read = loader<double>(node.type.dtype);
  const Shape& shape = in[0].type->shape;
  const int64_t axis = node.get<AlongAxis>().axis, taps = in[1].type->shape[1];
  for_each_index(node.type.shape, [&](Index index, int64_t position) {
    poll_after(taps);
    double sum = 0;
    for (int64_t tap = index[axis] * taps, end = tap + taps; tap < end; ++tap) {
      index[axis] = checked_index(static_cast<const int64_t*>(in[1].data)[tap], shape[axis]);
      if (const double weight = read(in[2].data, tap); weight != 0)
        sum += weight * read(in[0].data, position_in(shape, index));
    }
    storer<double>(node.type.dtype)(out, position, sum);
  });
}

namespace {

struct Term {
  int64_t position;
  double weight;
};

// What one element of kRoiAlign's result is the sum of. As in the standard, a maximum is over the weighted
// corners, and not over their sums.
std::vector<Term> terms_of(const RoiAlign& attrs, Operands in, const Index& index) {
  const Load<double> read = loader<double>(in[0].type->dtype);
  const Shape& shape = in[0].type->shape;
  const int64_t image = checked_index(loader<int64_t>(in[2].type->dtype)(in[2].data, index[0]), shape[0]);
  const auto edge = [&](int64_t i) { return static_cast<float>(read(in[1].data, 4 * index[0] + i)); };
  const RoiAxis rows(attrs, edge(1), edge(3), attrs.height, shape[1]),
      columns(attrs, edge(0), edge(2), attrs.width, shape[2]);
  const int64_t count = rows.samples() * columns.samples();
  const auto value_of = [&](const Term& term) { return term.weight * read(in[0].data, term.position); };
  std::vector<Term> terms;
  for (int64_t i = 0; i < 4 * count; ++i) {
    poll_after(1);
    const RoiAxis::Sample y = rows.sample(index[1], i / 4 / columns.samples()),
                          x = columns.sample(index[2], i / 4 % columns.samples());
    const Term term = {
        position_in(shape, {image, y.pixels[i / 2 % 2], x.pixels[i % 2], index[3]}),
        y.weights[i / 2 % 2] * x.weights[i % 2] / (attrs.is_max ? 1 : static_cast<double>(count))};
    if (!attrs.is_max || terms.empty()) terms.push_back(term);
    if (attrs.is_max && value_of(term) > value_of(terms[0])) terms[0] = term;
  }
  return terms;
}

}  // namespace

void roi_align(const Node& node, Operands in, void* out) {
  const Load<double> read = loader<double>(node.type.dtype);
  for_each_index(node.type.shape, [&](const Index& index, int64_t position) {
    double sum = 0;
    for (const Term& term : terms_of(node.get<RoiAlign>(), in, index))
      sum += term.weight * read(in[0].data, term.position);
    storer<double>(node.type.dtype)(out, position, sum);
  });
}

void roi_align_gradient(const Node& node, Operands in, void* out) {
  std::vector<double> sums(node.type.size());
  for_each_index(in[3].type->shape, [&](const Index& index, int64_t position) {
    for (const Term& term : terms_of(node.get<RoiAlign>(), in, index))
      sums[term.position] += term.weight * loader<double>(node.type.dtype)(in[3].data, position);
  });
  convert(DType::kFloat64, sums.data(), node.type.dtype, out, node.type.size());
}

}  // namespace hr::ir::reference
