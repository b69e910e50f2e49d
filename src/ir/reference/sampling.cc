// Pools, and weighted sums of picked elements.
#include <cmath>
#include <vector>

#include "base/element.h"
#include "ir/reference/forms.h"
#include "ir/roi_bins.h"

namespace hr::ir::reference {
namespace {

void pool(const Node& node, Operands in, void* out) {
  const auto& attrs = node.get<Pool>();
  const Load<double> read = loader<double>(node.type.dtype);
  const Store<double> write = storer<double>(node.type.dtype);
  const bool is_max = attrs.kind == Pool::kMax;
  for_each_index(node.type.shape, [&](const Index& index, int64_t position) {
    const int64_t channel = index[node.type.rank() - 1];
    double result = is_max && is_float(node.type.dtype) ? -INFINITY : 0;
    int64_t inside = 0;
    const auto add_pixel = [&](int64_t, int64_t pixel) {
      result = apply(is_max ? Op::kMax : Op::kAdd, result, read(in[0].data, pixel + channel));
      ++inside;
    };
    const int64_t within_padding = for_each_tap(attrs.window, in[0].type->shape, index, add_pixel);
    if (attrs.kind == Pool::kMean) result /= static_cast<double>(inside);
    if (attrs.kind == Pool::kMeanWithPadding) result /= static_cast<double>(within_padding);
    write(out, position, result);
  });
}

void resample(const Node& node, Operands in, void* out) {
  const Load<double> read = loader<double>(node.type.dtype);
  const Store<double> write = storer<double>(node.type.dtype);
  const Shape& shape = in[0].type->shape;
  const int64_t axis = node.get<AlongAxis>().axis;
  const int64_t taps = in[1].type->shape[1];
  for_each_index(node.type.shape, [&](Index index, int64_t position) {
    poll_after(taps);
    const int64_t first_tap = index[axis] * taps;
    double sum = 0;
    for (int64_t tap = first_tap; tap < first_tap + taps; ++tap) {
      index[axis] = checked_index(elements<int64_t>(in[1])[tap], shape[axis]);
      const double weight = read(in[2].data, tap);
      if (weight != 0) sum += weight * read(in[0].data, position_in(shape, index));
    }
    write(out, position, sum);
  });
}

struct Term {
  int64_t position;
  double weight;
};

// What one element of kRoiAlign's result is the sum of. As in the standard, a maximum is over the weighted
// corners, and not over their sums.
std::vector<Term> roi_terms(const RoiAlign& attrs, Operands in, const Index& index) {
  const Load<double> read = loader<double>(in[0].type->dtype);
  const Shape& shape = in[0].type->shape;
  const int64_t box = index[0];
  const int64_t image = checked_index(loader<int64_t>(in[2].type->dtype)(in[2].data, box), shape[0]);
  const auto edge = [&](int64_t i) { return static_cast<float>(read(in[1].data, 4 * box + i)); };
  const RoiAxis rows(attrs, edge(1), edge(3), attrs.height, shape[1]);
  const RoiAxis columns(attrs, edge(0), edge(2), attrs.width, shape[2]);
  const int64_t samples = rows.samples() * columns.samples();
  const double divisor = attrs.is_max ? 1 : static_cast<double>(samples);

  std::vector<Term> terms;
  const auto value_of = [&](const Term& term) { return term.weight * read(in[0].data, term.position); };
  const auto add = [&](const Term& term) {
    if (!attrs.is_max || terms.empty()) {
      terms.push_back(term);
    } else if (value_of(term) > value_of(terms[0])) {
      terms[0] = term;
    }
  };
  for (int64_t sample = 0; sample < samples; ++sample) {
    poll_after(4);
    const RoiAxis::Sample y = rows.sample(index[1], sample / columns.samples());
    const RoiAxis::Sample x = columns.sample(index[2], sample % columns.samples());
    for (const int i : {0, 1}) {
      for (const int j : {0, 1})
        add({position_in(shape, {image, y.pixels[i], x.pixels[j], index[3]}),
             y.weights[i] * x.weights[j] / divisor});
    }
  }
  return terms;
}

void roi_align(const Node& node, Operands in, void* out) {
  const Load<double> read = loader<double>(node.type.dtype);
  const Store<double> write = storer<double>(node.type.dtype);
  for_each_index(node.type.shape, [&](const Index& index, int64_t position) {
    double sum = 0;
    for (const Term& term : roi_terms(node.get<RoiAlign>(), in, index))
      sum += term.weight * read(in[0].data, term.position);
    write(out, position, sum);
  });
}

void roi_align_gradient(const Node& node, Operands in, void* out) {
  const Load<double> read = loader<double>(node.type.dtype);
  const Operand& gradient = in[3];
  std::vector<double> sums(node.type.size());
  for_each_index(gradient.type->shape, [&](const Index& index, int64_t position) {
    for (const Term& term : roi_terms(node.get<RoiAlign>(), in, index))
      sums[term.position] += term.weight * read(gradient.data, position);
  });
  convert(DType::kFloat64, sums.data(), node.type.dtype, out, node.type.size());
}

}  // namespace

Form sampling_form(Op op) {
  switch (op) {
    case Op::kPool: return pool;
    case Op::kResample: return resample;
    case Op::kRoiAlign: return roi_align;
    case Op::kRoiAlignGradient: return roi_align_gradient;
    default: return nullptr;
  }
}

}  // namespace hr::ir::reference
